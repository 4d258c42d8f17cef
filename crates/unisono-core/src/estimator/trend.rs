//! Lines through the fastest probes of many slices.
//!
//! A hull's line rests on three probes. With kernel stamps those are rare outliers, sent when the CPU
//! happened to be fast, and one direction may have had no such luck. These lines rest on many.

use std::collections::VecDeque;

use super::hull::Line;

/// A line needs this many slices.
const FEWEST_SLICES: usize = 12;
/// One slice in this many counts as fast.
const ONE_IN: usize = 6;

/// Where the fastest probes of one slice lay.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slice {
    /// Local time.
    pub x: i64,
    /// The offset halfway between the two directions' probes is `y + rest`.
    pub y: i64,
    pub rest: f64,
    /// Half the distance between them.
    pub margin: f64,
    /// How much it counts toward the slope.
    pub weight: f64,
}

#[derive(Debug, Default)]
pub(super) struct Trend {
    slices: VecDeque<Slice>,
    scratch: Vec<f64>,
}

impl Trend {
    /// Takes a slice, and keeps the newest `most`.
    pub fn add(&mut self, slice: Slice, most: usize) {
        self.slices.truncate(most - 1);
        self.slices.push_front(slice);
    }

    /// The median margin of the newest slices.
    pub fn usual_margin(&mut self, count: usize) -> Option<f64> {
        self.scratch.clear();
        (self.scratch).extend(self.slices.iter().take(count).map(|slice| slice.margin));
        let middle = self.scratch.len().checked_sub(1)? / 2;
        Some(
            *self
                .scratch
                .select_nth_unstable_by(middle, f64::total_cmp)
                .1,
        )
    }

    /// The line through the slices of the last `span` nanoseconds, stated at local time `x` and
    /// relative to the offset `y`.
    ///
    /// It is the least-squares line through the slices' middles. A queue in one direction shifts those,
    /// so it moves toward the middle between the fast slices, as far as that differs beyond its own noise.
    pub fn line(&mut self, span: i64, x: i64, y: i64) -> Option<Line> {
        let recent = self.slices.iter().take_while(|slice| x - slice.x < span);
        let points = recent.map(|it| {
            let middle = it.y.saturating_sub(y) as f64 + it.rest;
            ((it.x - x) as f64, middle, it)
        });
        let [mut total, mut sum_x, mut sum_y, mut sum_xx, mut sum_xy] = [0.0; 5];
        for (x, y, &Slice { weight, .. }) in points.clone() {
            (total, sum_x, sum_y) = (total + weight, sum_x + weight * x, sum_y + weight * y);
            (sum_xx, sum_xy) = (sum_xx + weight * x * x, sum_xy + weight * x * y);
        }
        let slope = (total * sum_xy - sum_x * sum_y) / (total * sum_xx - sum_x * sum_x);
        let middle = (sum_y - slope * sum_x) / total;
        let mut room = |sign: f64| {
            let rooms = (points.clone()).map(|(x, y, it)| it.margin + sign * (y - slope * x));
            self.scratch.clear();
            self.scratch.extend(rooms);
            mean_of_least(&mut self.scratch)
        };
        let ((above, noise_above), (below, noise_below)) = (room(1.0)?, room(-1.0)?);
        let shift = (above - below) / 2.0 - middle;
        let noise = 2.0 * (noise_above + noise_below) + f64::MIN_POSITIVE;
        let rest = middle + shift * (shift.powi(2) / (shift.powi(2) + noise));
        rest.is_finite().then_some(Line { x, y, rest, slope })
    }
}

/// The mean of the least of `values`, and the variance of that mean.
fn mean_of_least(values: &mut [f64]) -> Option<(f64, f64)> {
    let count = (values.len() >= FEWEST_SLICES).then_some(values.len() / ONE_IN)?;
    let (least, ..) = values.select_nth_unstable_by(count, f64::total_cmp);
    let mean = least.iter().sum::<f64>() / count as f64;
    let squares: f64 = least.iter().map(|value| (value - mean).powi(2)).sum();
    Some((mean, squares / (count * (count - 1)) as f64))
}
