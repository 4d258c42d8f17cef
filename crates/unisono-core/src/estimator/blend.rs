//! The estimate: lines from several windows, weighted by how well each has been predicting.
//! Long windows average noise away, and short ones follow a wandering oscillator.

use super::hull::{Corridor, Line};
use super::trend::{Slice, Trend};

/// The shortest window that gives a slope: an epoch.
const FIRST_SLOPE_WINDOW: usize = 2;
/// A candidate takes its offset from a window this many halvings shorter than its slope's.
const OFFSET_HALVINGS: [usize; 2] = [1, 2];
/// So many of the longest windows also give a [`Trend`] line.
const TREND_WINDOWS: usize = 4;
/// The share of its penalty for past misses that a candidate line keeps at each fit.
const MEMORY: f64 = 0.98;
/// How strongly a lower penalty raises a line's weight.
const SHARPNESS: f64 = 1.5;
/// A margin is half the shortest round trip. This window, of eight epochs, gives that of a path with
/// no queue. In a longer one, a ramp of the rate would pass for a shorter path.
const MARGIN_WINDOW: usize = 5;
/// A slice's margin exceeds that one by about this many nanoseconds from the stamps' noise alone.
const MARGIN_NOISE: f64 = 10.0;
/// Added to each squared miss, in ns², so that its logarithm is finite.
const SMALLEST_MISS: f64 = 0.05;

#[derive(Clone, Copy, Debug, Default)]
struct Candidate {
    line: Option<Line>,
    penalty: f64,
    /// Its weight among lines that have predicted equally well.
    prior: f64,
}

#[derive(Debug)]
pub(super) struct Blend {
    slice: i64,
    windows: usize,
    /// The trend's lines, then the hulls'.
    candidates: Vec<Candidate>,
    trend: Trend,
    line: Option<Line>,
    /// The running mean logarithm of the blend's own squared miss.
    log_miss: Option<f64>,
    /// Half the shortest round trip in [`MARGIN_WINDOW`].
    margin: Option<f64>,
}

impl Blend {
    /// For this many windows, each twice as long as the one before.
    pub fn new(slice: i64, windows: usize) -> Self {
        let count = TREND_WINDOWS + (windows - FIRST_SLOPE_WINDOW) * OFFSET_HALVINGS.len();
        Self {
            slice,
            windows,
            candidates: vec![Candidate::default(); count],
            trend: Trend::default(),
            line: None,
            log_miss: None,
            margin: None,
        }
    }

    /// The last fit's line.
    pub fn line(&self) -> Option<Line> {
        self.line
    }

    /// How far the line usually misses the next slice's points, in nanoseconds.
    pub fn usual_miss(&self) -> f64 {
        self.log_miss
            .map_or(f64::INFINITY, |log_miss| (log_miss / 2.0).exp())
    }

    /// Scores the last fit's lines on points that none of them has seen. A line's miss is its
    /// distance from the middle between the closest new points above and below it.
    pub fn score(&mut self, unseen: &Corridor) {
        let Some((line, (above, below))) = self.line.and_then(|it| Some((it, unseen.room(&it)?)))
        else {
            return;
        };
        let own = ((above - below) / 2.0).abs();
        let squared = |miss: f64| miss.powi(2) + SMALLEST_MISS;
        let log_own = squared(own).ln();
        let log_miss = self
            .log_miss
            .map_or(log_own, |mean| mean + (log_own - mean) / 16.0);
        self.log_miss = Some(log_miss);

        // If even the fastest probes of this slice were delayed, their middle may be off by that
        // delay. So it is taken off each miss, or short windows would be rewarded for following a queue.
        let held_up = self
            .margin
            .map_or(0.0, |margin| (above + below) / 2.0 - margin);
        let discount = (held_up - MARGIN_NOISE).max(0.0);
        // A logarithmic loss: one odd slice, which every line misses alike, decides nothing.
        let usual = 4.0 * log_miss.exp();
        for candidate in &mut self.candidates {
            let room = candidate.line.and_then(|line| unseen.room(&line));
            let miss = room.map_or(own, |(above, below)| ((above - below) / 2.0).abs());
            let loss = (squared((miss - discount).max(0.0)) / usual).ln_1p();
            candidate.penalty = candidate.penalty * MEMORY + loss;
        }

        let corners = unseen.upper.points();
        let x = corners[0].x.midpoint(corners[corners.len() - 1].x);
        let slice = Slice {
            x,
            y: line.y,
            rest: line.rest + line.slope * (x - line.x) as f64 + (above - below) / 2.0,
            margin: (above + below) / 2.0,
            weight: 1.0 / (1.0 + own.powi(2) / usual),
        };
        self.trend.add(slice, 1 << (self.windows - 1));
    }

    /// The weighted line, stated at local time `x` and relative to the offset `y`.
    pub fn fit(&mut self, windows: &[Corridor], x: i64, y: i64) -> Option<Line> {
        let (usual_miss, usual_margin) = (
            self.usual_miss(),
            self.trend.usual_margin(1 << MARGIN_WINDOW),
        );
        let (of_trend, of_hulls) = self.candidates.split_at_mut(TREND_WINDOWS);
        for (index, candidate) in (0..windows.len()).rev().zip(of_trend) {
            candidate.line = self.trend.line(self.slice << index, x, y);
            candidate.prior = f64::from(1 << index) / 2.0;
        }
        let pairs = of_hulls.chunks_mut(OFFSET_HALVINGS.len());
        for (index, pair) in (FIRST_SLOPE_WINDOW..windows.len()).zip(pairs) {
            let sloped = windows[index].best_slope().map(|slope| Line {
                x,
                y,
                rest: 0.0,
                slope,
            });
            for (candidate, halvings) in pair.iter_mut().zip(OFFSET_HALVINGS) {
                let window = &windows[index - halvings];
                candidate.line = sloped.and_then(|line| window.center(line));
                // If every probe of one direction met a queue, the line is off by half the wait.
                let room = candidate.line.and_then(|line| window.room(&line));
                let held_up =
                    (room.zip(usual_margin)).map_or(0.0, |((margin, _), usual)| margin - usual);
                candidate.prior = 1.0 / (1.0 + (held_up.max(0.0) / usual_miss).powi(2));
            }
            if index == MARGIN_WINDOW.min(windows.len() - 1) {
                let room = sloped.and_then(|line| windows[index].room(&line));
                self.margin = room.map(|(above, below)| (above + below) / 2.0);
            }
        }

        let usable = || {
            self.candidates
                .iter()
                .filter_map(|each| Some((each.line?, each)))
        };
        let least = usable().map(|(_, each)| each.penalty).reduce(f64::min);
        self.line = least.map(|least| {
            let (mut total, mut rest, mut slope) = (0.0, 0.0, 0.0);
            for (line, each) in usable() {
                let weight = each.prior * (SHARPNESS * (least - each.penalty)).exp();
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
