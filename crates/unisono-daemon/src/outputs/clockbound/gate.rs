//! Keeps two timelines apart for clients that cannot tell them apart.
//!
//! A new timeline is held back until the old one has expired on every host, until this host's last
//! record of it is void, and until its time is past all that this host gave, on any boot.

use anyhow::Result;
use unisono_api::units::span;
use unisono_core::time::{MILLISECOND, Time};
use unisono_core::timeline;

use super::ceiling::CeilingStore;
use super::linear_bound::LinearBound;
use super::served::{Served, ServedFile};
use crate::warnings::Warnings;

const TOPIC: &str = "clockbound timeline";
const COARSE_LAG_NS: i64 = 100 * MILLISECOND;

#[derive(Debug)]
pub struct TimelineGate {
    file: ServedFile,
    ceiling: CeilingStore,
    /// The timeline that is held back, and the warning about it.
    held: Option<(u64, String)>,
}

impl TimelineGate {
    pub fn new(file: ServedFile, ceiling: CeilingStore) -> Self {
        Self {
            file,
            ceiling,
            held: None,
        }
    }

    /// Shortens `linear` to what clients may be given, and records that they were given it.
    pub fn admit(
        &mut self,
        timeline: u64,
        mut linear: LinearBound,
        monotonic_ns: i64,
        warnings: &Warnings,
    ) -> Option<LinearBound> {
        if self.holds_back(timeline, &linear, monotonic_ns, warnings) {
            return None;
        }
        // A client may still hold an earlier record, which may outlast this one.
        let earlier = self.file.get().filter(|old| old.timeline == timeline);
        let given_ns = earlier.map(|old| old.ceiling_ns);
        let widest = linear.half_width_after(linear.life_ns.into()) as i64;
        let needed_ns = linear.center_ns.saturating_add(linear.life_ns + widest);
        let room_ns = self.ceiling.raise(timeline, needed_ns, warnings);
        let ceiling_ns = room_ns.max(given_ns)?.min(needed_ns);
        linear.life_ns = linear
            .life_ns
            .checked_sub(needed_ns.checked_sub(ceiling_ns)?)?;
        if linear.life_ns <= 0 {
            return None;
        }
        // The monotonic clock may be slewed by a tenth, so an eighth is added. This reading of it lags too.
        let void_ns = monotonic_ns + linear.life_ns + linear.life_ns / 8 + COARSE_LAG_NS;
        self.file.set(Served {
            timeline,
            ceiling_ns: given_ns.map_or(ceiling_ns, |old| old.max(ceiling_ns)),
            void_ns: earlier.map_or(void_ns, |old| old.void_ns.max(void_ns)),
        });
        Some(linear)
    }

    fn holds_back(
        &mut self,
        timeline: u64,
        linear: &LinearBound,
        monotonic_ns: i64,
        warnings: &Warnings,
    ) -> bool {
        let of_earlier_boot = self.ceiling.stored().map(|stored| Served {
            timeline: stored.timeline,
            ceiling_ns: stored.ceiling_ns,
            void_ns: i64::MIN,
        });
        let earliest = linear.center_ns.saturating_sub(linear.half_width_ns);
        let (here_ns, elsewhere_ns) = match self.file.get().or(of_earlier_boot) {
            Some(last) if last.timeline == timeline => (0, 0),
            last => (
                last.map_or(0, |old| {
                    let until_void = old.void_ns.saturating_sub(monotonic_ns);
                    until_void.max(old.ceiling_ns.saturating_sub(earliest))
                }),
                timeline::overlap(timeline, Time::new(earliest)),
            ),
        };
        if here_ns.max(elsewhere_ns) <= 0 {
            if self.held.take().is_some() {
                warnings.forget(TOPIC);
                tracing::info!("ClockBound's clients have time again");
            }
            return false;
        }
        let held = self.held.take().filter(|(held, _)| *held == timeline);
        let message = held.map_or_else(|| self.explain(here_ns, elsewhere_ns), |held| held.1);
        warnings.hold(TOPIC, message.clone());
        self.held = Some((timeline, message));
        true
    }

    fn explain(&self, here_ns: i64, elsewhere_ns: i64) -> String {
        let until = if here_ns > elsewhere_ns {
            format!(
                "it is past the old one; to let its time go back instead, stop this daemon and delete {}",
                self.file.path().display()
            )
        } else {
            "any older one has expired on every host".into()
        };
        format!(
            "a new timeline began or --clockbound-time changed, so ClockBound's status is unknown for {}, until {until}",
            span(here_ns.max(elsewhere_ns))
        )
    }

    pub fn mend(&mut self) -> Result<()> {
        self.file.mend()
    }
}
