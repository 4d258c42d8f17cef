//! Between `CLOCK_REALTIME` and cluster time, by way of the counter.

use crate::fit::{Fit, STEP_NS, SystemSample, scale_down, scale_up};
use crate::history::History;
use crate::{Error, SystemInterval, Time};

/// A value and its bounds, in ticks or nanoseconds.
#[derive(Clone, Copy)]
struct Range {
    low: i128,
    best: i128,
    high: i128,
}

/// The stretch between two samples.
struct Stretch {
    start: SystemSample,
    end: SystemSample,
    /// Whether no daemon read the clock, being stalled or gone. Then the rate may have changed any number of times.
    is_unwatched: bool,
}

/// Cluster time when the system clock read `system_ns`. `live` is a sample taken just now.
pub(crate) fn to_cluster(
    history: &History,
    live: SystemSample,
    system_ns: i64,
) -> Result<Time, Error> {
    let fit = history.fit().ok_or(Error::OutOfRange)?;
    let (ns, slope) = (i128::from(system_ns), fit.estimate.slope);
    // After a step back, the same reading may have occurred in any stretch from before it.
    let near = [-(STEP_NS as i64), STEP_NS as i64 + 1].map(|by| system_ns.saturating_add(by));
    let past = history.numbers_near(near[0], near[1]);
    let past = past.flat_map(|numbers| pairs(history.system_samples_of(numbers)));
    let mut found: Option<(SystemSample, Range)> = None;
    for stretch in live_stretch(history, live, &fit).into_iter().chain(past) {
        if !stretch.may_have_read(ns, slope) {
            continue;
        }
        if stretch.stepped() || found.is_some_and(|(start, _)| start != stretch.end) {
            return Err(Error::AmbiguousSystemTime);
        }
        let ticks = stretch.ticks_at(ns);
        let is_inside = (stretch.start.system_ns..=stretch.end.system_ns).contains(&system_ns);
        found = Some((
            stretch.start,
            ticks.union(found.map(|(_, other)| other), is_inside),
        ));
    }
    let (_, ticks) = found.ok_or(Error::OutOfRange)?;
    let narrow = |ticks| u64::try_from(ticks).map_err(|_| Error::OutOfRange);
    let (low, best, high) = (narrow(ticks.low)?, narrow(ticks.best)?, narrow(ticks.high)?);
    let entry = history.entry_at(high)?;
    let time_at = |ticks| match ticks >= entry.from {
        true => entry.time_at(ticks),
        false => history.time_at(ticks),
    };
    let (low, best, high) = (time_at(low)?, time_at(best)?, time_at(high)?);
    if low.timeline != high.timeline {
        return Err(Error::OutOfRange);
    }
    Ok(Time::widened(
        low.earliest_ns,
        best.estimate_ns,
        high.latest_ns,
        best.timeline,
    ))
}

/// What the system clock read at the past instant that `time` holds.
pub(crate) fn from_cluster(
    history: &History,
    live: SystemSample,
    time: &Time,
) -> Result<SystemInterval, Error> {
    let fit = history
        .unbroken_entries(time.timeline)
        .find(|entry| entry.fit.latest.ns < time.earliest_ns)
        .ok_or(Error::OutOfRange)?
        .fit;
    let first_age = |holds: &dyn Fn(u64) -> bool| {
        let age = first_where(fit.expires, holds).ok_or(Error::OutOfRange)?;
        Ok::<_, Error>(i128::from(fit.base) + i128::from(age))
    };
    let ticks = Range {
        low: first_age(&|age| fit.latest_at(age) >= time.earliest_ns)?,
        best: first_age(&|age| fit.estimate.floor(age) >= time.estimate_ns)?,
        high: first_age(&|age| fit.earliest_at(age) > time.latest_ns)?,
    };

    let mut found = None;
    for stretch in live_stretch(history, live, &fit)
        .into_iter()
        .chain(pairs(history.system_samples()))
    {
        if i128::from(stretch.start.before) > ticks.high {
            continue;
        }
        if stretch.stepped() {
            return Err(Error::AmbiguousSystemTime);
        }
        let is_inside = (middle(&stretch.start)..=middle(&stretch.end)).contains(&ticks.best);
        let ns = stretch.system_at(ticks).union(found, is_inside);
        if i128::from(stretch.start.after) < ticks.low {
            let narrow = |ns| i64::try_from(ns).map_err(|_| Error::OutOfRange);
            return Ok(SystemInterval {
                earliest_ns: narrow(ns.low.min(ns.best))?,
                estimate_ns: narrow(ns.best)?,
                latest_ns: narrow(ns.high.max(ns.best))?,
            });
        }
        found = Some(ns);
    }
    Err(Error::OutOfRange)
}

