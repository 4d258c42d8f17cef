//! Cluster time itself: a virtual clock on the root's counter, steered toward its system clock.

use crate::base::map::ClockMap;
use crate::base::settings::Settings;
use crate::base::time::{Cluster, FineTime, Interval, Local, Rate, SECOND, System, Time};

/// A system clock further than this from its expected rate is being stepped or slewed hard.
const PLAUSIBLE_PPM: f64 = 250.0;
/// The system clock's rate is measured over this long.
const RATE_BASELINE: i64 = 16 * SECOND;
/// A small distance from the system clock is closed with this time constant, in seconds.
const APPROACH_SECONDS: f64 = 120.0;

/// The system clock against the root's counter, at one instant.
pub(super) type SystemRead = (Time<Local>, Time<System>);

#[derive(Debug)]
pub(super) struct RootClock {
    at: Time<Local>,
    /// Cluster time at `at`, exactly, with [`Rate::SHIFT`] fractional bits.
    value: i128,
    rate: Rate,
    system_rate: f64,
    baseline: SystemRead,
    ramp: Rate,
    max_steer: f64,
    slice: i64,
}

impl RootClock {
    /// A clock that reads `value` at the time of `read`.
    pub fn new(read: SystemRead, value: Time<Cluster>, rate: Rate, settings: &Settings) -> Self {
        Self {
            at: read.0,
            value: i128::from(value.nanos()) << Rate::SHIFT,
            rate,
            system_rate: rate.ratio(),
            baseline: read,
            ramp: settings.clock.steering_ramp(),
            max_steer: settings.clock.max_steer_ppm * 1e-6,
            slice: settings.estimator.slice(),
        }
    }

    /// The system clock's rate between two reads, unless it was stepped or slewed hard.
    pub fn system_rate(first: SystemRead, last: SystemRead, expected: f64) -> Option<f64> {
        let rate = (last.1 - first.1) as f64 / (last.0 - first.0) as f64 - 1.0;
        ((rate - expected).abs() <= PLAUSIBLE_PPM * 1e-6).then_some(rate)
    }

    /// Advances to the read, and changes the rate toward the system clock as far as is allowed.
    pub fn steer(&mut self, read @ (now, system): SystemRead) {
        let span = now - self.at;
        if span <= 0 {
            return;
        }
        self.value += i128::from(span) * i128::from((Rate::ONE + self.rate).0);
        self.at = now;
        if now - self.baseline.0 >= RATE_BASELINE {
            self.system_rate = Self::system_rate(self.baseline, read, self.system_rate)
                .unwrap_or(self.system_rate);
            self.baseline = read;
        }

        let behind = (i128::from(system.nanos()) - (self.value >> Rate::SHIFT)) as f64 / 1e9;
        // At this speed, half the allowed ramp is enough to stop at the system clock without overshoot.
        let braking = (self.ramp.ratio() * behind.abs()).sqrt();
        let approach = (behind.abs() / APPROACH_SECONDS)
            .min(braking)
            .min(self.max_steer);
        let wanted = Rate::from_ppm((self.system_rate + approach.copysign(behind)) * 1e6);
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
