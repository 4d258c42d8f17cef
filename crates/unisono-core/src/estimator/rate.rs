//! The rate of a clock that is stepped now and then. It serves estimates, and never a bound.

use std::collections::VecDeque;

use crate::base::time::{Clock, Cpu, Time};

/// The most stretches between reads that are kept.
const STRETCHES: usize = 128;
/// A stretch is dropped if its rate is further from the median than this many median deviations.
const DEVIATIONS: f64 = 6.0;
const LEAST_DEVIATION: f64 = 0.1e-6;

#[derive(Debug, Default)]
pub(crate) struct RateFit<C> {
    last: Option<(Time<Cpu>, Time<C>)>,
    /// The length of each, and the clock's rate in it.
    stretches: VecDeque<(f32, f32)>,
}

impl<C: Clock> RateFit<C> {
    pub fn add(&mut self, at: Time<Cpu>, value: Time<C>) {
        let last = self.last.replace((at, value));
        if let Some((span, gone)) = last
            .map(|it| (at - it.0, value - it.1))
            .filter(|it| it.0 > 0)
        {
            if self.stretches.len() == STRETCHES {
                self.stretches.pop_front();
            }
            let rate = gone.saturating_sub(span) as f64 / span as f64;
            self.stretches.push_back((span as f32, rate as f32));
        }
    }

    /// Against the CPU's counter, as a ratio less one. Steps and brief slews are left out.
    pub fn rate(&self) -> Option<f64> {
        let middle = self.median(|rate| rate)?;
        let deviation = self.median(|rate| (rate - middle).abs())?;
        let limit = DEVIATIONS * deviation.max(LEAST_DEVIATION);
        let all = (self.stretches.iter()).map(|&(span, rate)| (f64::from(span), f64::from(rate)));
        let (span, gain) = (all.filter(|(_, rate)| (rate - middle).abs() <= limit))
            .fold((0.0, 0.0), |sum, (span, rate)| {
                (sum.0 + span, sum.1 + span * rate)
            });
        Some(gain / span)
    }

    fn median(&self, of: impl Fn(f64) -> f64) -> Option<f64> {
        let (mut values, count) = ([0.0; STRETCHES], self.stretches.len());
        for (value, &(_, rate)) in values.iter_mut().zip(&self.stretches) {
            *value = of(rate.into());
        }
        (count >= 3).then(|| {
            *values[..count]
                .select_nth_unstable_by(count / 2, f64::total_cmp)
                .1
        })
    }
}
