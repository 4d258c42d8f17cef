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

    /// Keeps the high 48 bits of the id's hash.
    pub fn from_id(id: &str) -> Self {
        Self(crate::hash::fnv(id.as_bytes()) & !0xffff | VERSION << 8)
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