/// Bisects `0..end` for an age at which `holds`, and just before which it does not.
fn first_where(end: u64, holds: &dyn Fn(u64) -> bool) -> Option<u64> {
    let (mut low, mut high) = (0, end);
    while low < high {
        let middle = low.midpoint(high);
        if holds(middle) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    (low < end).then_some(low)
}

/// The stretch from the newest entry to `live`.
fn live_stretch(history: &History, live: SystemSample, fit: &Fit) -> Option<Stretch> {
    let (slope, horizon) = (fit.estimate.slope, fit.horizon);
    let live = match pairs(history.system_samples()).next() {
        Some(last) if !last.stepped() => {
            let point = |sample: &SystemSample| (middle(sample), sample.system_ns.into());
            let expected = interpolate(middle(&live), point(&last.start), point(&last.end));
            with_slack(live, expected.0, &last.end, last.end.slack_ns, slope)
        }
        _ => history.system_samples().next().map_or(live, |last| {
            let elapsed = scale_down(live.before.saturating_sub(last.before), slope);
            with_slack(
                live,
                i128::from(last.system_ns) + i128::from(elapsed),
                &last,
                0,
                slope,
            )
        }),
    };
    let start = history.system_samples().next()?;
    Some(Stretch {
        start,
        end: live,
        is_unwatched: live.before.saturating_sub(start.after) > horizon,
    })
}

/// Nobody watched the system clock since `last`. Had it changed its rate or stepped once,
/// it would have strayed from the straight line by no more than it now differs from `expected_ns`.
fn with_slack(
    live: SystemSample,
    expected_ns: i128,
    last: &SystemSample,
    usual_ns: u64,
    slope: u64,
) -> SystemSample {
    let width_ns = |sample: &SystemSample| {
        scale_up(sample.after.saturating_sub(sample.before), slope).unsigned_abs()
    };
    let deviation = u64::try_from(expected_ns.abs_diff(live.system_ns.into())).unwrap_or(u64::MAX);
    let slack_ns = [usual_ns, width_ns(last), width_ns(&live)]
        .into_iter()
        .fold(deviation, u64::saturating_add);
    SystemSample { slack_ns, ..live }
}

fn pairs(mut newest_first: impl Iterator<Item = SystemSample>) -> impl Iterator<Item = Stretch> {
    let mut later = newest_first.next();
    newest_first.filter_map(move |start| {
        let end = later.replace(start)?;
        // The entry that marks a withdrawal repeats the sample before it.
        (start != end).then_some(Stretch {
            start,
            end,
            is_unwatched: false,
        })
    })
}

impl Stretch {
    fn stepped(&self) -> bool {
        self.end.is_stepped_since(&self.start)
    }

    fn may_have_read(&self, ns: i128, slope: u64) -> bool {
        let (start, end) = (
            i128::from(self.start.system_ns),
            i128::from(self.end.system_ns),
        );
        if !self.stepped() {
            return (start - self.slack()..=end + self.slack()).contains(&ns);
        }
        // The clock ran on from the first sample until the step, and from there up to the second.
        // An eighth more covers the fastest slew that Linux allows.
        let length = i128::from(scale_up(
            self.end.after.saturating_sub(self.start.before),
            slope,
        ));
        let length = length + length / 8;
        (start..=start + length).contains(&ns) || (end - length..=end).contains(&ns)
    }

    fn ticks_at(&self, ns: i128) -> Range {
        let along = |ns, tick: fn(&SystemSample) -> i128| {
            let point = |sample: &SystemSample| (sample.system_ns.into(), tick(sample));
            let (start, end) = (point(&self.start), point(&self.end));
            interpolate(within(ns, start.0, end.0), start, end)
        };
        let slack = self.slack_within(ns, ns);
        Range {
            low: along(ns - slack, |sample| sample.before.into()).0,
            best: along(ns, middle).0,
            high: along(ns + slack, past).1,
        }
    }

    fn system_at(&self, ticks: Range) -> Range {
        let along = |ticks, tick: fn(&SystemSample) -> i128| {
            let point = |sample: &SystemSample| (tick(sample), sample.system_ns.into());
            let (start, end) = (point(&self.start), point(&self.end));
            interpolate(within(ticks, start.0, end.0), start, end)
        };
        let low = along(ticks.low, past).0;
        let high = along(ticks.high + 1, |sample| sample.before.into()).1;
        let slack = self.slack_within(low, high);
        Range {
            low: low - slack,
            best: along(ticks.best, middle).0,
            high: high + slack,
        }
    }

    /// The slack for readings from `low` to `high`. Linux slews by less than an eighth either way, so
    /// a clock strays from the line by less than a third of its distance from the nearer sample.
    fn slack_within(&self, low: i128, high: i128) -> i128 {
        let distance =
            (high - i128::from(self.start.system_ns)).min(i128::from(self.end.system_ns) - low);
        self.slack() + i128::from(self.is_unwatched) * distance.max(0) / 3
    }

    /// One more, since the system clock is read in whole nanoseconds.
    fn slack(&self) -> i128 {
        i128::from(self.end.slack_ns) + 1
    }
}

impl Range {
    fn union(self, other: Option<Self>, has_best: bool) -> Self {
        other.map_or(self, |other| Self {
            low: self.low.min(other.low),
            best: if has_best { self.best } else { other.best },
            high: self.high.max(other.high),
        })
    }
}

fn middle(sample: &SystemSample) -> i128 {
    sample.before.midpoint(sample.after).into()
}

/// The first tick that certainly began after the sample.
fn past(sample: &SystemSample) -> i128 {
    i128::from(sample.after) + 1
}

/// Like `clamp`, which panics on the reversed limits that a damaged page can hold.
fn within(value: i128, low: i128, high: i128) -> i128 {
    value.max(low).min(high)
}

/// The line through two points at `x`, rounded down and up.
fn interpolate(x: i128, (x0, y0): (i128, i128), (x1, y1): (i128, i128)) -> (i128, i128) {
    if x1 <= x0 {
        return (y0.min(y1), y0.max(y1));
    }
    // Only a damaged page comes near the limit.
    let product = (x - x0).saturating_mul(y1 - y0).clamp(-1 << 120, 1 << 120);
    // A division of 64 bits is several times as quick.
    let quotient = match (i64::try_from(product), i64::try_from(x1 - x0)) {
        (Ok(product), Ok(length)) => product.div_euclid(length).into(),
        _ => product.div_euclid(x1 - x0),
    };
    let floor = y0 + quotient;
    (floor, floor + i128::from(quotient * (x1 - x0) != product))
}
