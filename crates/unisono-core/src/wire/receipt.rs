//! What the two ends of a session tell each other about lost probes.

use zerocopy::little_endian::{U32, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::summary::{Amount, Share};

/// Which of the other end's datagrams have arrived in this session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    /// The highest number among them.
    pub highest: u32,
    /// Bit `n` stands for the number `highest - n`.
    pub seen: u128,
    /// How many there were in all.
    pub count: u32,
}

impl Receipt {
    /// Takes each number once at most.
    pub(crate) fn add(&mut self, sequence: u32) {
        self.seen = self
            .seen
            .unbounded_shl(sequence.saturating_sub(self.highest));
        self.highest = self.highest.max(sequence);
        self.seen |= 1u128.unbounded_shl(self.highest - sequence);
        self.count = self.count.wrapping_add(1);
    }

    /// How many of the `length` probes from number `first` on have arrived, unless that is too long ago.
    pub(crate) fn arrived(&self, first: u32, length: u32) -> Option<u32> {
        let Some(age) = self.highest.checked_sub(first) else {
            return Some(0);
        };
        let unused = (u128::BITS - 1).checked_sub(age)?;
        let newer = u128::MAX.unbounded_shr(length);
        Some((self.seen << unused & !newer).count_ones())
    }
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct RawReceipt {
    highest: U32,
    seen: U128,
    count: U32,
}

impl RawReceipt {
    pub fn encode(receipt: &Receipt) -> Self {
        Self {
            highest: receipt.highest.into(),
            seen: receipt.seen.into(),
            count: receipt.count.into(),
        }
    }

    pub fn decode(&self) -> Receipt {
        Receipt {
            highest: self.highest.get(),
            seen: self.seen.get(),
            count: self.count.get(),
        }
    }
}

/// What a host has learned from receipts about its own probes in this session.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned,
)]
#[repr(C)]
pub struct Tally {
    /// The probes whose fate is known.
    pub(crate) expected: U32,
    pub(crate) received: U32,
    /// The flows that it has probed.
    pub(crate) flows: u8,
    /// The loss on the worst of them.
    pub(crate) worst_loss: Share,
    /// The host's own estimated error, which its followers inherit.
    pub(crate) estimated_error: Amount,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_speaks_of_the_last_128_numbers_and_of_none_to_come() {
        let receipt = Receipt {
            highest: 200,
            seen: 1 << 127 | 0b1011,
            count: 0,
        };
        let asked = [(197, 4), (197, 2), (198, 1), (199, 16), (201, 4), (73, 8)];
        let arrived = asked.map(|(first, length)| receipt.arrived(first, length));
        assert_eq!(arrived, [3, 1, 0, 2, 0, 1].map(Some));
        assert_eq!(receipt.arrived(72, 8), None);
    }
}
