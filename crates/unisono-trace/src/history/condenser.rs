//! Joins a daemon's samples into spans. What a straight line leaves out goes into the bound.

use std::sync::Arc;

use unisono_core::time::{Cluster, Interval, MILLISECOND, SECOND};

use super::{BoundParts, Knot, Span, Standing};

/// A span ends with the first sample that makes it this long.
const SPAN_NS: i64 = 480 * MILLISECOND;
/// It ends early where the monotonic clock leaves its line by this much: a slew began or ended.
const BEND_NS: i64 = 1000;
/// Early ends cost disk, so there is one to this much time, and a few in reserve.
const BEND_EVERY_NS: i64 = 4 * SECOND;
const BENDS_IN_RESERVE: i64 = 64;
/// A smaller step of the system clock only widens the bound.
const STEP_NS: i64 = 10_000;

/// A read of a host's clocks.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// The CPU's counter, in nanoseconds.
    pub counter_ns: i64,
    /// The system clock.
    pub system_ns: i64,
    /// How far the system clock was ahead of the monotonic clock, at that instant or soon after.
    pub lead_ns: i64,
    /// How far off the counter and the lead may each be.
    pub error_ns: i64,
}

impl Reading {
    fn monotonic_ns(&self) -> i64 {
        self.system_ns - self.lead_ns
    }

    fn stepped_since(&self, earlier: &Self) -> bool {
        (self.lead_ns - earlier.lead_ns).abs() > STEP_NS + self.error_ns + earlier.error_ns
    }

    /// How far the monotonic clock is from the line through two other readings.
    fn miss(&self, [first, second]: [&Self; 2]) -> i64 {
        let point = |reading: &Self| (reading.counter_ns, reading.monotonic_ns());
        (self.monotonic_ns() - along(self.counter_ns, point(first), point(second))).abs()
    }
}

/// A reading, and what the daemon knew of cluster time at it.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The host's clocks.
    pub reading: Reading,
    /// How far the system clock strayed from a straight line since the last sample, if it was watched.
    pub slack_ns: Option<i64>,
    /// The estimate.
    pub estimate_ns: i64,
    /// The bound.
    pub bound: Interval<Cluster>,
    /// The bound here by what the daemon knew at the last sample, if that has not expired.
    pub carried: Option<Interval<Cluster>>,
    /// What the bound is made of.
    pub parts: Option<BoundParts>,
    /// Whose time it is.
    pub standing: Arc<Standing>,
}

impl Sample {
    fn knot(&self) -> Knot {
        Knot {
            cluster_ns: self.estimate_ns,
            system_ns: self.reading.system_ns,
            monotonic_ns: self.reading.monotonic_ns(),
        }
    }
}

/// The way from one sample to the next.
#[derive(Debug)]
struct Stretch {
    end: Sample,
    /// The bound at the end, by the knowledge of the start. Bounds curve outward, so the chords
    /// from the start's bound to this one hold all in between.
    carried: Interval<Cluster>,
    slack_ns: i64,
}

/// Makes spans of samples.
#[derive(Debug)]
pub struct Condenser {
    /// The last two readings, the older first.
    course: [Reading; 2],
    start: Option<Sample>,
    stretches: Vec<Stretch>,
    /// The first sample that showed a step, which may have been read on either side of it.
    doubtful: Option<Sample>,
    /// The counter's time up to which early ends have used their allowance.
    bends_paid_until_ns: i64,
    finished: Vec<Span>,
}

impl Condenser {
    /// `reading` comes before the first sample.
    pub fn new(reading: Reading) -> Self {
        Self {
            course: [reading; 2],
            start: None,
            stretches: Vec::new(),
            doubtful: None,
            bends_paid_until_ns: i64::MIN,
            finished: Vec::new(),
        }
    }

    /// Takes the next sample.
    pub fn push(&mut self, mut sample: Sample) {
        let stepped = sample.reading.stepped_since(&self.course[1]);
        match self.doubtful.take() {
            None if stepped => self.doubtful = Some(sample),
            None => self.extend(sample, None, false),
            Some(doubtful) if sample.reading.stepped_since(&doubtful.reading) => {
                self.interrupt();
                self.course = [sample.reading; 2];
                self.doubtful = Some(sample);
            }
            Some(doubtful) => {
                sample.slack_ns = None;
                self.extend(sample, Some(doubtful), true);
            }
        }
    }

    /// Ends the open span. Nothing is said of the time from the last sample to the next.
    pub fn interrupt(&mut self) {
        self.finish();
        self.start = None;
    }

    /// The spans that have ended since the last call.
    pub fn drain(&mut self) -> impl Iterator<Item = Span> {
        self.finished.drain(..)
    }

    fn extend(&mut self, mut sample: Sample, skipped: Option<Sample>, stepped: bool) {
        let reading = sample.reading;
        let slack_ns = (sample.slack_ns).unwrap_or_else(|| self.unwatched_slack(&reading));
        self.course = [self.course[1], reading];
        let last = self.stretches.last().map(|last| &last.end);
        let joined = last.or(self.start.as_ref()).and_then(|last| {
            let continues = last.standing.timeline == sample.standing.timeline
                && last.reading.monotonic_ns() < reading.monotonic_ns();
            let carried = match &skipped {
                Some(skipped) => carried_past(last, skipped, &sample),
                None => sample.carried,
            };
            Some((carried.filter(|_| continues)?, last.estimate_ns))
        });
        let Some((carried, last_estimate_ns)) = joined else {
            self.finish();
            self.start = Some(sample);
            return;
        };
        sample.estimate_ns = sample.estimate_ns.max(last_estimate_ns);

        let bends = self.pays_for_bend(&reading);
        if stepped || bends {
            self.finish();
        }
        let is_complete = self.start.as_ref().is_some_and(|start| {
            reading.counter_ns - start.reading.counter_ns >= SPAN_NS
                || start.standing != sample.standing
        });
        self.stretches.push(Stretch {
            end: sample,
            carried,
            slack_ns,
        });
        if is_complete || stepped || bends {
            self.finish();
        }
    }

