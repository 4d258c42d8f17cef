//! Cluster time itself: a virtual clock on the root's counter, steered toward a goal.

use crate::base::map::ClockMap;
use crate::base::settings::Settings;
use crate::base::time::{Cluster, FineTime, Interval, Local, Rate, Time};

/// A small distance from the goal is closed with this time constant, in seconds.
const APPROACH_SECONDS: f64 = 120.0;

/// Where cluster time should go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Goal {
    /// How far that is ahead of cluster time.
    pub ahead_ns: f64,
    /// How much faster it runs, as a ratio.
    pub rate: f64,
}

#[derive(Debug)]
pub(super) struct RootClock {
    at: Time<Local>,
    /// Cluster time at `at`, exactly, with [`Rate::SHIFT`] fractional bits.
    value: i128,
    rate: Rate,
    ramp: Rate,
    max_steer: f64,
    slice: i64,
}

impl RootClock {
    /// A clock that reads `value` at `at`.
    pub fn new(at: Time<Local>, value: Time<Cluster>, rate: Rate, settings: &Settings) -> Self {
        Self {
            at,
            value: i128::from(value.nanos()) << Rate::SHIFT,
            rate,
            ramp: settings.clock.steering_ramp(),
            max_steer: settings.clock.max_steer_ppm * 1e-6,
            slice: settings.estimator.slice(),
        }
    }

    /// Advances to `now`, and changes the rate toward the goal as far as is allowed.
    pub fn steer(&mut self, now: Time<Local>, goal: Option<Goal>) {
        let span = now - self.at;
        if span <= 0 {
            return;
        }
        self.value += i128::from(span) * i128::from((Rate::ONE + self.rate).0);
        self.at = now;
        let Some(goal) = goal else { return };

        let behind = goal.ahead_ns / 1e9;
        // At this speed, half the allowed ramp is enough to stop at the goal without overshoot.
        let braking = (self.ramp.ratio() * behind.abs()).sqrt();
        let approach = (behind.abs() / APPROACH_SECONDS)
            .min(braking)
            .min(self.max_steer);
        let wanted =
            Rate::from_ppm((self.rate.ratio() + goal.rate + approach.copysign(behind)) * 1e6);
        // Rounded down, so that the changes never add up to more than the ramp that was promised.
        let most = -(-self.ramp).after(span.min(self.slice));
        self.rate = wanted.clamp(self.rate - most, self.rate + most);
    }

    /// The promise: the value is exact, and the rate changes no faster than the ramp.
    pub fn map(&self) -> ClockMap<Local, Cluster> {
        let whole = Time::new((self.value >> Rate::SHIFT) as i64);
        let fraction = Rate((self.value & i128::from(Rate::ONE.0 - 1)) as i64).ratio();
        // The rate changes in steps, one a slice, so just before this instant it was up to a step away.
        let step = self.ramp.after(self.slice);
        ClockMap {
            at: self.at,
            bound: Interval {
                earliest: whole,
                latest: whole + 1,
            },
            slowest: self.rate - step,
            fastest: self.rate + step,
            ramp: self.ramp,
            estimate: FineTime { whole, fraction },
            rate: self.rate.ratio(),
        }
    }
}
