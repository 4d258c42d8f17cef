//! The word that ties a record to one boot, one layout and one counter.

use crate::Error;
use crate::counter::Counter;
use crate::page::VERSION;

/// An identity word with its counter byte left zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Boot(pub u64);

impl Boot {
    pub fn current() -> Result<Self, Error> {
        Ok(Self::from_id(&crate::boot::id()?))
    }

    /// Hashes with 64-bit FNV-1a, and keeps the high 48 bits.
    pub fn from_id(id: &str) -> Self {
        let hash = id.bytes().fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        Self(hash & !0xffff | VERSION << 8)
    }

    #[inline]
    pub fn identity(self, counter: Counter) -> u64 {
        self.0 | counter.code()
    }

    /// The counter that `identity` names, if it is of this boot and layout.
    #[inline]
    pub fn counter_of(self, identity: u64) -> Option<Counter> {
        [Counter::CPU, Counter::MONOTONIC_RAW]
            .into_iter()
            .find(|&counter| self.identity(counter) == identity)
    }

    /// Whether `identity` is well formed, but of another boot.
    pub fn is_other(self, identity: u64) -> bool {
        identity >> 8 & 0xff == VERSION && identity >> 16 != self.0 >> 16
    }
}
