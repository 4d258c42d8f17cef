//! Why a link is probed, and how often.

use super::time::{MILLISECOND, SECOND};

/// Work that recurs less often than this may be this late. A wake-up costs more than a burst does,
/// so such work waits for one that comes anyway.
pub(crate) const TIMER_SLACK: i64 = 25 * MILLISECOND;
/// A driver wakes at least this often, to follow the system clock.
pub const LONGEST_SLEEP: i64 = 26 * MILLISECOND;
/// The most times that a starved host halves the rate of its links' probes.
pub(crate) const MOST_BACKOFF: u8 = 3;

/// Why a host probes a peer, which decides how often.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The peer is its parent, its present source of time, or a neighbor in a mesh.
    Primary,
    /// It could take time from the peer.
    Backup,
    /// An operator asked for the delays to the peer.
    OnDemand,
    /// It is the peer's turn in the sweep over all pairs.
    Sweep,
}

impl Role {
    /// Whether the peer is probed for its time, and not only to measure delays.
    pub fn is_for_time(self) -> bool {
        matches!(self, Self::Primary | Self::Backup)
    }
}

/// How often bursts of probes are sent, and how long they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    /// Nanoseconds between bursts.
    pub interval: i64,
    /// Probes in a burst.
    pub burst: u32,
}

impl Pace {
    /// `rate` probes a second.
    pub(crate) fn new(rate: u32, burst: u32) -> Self {
        let interval = SECOND * i64::from(burst) / i64::from(rate);
        Self { interval, burst }
    }

    /// Halved `backoff` times, but to no less than a burst and four probes in each `slice`.
    pub(crate) fn backed_off(self, backoff: u8, slice: i64) -> Self {
        let slowed = self.interval << backoff.min(MOST_BACKOFF);
        let interval = slowed
            .min(slice * i64::from(self.burst.min(4)) / 4)
            .max(self.interval);
        Self { interval, ..self }
    }
}
