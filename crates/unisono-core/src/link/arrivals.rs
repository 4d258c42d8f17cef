//! Counts a session's probes against their numbers.

use crate::wire::{Amount, Tally};

/// Counts from the first probe that came, since earlier ones may have found no session.
#[derive(Debug, Default)]
pub(super) struct Arrivals {
    /// The lowest and the highest number.
    numbers: Option<(u32, u32)>,
    datagrams: u32,
    reliable: u32,
}

impl Arrivals {
    /// Takes each number once at most.
    pub fn add(&mut self, sequence: u32, reliable: bool) {
        let (lowest, highest) = self.numbers.unwrap_or((sequence, sequence));
        self.numbers = Some((lowest.min(sequence), highest.max(sequence)));
        self.datagrams = self.datagrams.wrapping_add((!reliable).into());
        self.reliable = self.reliable.wrapping_add(reliable.into());
    }

    /// Reliable probes share the numbers, but are sent again when lost, and so are left out.
    pub fn tally(&self, estimated_error: Option<i64>) -> Option<Tally> {
        let (lowest, highest) = self.numbers?;
        let numbered = (highest - lowest).wrapping_add(1);
        Some(Tally {
            expected: numbered.wrapping_sub(self.reliable).into(),
            received: self.datagrams.into(),
            estimated_error: Amount::new(estimated_error),
        })
    }
}
