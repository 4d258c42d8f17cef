//! The recent values of one figure, as a sparkline.

use std::collections::VecDeque;

pub const LONGEST: usize = 40;
/// The full block is left out, so that the lines of neighboring rows stay apart.
const BARS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];

#[derive(Debug, Default)]
pub struct Trend(VecDeque<Option<f64>>);

impl Trend {
    pub fn push(&mut self, value: Option<f64>) {
        if self.0.len() == LONGEST {
            self.0.pop_front();
        }
        self.0.push_back(value);
    }

    /// The last `width` values, from their lowest up. `least_range` is given that lowest value, and
    /// keeps a steady figure from looking wild.
    pub fn line(&self, width: usize, least_range: fn(f64) -> f64) -> String {
        let shown = self.0.iter().skip(self.0.len().saturating_sub(width));
        let known = shown.clone().flatten().copied();
        let low = known.clone().fold(f64::INFINITY, f64::min);
        let range = (known.fold(low, f64::max) - low).max(least_range(low));
        let bar = |value: f64| {
            let level = ((value - low) / range * (BARS.len() - 1) as f64).round();
            BARS[(level as usize).min(BARS.len() - 1)]
        };
        String::from_iter(shown.map(|value| value.map_or('·', bar)))
    }
}
