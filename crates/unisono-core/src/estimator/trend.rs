//! Lines through the fastest probes of many slices.
//!
//! A hull's line rests on three probes. With kernel stamps those are rare outliers, sent when the CPU
//! happened to be fast, and one direction may have had no such luck. These lines rest on many.

use std::collections::VecDeque;

use super::hull::Line;

/// A line needs this many slices.
const FEWEST_SLICES: usize = 12;
/// It is centered between the fastest slices of each direction: one in this many. With more, a queue
/// in one direction would shift it.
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
    /// relative to the offset `y`. Its slope is that of the slices' middles, by least squares.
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
        let mut room = |sign: f64| {
            let rooms = (points.clone()).map(|(x, y, it)| it.margin + sign * (y - slope * x));
            self.scratch.clear();
            self.scratch.extend(rooms);
            let count =
                (self.scratch.len() >= FEWEST_SLICES).then(|| self.scratch.len() / ONE_IN)?;
            let (fastest, ..) = self.scratch.select_nth_unstable_by(count, f64::total_cmp);
            Some(fastest.iter().sum::<f64>() / count as f64)
        };
        let rest = (room(1.0)? - room(-1.0)?) / 2.0;
        rest.is_finite().then_some(Line { x, y, rest, slope })
    }
}
