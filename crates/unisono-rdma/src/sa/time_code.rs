//! InfiniBand's encoding of a duration as 4.096 µs × 2^n.

use std::fmt;
use std::time::Duration;

const UNIT_NS: u128 = 4096;
const NS_PER_SECOND: u128 = 1_000_000_000;

/// A duration of 4.096 µs × 2^n. Response times and RC timeouts give n five bits, and packet
/// lifetimes six.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TimeCode(u8);

impl TimeCode {
    /// The longest response time or RC timeout, 2.4 hours.
    pub const MAX_FIVE_BITS: Self = Self(31);

    /// The code with exponent `n`, or `None` above 63.
    pub const fn new(n: u8) -> Option<Self> {
        if n < 64 { Some(Self(n)) } else { None }
    }

    /// The code in the low five bits of `byte`.
    pub(super) const fn from_five_bits(byte: u8) -> Self {
        Self(byte & 0x1f)
    }

    /// The code in the low six bits of `byte`.
    pub(super) const fn from_six_bits(byte: u8) -> Self {
        Self(byte & 0x3f)
    }

    /// The shortest five-bit code that is no shorter than `duration`, or the longest if none is.
    pub fn covering(duration: Duration) -> Self {
        (0..Self::MAX_FIVE_BITS.0)
            .map(Self)
            .find(|code| code.duration() >= duration)
            .unwrap_or(Self::MAX_FIVE_BITS)
    }

    /// The response time that OpenSM announces for its `transaction_timeout`. It announces no code
    /// below 8, which is about 1 ms.
    pub fn announced_by_opensm(transaction_timeout: Duration) -> Self {
        Self::covering(transaction_timeout).max(Self(8))
    }

    /// The exponent n.
    pub const fn exponent(self) -> u8 {
        self.0
    }

    /// The exact duration. From n = 52 on, its nanoseconds overflow 64 bits.
    pub fn duration(self) -> Duration {
        let ns = UNIT_NS << self.0;
        Duration::new((ns / NS_PER_SECOND) as u64, (ns % NS_PER_SECOND) as u32)
    }
}

impl fmt::Display for TimeCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3?} (code {})", self.duration(), self.0)
    }
}
