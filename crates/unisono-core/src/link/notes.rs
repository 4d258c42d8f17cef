//! Fills the room that stamps leave in a probe with a tally and a summary.

use super::session::Session;
use crate::survey::Table;
use crate::time::{Cpu, Time};
use crate::wire::{MAX_REPORTS, REPORTS_BESIDE_SUMMARY, Reports};

/// After so many probes too full for a waiting summary, some stamps wait for the next probe.
const CROWDED: u8 = 2;

impl Session {
    /// The next probe's content. `upward` is given on the way to the parent.
    pub fn load(
        &mut self,
        upward: Option<&mut Table>,
        estimated_error: Option<i64>,
        now: Time<Cpu>,
    ) -> Reports {
        let upward = upward.filter(|table| table.has_unsent());
        let (owed, mut summary) = (self.stamps.owed(), None);
        if self.confirmed && (self.summary_owed.is_some() || upward.is_some()) {
            if owed <= REPORTS_BESIDE_SUMMARY || self.crowded >= CROWDED && owed <= MAX_REPORTS {
                self.crowded = 0;
                summary = self
                    .summary_owed
                    .take()
                    .or_else(|| upward?.next_unsent(now));
            } else {
                self.crowded = self.crowded.saturating_add(1);
            }
        }
        let tally = self
            .peer_interval
            .and_then(|_| self.arrivals.tally(estimated_error));
        Reports::pack(summary, self.stamps.drain(), tally)
    }
}
