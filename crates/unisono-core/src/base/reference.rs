//! What a *reference* knows: a host that can tell its own distance from UTC.

use super::time::{Interval, MILLISECOND, Time, Utc};
use crate::named_enum;

/// The most references of a cluster.
pub const MAX_REFERENCES: usize = 9;
/// A system clock is wrong if it is further than this from UTC's interval, or with no UTC from cluster time's.
pub(crate) const WRONG_CLOCK: i64 = 100 * MILLISECOND;

/// UTC at one instant of clock `C`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading<C> {
    /// The instant.
    pub at: Time<C>,
    /// Where UTC then was.
    pub utc: Interval<Utc>,
    /// Whether this day may end with a leap second.
    pub may_leap: bool,
}

named_enum! {
    /// Why a reference gives no reading.
    pub enum Refusal {
        /// Its chronyd does not answer.
        NoChronyd = "no_chronyd",
        /// Its chronyd answers with an error, or in another protocol.
        Denied = "denied",
        /// Its chronyd has no source.
        Unsynchronized = "unsynchronized",
        /// Its chronyd serves its own free clock.
        Local = "local",
        /// Its chronyd follows this cluster, or a host of it.
        Loop = "loop",
        /// Its chronyd follows a reference clock whose error is not stated.
        Refclock = "refclock",
        /// Its chronyd's sources have long been silent.
        Outdated = "outdated",
    }
}

/// Whether a clock that is `error_ns` from an estimate with this bound is wrong.
pub fn is_wrong(error_ns: i64, bound_ns: i64) -> bool {
    error_ns.saturating_abs() > bound_ns.saturating_add(WRONG_CLOCK)
}
