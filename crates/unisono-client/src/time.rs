//! The values that a clock returns.

/// An interval that holds cluster time or UTC, in nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Time {
    /// Cluster time was at least this.
    pub earliest_ns: i64,
    /// The best guess, inside the interval.
    pub estimate_ns: i64,
    /// Cluster time was at most this.
    pub latest_ns: i64,
    /// Times are comparable only within one timeline.
    pub timeline: u64,
}

impl Time {
    /// The `timeline` of every time in UTC. So those of any clusters compare, and none with cluster time.
    pub const UTC: u64 = 0;

    /// Widens the bound to hold the estimate, which is smoothed and may lie outside it.
    #[inline]
    pub(crate) fn widened(earliest: i64, estimate: i64, latest: i64, timeline: u64) -> Self {
        Self {
            earliest_ns: earliest.min(estimate),
            estimate_ns: estimate,
            latest_ns: latest.max(estimate),
            timeline,
        }
    }

    /// Whether this instant certainly came before `other`. Never true across timelines.
    #[inline]
    pub fn definitely_before(&self, other: &Self) -> bool {
        self.timeline == other.timeline && self.latest_ns < other.earliest_ns
    }

    /// Whether this instant certainly came after `other`. Never true across timelines.
    #[inline]
    pub fn definitely_after(&self, other: &Self) -> bool {
        other.definitely_before(self)
    }
}

/// An interval that holds a reading of this host's `CLOCK_REALTIME`, in nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct SystemInterval {
    /// The system clock read at least this.
    pub earliest_ns: i64,
    /// The best guess, inside the interval.
    pub estimate_ns: i64,
    /// The system clock read at most this.
    pub latest_ns: i64,
}

/// A raw counter reading, meaningful on this host until it reboots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Stamp(u64);

impl Stamp {
    /// The stamp as a number, to store or to pass to another process on this host.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The stamp that [`to_bits`](Self::to_bits) was called on.
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}
