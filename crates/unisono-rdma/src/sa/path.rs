//! What a sender needs to know of a path.

use super::{PathRecord, TimeCode};
use crate::rate::{Rate, RateLimit};

/// The far adapter takes time to acknowledge however short the path, and an exponent of 0 would
/// mean "wait for ever". So a reliable connection waits at least 4.096 µs × 2^14, or 67 ms.
const MIN_RC_TIMEOUT: u8 = 14;

/// The settings for address handles and queue pairs that lead to one destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathInfo {
    /// The rate after the limits. Its code goes into `ibv_ah_attr.static_rate`.
    pub rate: Rate,
    /// The rate that the administrator gave.
    pub reported_rate: Rate,
    /// The largest payload in bytes, 256 to 4096.
    pub mtu: u16,
    /// The service level, for `ibv_ah_attr.sl`.
    pub service_level: u8,
    /// The partition key, membership bit included. It is a key, not an index into the port's table.
    pub pkey: u16,
    /// The longest that a packet may live on the path. It is a setting, and no measure of latency.
    pub packet_lifetime: TimeCode,
    /// The exponent for `ibv_qp_attr.timeout`: two packet lifetimes, kept within 14 to 31.
    pub rc_timeout: u8,
}

impl PathInfo {
    /// Applies `limit` to a record, and derives the RC timeout.
    pub fn new(record: PathRecord, limit: RateLimit) -> Self {
        Self {
            rate: limit.apply(record.rate),
            reported_rate: record.rate,
            mtu: record.mtu,
            service_level: record.service_level,
            pkey: record.pkey,
            packet_lifetime: record.packet_lifetime,
            rc_timeout: (record.packet_lifetime.exponent() + 1)
                .clamp(MIN_RC_TIMEOUT, TimeCode::MAX_FIVE_BITS.exponent()),
        }
    }
}