    /// If the clock changed its rate once in this stretch, it strayed from the chord by no more
    /// than it now misses its earlier course.
    fn unwatched_slack(&self, reading: &Reading) -> i64 {
        let [older, last] = &self.course;
        let length_ns = reading.counter_ns - last.counter_ns;
        // Linux slews by a tenth at most.
        let most_ns = length_ns / 8;
        let baseline_ns = last.counter_ns - older.counter_ns;
        if baseline_ns <= 0 {
            return most_ns;
        }
        let error_ns = 2 * older.error_ns.max(last.error_ns).max(reading.error_ns);
        let magnified_ns = error_ns.saturating_mul(2 * (length_ns / baseline_ns + 2));
        (reading.miss([older, last]).saturating_add(magnified_ns)).min(most_ns)
    }

    fn pays_for_bend(&mut self, reading: &Reading) -> bool {
        let (Some(start), Some(last)) = (&self.start, self.stretches.last()) else {
            return false;
        };
        let reserve_ns = reading.counter_ns - BENDS_IN_RESERVE * BEND_EVERY_NS;
        let paid_until_ns = self.bends_paid_until_ns.max(reserve_ns) + BEND_EVERY_NS;
        let pays = last.end.reading.miss([&start.reading, reading]) > BEND_NS
            && paid_until_ns <= reading.counter_ns;
        if pays {
            self.bends_paid_until_ns = paid_until_ns;
        }
        pays
    }

    /// Ends the open span at the last sample, where the next one starts.
    fn finish(&mut self) {
        let (Some(first), Some(last)) = (&self.start, self.stretches.last()) else {
            return;
        };
        let (start, end) = (first.knot(), last.end.knot());
        let line = |reading: &Reading, value: fn(&Knot) -> i64| {
            let point = |knot: &Knot| (knot.monotonic_ns, value(knot));
            along(reading.monotonic_ns(), point(&start), point(&end))
        };
        let stepped = self.stretches.len() == 1 && last.end.reading.stepped_since(&first.reading);
        let (mut below_ns, mut above_ns, mut jitter_ns, mut from) = (0, 0, 0, first);
        for stretch in &self.stretches {
            let (one, other) = (&from.reading, &stretch.end.reading);
            let drift_ns = (other.lead_ns - one.lead_ns).abs() * i64::from(!stepped);
            let slack_ns = in_cluster_time(stretch.slack_ns);
            for (reading, bound) in [(one, from.bound), (other, stretch.carried)] {
                let estimate_ns = line(reading, |knot| knot.cluster_ns);
                below_ns = below_ns.max(estimate_ns - bound.earliest.nanos() + slack_ns);
                above_ns = above_ns.max(bound.latest.nanos() - estimate_ns + slack_ns);
                let off_ns = (reading.lead_ns - line(reading, Knot::lead_ns)).abs();
                jitter_ns = jitter_ns.max(in_cluster_time(off_ns + drift_ns + reading.error_ns));
            }
            from = &stretch.end;
        }
        self.finished.push(Span {
            start,
            end,
            below_ns,
            above_ns,
            jitter_ns,
            stepped,
            parts: first.parts,
            standing: first.standing.clone(),
        });
        self.start = self.stretches.pop().map(|last| last.end);
        self.stretches.clear();
    }
}

/// A bound at `next` whose chords from `last` hold every bound on the way past `skipped`.
fn carried_past(last: &Sample, skipped: &Sample, next: &Sample) -> Option<Interval<Cluster>> {
    let (before, after) = (skipped.carried?, next.carried?);
    let [start, middle, end] = [last, skipped, next].map(|sample| sample.reading.counter_ns);
    let through = |from: i64, by: i64| along(end, (start, from), (middle, by));
    let (from, by) = (last.bound, skipped.bound);
    let low = through(
        from.earliest.nanos(),
        before.earliest.min(by.earliest).nanos(),
    );
    let high = through(from.latest.nanos(), before.latest.max(by.latest).nanos()) + 1;
    let same_timeline = skipped.standing.timeline == last.standing.timeline;
    (same_timeline && start < middle).then(|| Interval {
        earliest: after.earliest + (low - after.earliest.nanos()).min(0),
        latest: after.latest + (high - after.latest.nanos()).max(0),
    })
}

/// A slewed clock's nanoseconds may be an eighth longer than true ones. The rest is for rounding.
fn in_cluster_time(ns: i64) -> i64 {
    ns + ns / 4 + 2
}

/// The line through two points, at `x`, rounded down.
fn along(x: i64, (x0, y0): (i64, i64), (x1, y1): (i64, i64)) -> i64 {
    let rise = (i128::from(x - x0) * i128::from(y1 - y0)).div_euclid((x1 - x0).max(1).into());
    y0.saturating_add(rise.clamp(-1 << 61, 1 << 61) as i64)
}
