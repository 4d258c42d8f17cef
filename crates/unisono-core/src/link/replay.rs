//! Remembers which probes have arrived.

/// Admits each number once. Numbers more than 127 behind the highest are refused.
#[derive(Debug, Default)]
pub(super) struct ReplayWindow {
    highest: u32,
    seen: u128,
}

impl ReplayWindow {
    pub fn admit(&mut self, sequence: u32) -> bool {
        if sequence > self.highest {
            self.seen = self.seen.checked_shl(sequence - self.highest).unwrap_or(0);
            self.highest = sequence;
        }
        let bit = 1u128.checked_shl(self.highest - sequence).unwrap_or(0);
        let fresh = bit & !self.seen != 0;
        self.seen |= bit;
        fresh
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
    }
}
