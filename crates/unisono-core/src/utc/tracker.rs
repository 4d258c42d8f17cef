//! UTC on this host's counter, from the last reading of each reference.

use std::collections::VecDeque;

use super::majority::hull;
use crate::base::map::ClockMap;
use crate::base::promise::Promise;
use crate::base::reference::{MAX_REFERENCES, Reading};
use crate::base::settings::{Allowance, ClockSettings};
use crate::base::time::{Cpu, Interval, MILLISECOND, Rate, SECOND, Time, Utc};
use crate::estimator::RateFit;

const DAY: i64 = 86_400 * SECOND;
/// The bound widens this long before a leap second may come, so that no promise is cut shorter.
const LEAP_NOTICE: i64 = 10 * SECOND;
/// The rate is limited by the intervals of this long.
const BASELINE: i64 = 64 * SECOND;
/// Readings that are closer than this are of one round.
const ROUND: i64 = 100 * MILLISECOND;

/// A reading, and until when it counts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub reading: Reading<Cpu>,
    pub expires: Time<Cpu>,
}

impl Sample {
    /// From when on a leap second may have made it false.
    fn leap(&self) -> Time<Cpu> {
        let Reading { at, utc, may_leap } = self.reading;
        // The kernel may step a moment late, and a second that is skipped is the day's last.
        let day = (utc.earliest - SECOND).nanos().div_euclid(DAY) + 1;
        let left = Time::new(day.saturating_mul(DAY)) - SECOND - utc.latest;
        match may_leap {
            true => at + (left - left / 32),
            false => Time::MAX,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Tracker {
    last: Option<ClockMap<Cpu, Utc>>,
    /// Earlier results. They limit the rate, and never narrow the interval.
    earlier: VecDeque<(Time<Cpu>, Interval<Utc>)>,
    fit: RateFit<Utc>,
}

impl Tracker {
    /// None unless a majority of the `count` references agree.
    pub fn refresh(
        &mut self,
        samples: impl Iterator<Item = Sample> + Clone,
        (count, settings): (usize, &ClockSettings),
        now: Time<Cpu>,
    ) -> Option<Promise<Cpu, Utc>> {
        let is_leaping = |it: &Sample| it.leap() - now < LEAP_NOTICE;
        if samples.clone().any(|it| is_leaping(&it)) {
            self.earlier.clear();
        }
        let readings = samples.clone().map(|it| Reading {
            utc: (it.reading.utc).widened(SECOND * i64::from(is_leaping(&it))),
            ..it.reading
        });
        // If the references' own source has jumped, what was learned of the rate is void.
        self.last = self.combine(readings.clone(), count, settings).or_else(|| {
            *self = Self::default();
            self.combine(readings, count, settings)
        });
        let of_majority = |time: fn(&Sample) -> Time<Cpu>| {
            let is_reached =
                |&at: &_| samples.clone().filter(|it| time(it) >= at).count() > count / 2;
            samples.clone().map(|it| time(&it)).filter(is_reached).max()
        };
        let leaps = samples.clone().filter(|it| !is_leaping(it));
        Some(Promise {
            map: self.last?,
            confirmed: of_majority(|it| it.reading.at)?,
            lease_end: now,
            expires: leaps.fold(of_majority(|it| it.expires)?, |end, it| end.min(it.leap())),
            allowance: Allowance::default(),
        })
    }

    /// Where a reading puts UTC at the instant `at`.
    pub fn carried(&self, reading: Reading<Cpu>, at: Time<Cpu>) -> Option<Interval<Utc>> {
        carried(reading, &self.last?, at)
    }

    fn combine(
        &mut self,
        readings: impl Iterator<Item = Reading<Cpu>> + Clone,
        count: usize,
        settings: &ClockSettings,
    ) -> Option<ClockMap<Cpu, Utc>> {
        let newest = readings.clone().max_by_key(|it| it.at)?;
        let (at, wander) = (newest.at, settings.wander_between_two());
        let drift = Rate::from_ppm(settings.max_drift_ppm / (1.0 - settings.max_drift_ppm * 1e-6));
        let mut map = ClockMap {
            at,
            bound: newest.utc,
            slowest: -drift,
            fastest: drift,
            ramp: wander.ramp,
            estimate: newest.utc.middle().into(),
            rate: 0.0,
        };
        let rates = self.last.unwrap_or(map);
        let (mut intervals, mut length) = ([newest.utc; MAX_REFERENCES], 0);
        for (interval, reading) in intervals.iter_mut().zip(readings) {
            (*interval, length) = (carried(reading, &rates, at)?, length + 1);
        }
        let intervals = &mut intervals[..length];
        map.bound = hull(intervals, count)?;
        intervals.sort_unstable_by_key(|it| it.middle());
        let (low, high) = (intervals[(length - 1) / 2], intervals[length / 2]);
        map.estimate = (low.middle() + (high.middle() - low.middle()) / 2).into();

        self.remember(at);
        for &(then, old) in self.earlier.iter().filter(|it| it.0 < at) {
            let span = at - then;
            let change = wander.step + wander.ramp.after(span);
            let most = (map.bound.latest - old.earliest).saturating_sub(span);
            let least = (map.bound.earliest - old.latest).saturating_sub(span);
            map.fastest = map.fastest.min(Rate::from_ratio(most, span) + change);
            map.slowest =
                (map.slowest).max(-Rate::from_ratio(least.saturating_neg(), span) - change);
        }
        map.checked()?;
        map.rate = self.fit.rate().unwrap_or(0.0);
        Some(map.with_plausible_estimate())
    }

    /// Keeps the last result, if a new round has begun by `at`.
    fn remember(&mut self, at: Time<Cpu>) {
        let Some(last) = self.last.filter(|last| at - last.at >= ROUND) else {
            return;
        };
        self.fit.add(last.at, last.estimate.whole);
        self.earlier.retain(|it| at - it.0 < BASELINE);
        let ends = self.earlier.front().zip(self.earlier.back());
        if ends.is_none_or(|(first, newest)| last.at - newest.0 >= (last.at - first.0) / 8) {
            self.earlier.push_back((last.at, last.bound));
        }
    }

    /// Whether the estimate's rate rests on enough readings to steer by.
    pub fn has_rate(&self) -> bool {
        self.fit.rate().is_some()
    }
}

fn carried(
    reading: Reading<Cpu>,
    rates: &ClockMap<Cpu, Utc>,
    at: Time<Cpu>,
) -> Option<Interval<Utc>> {
    let bound = reading.utc;
    ClockMap {
        bound,
        ..rates.moved_to(reading.at)?
    }
    .bound_at(at)
}
