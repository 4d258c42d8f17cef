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
    /// On the counter of the adapter behind the RDMA port with this number.
    Adapter(u8, Time<Adapter>),
}

impl LocalStamp {
    /// The reading and its slack, unless it was taken on another clock than `clock`.
    pub(crate) fn on(self, clock: ClockId) -> Option<(Time<Local>, u32)> {
        match self {
            Self::Cpu { time, slack } => (clock == ClockId::Cpu).then_some((time.rename(), slack)),
            Self::Adapter(port, time) => {
                (clock == ClockId::Adapter(port)).then_some((time.rename(), 0))
            }
        }
    }
}
