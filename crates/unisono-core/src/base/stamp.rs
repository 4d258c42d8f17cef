//! A stamp, and the clock that it was taken on.

use super::time::{Adapter, Cpu, Local, Time};

/// One of this host's counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockId {
    /// The CPU's.
    Cpu,
    /// That of the adapter behind the RDMA port with this number.
    Adapter(u8),
}

/// When a packet left this host or reached it.
///
/// A send stamp may be early and a receive stamp late by any amount, since that only widens the
/// bound. The other way round, they must be within the slack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LocalStamp {
    /// On the CPU counter.
    Cpu {
        /// The stamp.
        time: Time<Cpu>,
        /// What converting it from another clock may have cost, in nanoseconds.
        slack: u32,
    },
    /// On an adapter's counter.
    Adapter {
        /// The number of its RDMA port.
        port: u8,
        /// The stamp.
        time: Time<Adapter>,
        /// How much earlier a packet may have left, in nanoseconds.
        slack: u32,
    },
}

impl LocalStamp {
    pub(crate) fn clock(self) -> ClockId {
        match self {
            Self::Cpu { .. } => ClockId::Cpu,
            Self::Adapter { port, .. } => ClockId::Adapter(port),
        }
    }

    /// The reading and its slack, unless it was taken on another clock than `clock`.
    pub(crate) fn on(self, clock: ClockId) -> Option<(Time<Local>, u32)> {
        (self.clock() == clock).then(|| match self {
            Self::Cpu { time, slack } => (time.rename(), slack),
            Self::Adapter { time, slack, .. } => (time.rename(), slack),
        })
    }
}
