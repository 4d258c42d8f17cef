//! The record of a rail's pings and of their answers.

use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::record::{PING, Reader, Writer};
use super::summary::Amount;

/// A ping fills in only the ports, so that it is as long as its answer.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct Ping {
    /// The sender's, then the recipient's.
    pub ports: [u8; 2],
    /// The pings with this nonce that have arrived.
    pub count: U32,
    /// When this one did.
    pub arrived: Instant,
    /// The number of an earlier answer, and when that left.
    pub earlier: U32,
    pub left: Instant,
}

/// An instant of cluster time. It is unknown unless it has a bound.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct Instant {
    pub timeline: U64,
    pub estimate: I64,
    /// The most that the estimate is off.
    pub bound: Amount,
}

impl Instant {
    /// The time since `earlier`, and the most that it is off.
    pub fn since(&self, earlier: &Self) -> Option<(i64, i64)> {
        let span = self.estimate.get().checked_sub(earlier.estimate.get())?;
        let bound = self.bound.get()? + earlier.bound.get()?;
        (self.timeline == earlier.timeline).then_some((span, bound))
    }
}

impl Ping {
    pub fn write(&self, out: &mut Writer<'_>) {
        out.put(PING, self.as_bytes());
    }

    pub fn read(records: &Reader<'_>) -> Option<Self> {
        records.all(PING).next()
    }
}
