//! The estimate: maximum-margin lines from several windows, weighted by how well each has been
//! predicting. Long windows average noise away, and short ones follow a wandering oscillator.

use super::hull::{Corridor, Line};

/// The shortest window that gives a slope: an epoch.
const FIRST_SLOPE_WINDOW: usize = 2;
/// A candidate takes its offset from a window this many halvings shorter than its slope's.
const OFFSET_HALVINGS: [usize; 2] = [1, 2];
/// The share of its record that a candidate keeps at each fit.
const MEMORY: f64 = 0.98;
/// How sharply a better record wins.
const SHARPNESS: f64 = 0.7;
/// Misses under this, squared, in nanoseconds, are all alike.
const SMALLEST_MISS: f64 = 0.05;

#[derive(Clone, Copy, Debug, Default)]
struct Candidate {
    line: Option<Line>,
    penalty: f64,
}

#[derive(Debug, Default)]
pub(super) struct Blend {
    candidates: Vec<Candidate>,
    line: Option<Line>,
    /// The running mean logarithm of the blend's own squared miss.
    log_miss: Option<f64>,
}

impl Blend {
    /// The last fit's line.
    pub fn line(&self) -> Option<Line> {
        self.line
    }

    /// How far the line usually misses the next slice's points, in nanoseconds.
    pub fn usual_miss(&self) -> f64 {
        self.log_miss
            .map_or(f64::INFINITY, |log_miss| (log_miss / 2.0).exp())
    }

    /// Judges the last fit's lines on points that none of them has seen.
    pub fn score(&mut self, unseen: &Corridor) {
        let squared_miss = |line: Option<Line>| {
            let (above, below) = unseen.room(&line?)?;
            Some(((above - below) / 2.0).powi(2) + SMALLEST_MISS)
        };
        let Some(own) = squared_miss(self.line) else {
            return;
        };
        let log_miss = self
            .log_miss
            .map_or(own.ln(), |mean| mean + (own.ln() - mean) / 16.0);
        self.log_miss = Some(log_miss);
        // A logarithmic loss: one congested slice, which every line misses alike, decides nothing.
        let usual = 4.0 * log_miss.exp();
        for candidate in &mut self.candidates {
            let miss = squared_miss(candidate.line).unwrap_or(own);
            candidate.penalty = candidate.penalty * MEMORY + (miss / usual).ln_1p();
        }
    }

    /// The weighted line, stated at local time `x` and relative to the offset `y`.
    pub fn fit(&mut self, windows: &[Corridor], x: i64, y: i64) -> Option<Line> {
        let slope_windows = FIRST_SLOPE_WINDOW..windows.len();
        self.candidates.resize(
            slope_windows.len() * OFFSET_HALVINGS.len(),
            Candidate::default(),
        );
        for (index, pair) in slope_windows.zip(self.candidates.chunks_mut(OFFSET_HALVINGS.len())) {
            let slope = windows[index].best_slope();
            for (candidate, halvings) in pair.iter_mut().zip(OFFSET_HALVINGS) {
                candidate.line = slope.and_then(|slope| {
                    windows[index - halvings].center(Line {
                        x,
                        y,
                        rest: 0.0,
                        slope,
                    })
                });
            }
        }

        let usable = || {
            self.candidates
                .iter()
                .filter_map(|each| Some((each.line?, each.penalty)))
        };
        let least = usable().map(|(_, penalty)| penalty).reduce(f64::min);
        self.line = least.map(|least| {
            let (mut total, mut rest, mut slope) = (0.0, 0.0, 0.0);
            for (line, penalty) in usable() {
                let weight = (SHARPNESS * (least - penalty)).exp();
                total += weight;
                rest += weight * line.rest;
                slope += weight * line.slope;
            }
            Line {
                x,
                y,
                rest: rest / total,
                slope: slope / total,
            }
        });
        self.line
    }
}
