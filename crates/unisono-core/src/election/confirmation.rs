//! The rule that keeps leases apart: a candidate confirms one root at a time.
//!
//! It needs nothing from the disk, so it holds when votes are forgotten and terms repeat.

use crate::base::host::HostId;
use crate::base::time::{Cpu, MILLISECOND, Time};

/// Which root a candidate last confirmed, itself included.
#[derive(Clone, Copy, Debug)]
pub(super) struct Confirmations {
    /// The longest lease that it confirms, which is how long it would wait after a restart.
    pub longest: i64,
    /// The root and its term. A candidate that has just started may have confirmed any.
    root: Option<(HostId, u64)>,
    last_confirmed: Time<Cpu>,
    /// Until then a lease may rest on this candidate.
    held_until: Time<Cpu>,
    /// When it last confirmed another root, or may have.
    other_confirmed: Time<Cpu>,
    /// Makes it unsound: it confirms any root at once.
    pub skips_wait: bool,
}

impl Confirmations {
    pub fn new(longest: i64, now: Time<Cpu>) -> Self {
        Self {
            longest,
            root: None,
            last_confirmed: now,
            held_until: now + hold(longest + MILLISECOND),
            other_confirmed: now,
            skips_wait: false,
        }
    }

    /// Confirms a `root` and its term for `lease`, unless another's lease may still rest on this
    /// candidate. Returns for how long it has confirmed no other.
    pub fn confirm(&mut self, root: (HostId, u64), lease: i64, now: Time<Cpu>) -> Option<i64> {
        // The wire rounds a lease up.
        if lease >= self.longest + MILLISECOND {
            return None;
        }
        if self.root != Some(root) {
            if now < self.held_until && !self.skips_wait {
                return None;
            }
            (self.root, self.other_confirmed) = (Some(root), self.last_confirmed);
        }
        self.last_confirmed = self.last_confirmed.max(now);
        self.held_until = self.held_until.max(now + hold(lease));
        Some(now - self.other_confirmed)
    }
}

/// How long another host waits out a lease. The root times it on its own counter, which may be the slower one.
pub(crate) fn hold(lease: i64) -> i64 {
    lease + lease / 32
}
