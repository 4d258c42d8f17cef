//! The rule that keeps leases apart: a candidate confirms one root at a time.
//!
//! It needs nothing from the disk, so it holds when votes are forgotten and terms repeat.

use crate::base::host::HostId;
use crate::base::time::{Cpu, Time};

/// Which root a candidate last confirmed, itself included.
#[derive(Clone, Copy, Debug)]
pub(super) struct Confirmations {
    /// How long after confirming one root it confirms no other.
    pub hold: i64,
    /// The root and its term. A candidate that has just started may have confirmed any.
    root: Option<(HostId, u64)>,
    last_confirmed: Time<Cpu>,
    /// When it last confirmed another root, or may have.
    other_confirmed: Time<Cpu>,
}

impl Confirmations {
    pub fn new(lease: i64, now: Time<Cpu>) -> Self {
        Self {
            // The root times its lease on its own counter, which may be the slower one.
            hold: lease + lease / 32,
            root: None,
            last_confirmed: now,
            other_confirmed: now,
        }
    }

    /// Confirms `root` in `term`, unless another's lease may still rest on this candidate.
    /// Returns for how long it has confirmed no other.
    pub fn confirm(&mut self, root: HostId, term: u64, now: Time<Cpu>) -> Option<i64> {
        if self.root != Some((root, term)) {
            if now - self.last_confirmed < self.hold {
                return None;
            }
            (self.root, self.other_confirmed) = (Some((root, term)), self.last_confirmed);
        }
        self.last_confirmed = self.last_confirmed.max(now);
        Some(now - self.other_confirmed)
    }
}
