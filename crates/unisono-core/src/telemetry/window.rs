//! The delays and losses of one direction over the last ten seconds.

use std::collections::VecDeque;

use hdrhistogram::Histogram;

use super::rows::Traffic;
use crate::wire::{DirectionFigures, Share, saturated};

/// The window's length.
pub(super) const SECONDS: usize = 10;
/// The width of the narrowest buckets, in nanoseconds. Wider ones span at most 1/16 of their value.
const FINEST: u64 = 8;

/// It grows to the longest delay that it has held, and allocates nothing after that.
fn histogram() -> Histogram<u32> {
    let mut histogram =
        Histogram::new_with_bounds(FINEST, 2 * FINEST, 1).expect("the bounds are in order");
    histogram.auto(true);
    histogram
}

/// The least, the median, the 99th percentile and the most.
fn outline(delays: &Histogram<u32>, least: u32, most: u32) -> [u32; 4] {
    let quantile = |quantile| {
        let bucket = delays.value_at_quantile(quantile);
        (delays.median_equivalent(bucket)).clamp(least.into(), most.into()) as u32
    };
    [least, quantile(0.5), quantile(0.99), most]
}

#[derive(Debug)]
struct Second {
    delays: Histogram<u32>,
    least: u32,
    most: u32,
    expected: i64,
    received: i64,
}

impl Second {
    fn empty(mut delays: Histogram<u32>) -> Self {
        delays.reset();
        Self {
            delays,
            least: u32::MAX,
            most: 0,
            expected: 0,
            received: 0,
        }
    }
}

#[derive(Debug)]
pub(super) struct Window {
    open: Second,
    closed: VecDeque<Second>,
    /// The sum of the closed seconds.
    delays: Histogram<u32>,
}

impl Window {
    pub fn new() -> Self {
        Self {
            open: Second::empty(histogram()),
            closed: VecDeque::with_capacity(SECONDS),
            delays: histogram(),
        }
    }

    /// No delay is negative, so zero is nearer the truth than such a reading.
    pub fn record(&mut self, delay: i64) {
        let (open, delay) = (&mut self.open, saturated(delay).get());
        (open.least, open.most) = (open.least.min(delay), open.most.max(delay));
        // A histogram that grows by itself takes every value.
        let _ = open.delays.record(delay.into());
    }

    pub fn count(&mut self, expected: i64, received: i64) {
        self.open.expected = self.open.expected.saturating_add(expected);
        self.open.received = self.open.received.saturating_add(received);
    }

    pub fn has_fresh_delays(&self) -> bool {
        !self.open.delays.is_empty()
    }

    pub fn discard_fresh_delays(&mut self) {
        self.open.delays.reset();
        (self.open.least, self.open.most) = (u32::MAX, 0);
    }

    /// Moves on by a second.
    pub fn slide(&mut self) {
        let full = self.closed.len() == SECONDS;
        let oldest = full.then(|| self.closed.pop_front()).flatten();
        // Neither can fail: the sum grows by itself, and holds all that is taken from it.
        let _ = self.delays.add(&self.open.delays);
        let spare = oldest.map_or_else(histogram, |oldest| {
            let _ = self.delays.subtract(&oldest.delays);
            oldest.delays
        });
        self.closed
            .push_back(std::mem::replace(&mut self.open, Second::empty(spare)));
    }

    /// The second that closed last.
    pub fn last_second(&self) -> Traffic {
        let traffic = |it: &Second| Traffic {
            delays_ns: (!it.delays.is_empty())
                .then(|| outline(&it.delays, it.least, it.most).map(Into::into)),
            expected: it.expected.max(0),
            lost: it.expected.saturating_sub(it.received),
        };
        self.closed.back().map(traffic).unwrap_or_default()
    }

    /// It leaves out what concerns single flows.
    pub fn figures(&self) -> DirectionFigures {
        let seconds = || self.closed.iter();
        let most = seconds().map(|second| second.most).fold(0, u32::max);
        let least = seconds().map(|second| second.least).fold(most, u32::min);
        let sum = |part: fn(&Second) -> i64| seconds().map(part).fold(0, i64::saturating_add);
        let (expected, received) = (sum(|it| it.expected), sum(|it| it.received));
        let lost = expected.saturating_sub(received);
        DirectionFigures {
            delays: outline(&self.delays, least, most).map(Into::into),
            timed: saturated(self.delays.len() as i64),
            loss: Share::new((expected > 0).then(|| lost as f64 / expected as f64)),
            ..DirectionFigures::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_counts_for_ten_and_is_then_forgotten() {
        let mut window = Window::new();
        (1..=100).for_each(|millis| window.record(millis * 1_000_000));
        window.count(125, 100);
        for _ in 0..SECONDS {
            window.slide();
            let figures = window.figures();
            let truth = [1e6, 50e6, 99e6, 100e6];
            for (delay, truth) in figures.delays.into_iter().zip(truth) {
                assert!((f64::from(delay.get()) / truth - 1.0).abs() <= 1.0 / 32.0);
            }
            assert_eq!((figures.timed.get(), figures.loss.get()), (100, Some(0.2)));
        }
        window.record(-5);
        window.slide();
        let figures = window.figures();
        assert_eq!(figures.delays.map(|delay| delay.get()), [0; 4]);
        assert_eq!((figures.timed.get(), figures.loss.get()), (1, None));
    }
}
