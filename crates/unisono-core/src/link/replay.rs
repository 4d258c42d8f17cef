//! Remembers which probes have arrived.

const WORDS: usize = 16;
/// A probe on a slow path may be overtaken by this many others, and still count.
const LENGTH: u32 = WORDS as u32 * u64::BITS;

/// Admits each number once. Numbers that are [`LENGTH`] or more behind the highest are refused.
#[derive(Debug, Default)]
pub(super) struct ReplayWindow {
    highest: u32,
    /// A ring of bits.
    seen: [u64; WORDS],
}

impl ReplayWindow {
    pub fn admit(&mut self, sequence: u32) -> bool {
        let place = |number: u32| {
            (
                (number % LENGTH / u64::BITS) as usize,
                1 << (number % u64::BITS),
            )
        };
        for passed in (self.highest..sequence).take(LENGTH as usize) {
            let (word, bit) = place(passed + 1);
            self.seen[word] &= !bit;
        }
        self.highest = self.highest.max(sequence);
        let (word, bit) = place(sequence);
        let is_fresh = self.highest - sequence < LENGTH && self.seen[word] & bit == 0;
        self.seen[word] |= bit * u64::from(is_fresh);
        is_fresh
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn admits_reordered_numbers_once_and_ancient_ones_never() {
        let mut window = ReplayWindow::default();
        for (sequence, is_admitted) in [
            (5, true),
            (3, true),
            (5, false),
            (3, false),
            (1028, true),
            (5, false),
            (4, false),
            (1027, true),
            (6, true),
            (u32::MAX, true),
            (u32::MAX, false),
            (u32::MAX - 1019, true),
            (1029, false),
        ] {
            assert_eq!(window.admit(sequence), is_admitted, "{sequence}");
        }
    }
}
