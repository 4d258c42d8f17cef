//! Remembers which probes have arrived.

use crate::wire::Receipt;

/// Admits each number once. Numbers more than 127 behind the highest are refused.
#[derive(Debug, Default)]
pub(super) struct ReplayWindow(Receipt);

impl ReplayWindow {
    pub fn admit(&mut self, sequence: u32) -> bool {
        let window = &mut self.0;
        if sequence > window.highest {
            window.seen = window.seen.unbounded_shl(sequence - window.highest);
            window.highest = sequence;
        }
        let bit = 1u128.unbounded_shl(window.highest - sequence);
        let fresh = bit & !window.seen != 0;
        window.seen |= bit;
        window.count = window.count.wrapping_add(fresh.into());
        fresh
    }

    /// What it has admitted.
    pub fn receipt(&self) -> Receipt {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn admits_reordered_numbers_once_and_ancient_ones_never() {
        let mut window = ReplayWindow::default();
        let admitted = [5, 3, 5, 3, 4, 200, 73, 72, 200].map(|sequence| window.admit(sequence));
        assert_eq!(
            admitted,
            [true, true, false, false, true, true, true, false, false]
        );
        assert_eq!(window.receipt().count, 5);
    }
}
