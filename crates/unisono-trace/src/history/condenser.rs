//! Joins a daemon's samples into spans. What a straight line leaves out goes into the bound.

use std::sync::Arc;

use unisono_core::time::{Cluster, Interval, MILLISECOND, SECOND, SLEW};

use super::span::{STEP_NS, along, in_cluster_time};
use super::{BoundParts, Knot, Lead, Promise, Provenance, Span};

/// A span ends with the first sample that makes it this long.
const SPAN_NS: i64 = 480 * MILLISECOND;
/// It ends early at a *bend*, where a slew began or ended: the monotonic clock leaves its straight
/// line by this much.
const BEND_NS: i64 = 1000;
/// A stall of the daemon that widens the bound by this much gets a span of its own, so that the
/// spans around it stay narrow.
const STALL_SLACK_NS: i64 = 100_000;
/// Each early end takes disk space, so a token bucket limits them: one per `BEND_EVERY_NS`, in
/// bursts of up to `BENDS_IN_RESERVE`.
const BEND_EVERY_NS: i64 = 4 * SECOND;
const BENDS_IN_RESERVE: i64 = 64;

/// A read of a host's clocks.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// The CPU's counter, in nanoseconds.
    pub counter_ns: i64,
    /// The system clock.
    pub system_ns: i64,
    /// The *lead*: how far the system clock was ahead of the monotonic clock, at that instant or soon after.
    pub lead_ns: i64,
    /// How far off the counter and the lead may each be.
    pub error_ns: i64,
    /// The leads of the raw clock and the boot clock at that instant, each with how far off it may be.
    pub leads: Option<[(i64, i64); 2]>,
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
    /// How far the system clock strayed from a straight line since the last sample, if that is known.
    pub slack_ns: Option<i64>,
    /// The estimate.
    pub estimate_ns: i64,
    /// The bound.
    pub bound: Interval<Cluster>,
    /// The bound here by what the daemon knew at the last sample, if that has not expired.
    pub carried: Option<Interval<Cluster>>,
    /// For how long this knowledge holds, and the bound by then.
    pub promised: Option<(i64, Interval<Cluster>)>,
    /// What the bound is made of.
    pub parts: Option<BoundParts>,
    /// Whose time it is.
    pub provenance: Arc<Provenance>,
}

impl Sample {
    fn knot(&self) -> Knot {
        Knot {
            cluster_ns: self.estimate_ns,
            system_ns: self.reading.system_ns,
            monotonic_ns: self.reading.monotonic_ns(),
        }
    }

    /// A bound widens ever faster, so it is furthest from a straight line at one of its ends.
    fn promise(&self) -> Option<Promise> {
        let (length_ns, last) = self.promised?;
        let furthest_ns = |bound: Interval<Cluster>, line_ns: i64| {
            (line_ns - bound.earliest.nanos()).max(bound.latest.nanos() - line_ns)
        };
        let width_ns = furthest_ns(self.bound, self.estimate_ns)
            .max(furthest_ns(last, self.estimate_ns + length_ns));
        Some(Promise {
            length_ms: (length_ns / MILLISECOND).try_into().ok()?,
            width_ns: width_ns + 2 * self.reading.error_ns,
        })
    }
}

/// The way from one sample to the next.
#[derive(Debug)]
struct Stretch {
    end: Sample,
    /// The bound at the end, by the knowledge of the start. A bound widens ever faster, so straight
    /// lines from the start's bound to this one hold every bound in between.
    carried: Interval<Cluster>,
    slack_ns: i64,
}

/// Makes spans of samples.
#[derive(Debug)]
pub struct Condenser {
    last: Reading,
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
            last: reading,
            start: None,
            stretches: Vec::new(),
            doubtful: None,
            bends_paid_until_ns: i64::MIN,
            finished: Vec::new(),
        }
    }

    /// Takes the next sample.
    pub fn push(&mut self, mut sample: Sample) {
        let stepped = sample.reading.stepped_since(&self.last);
        match self.doubtful.take() {
            None if stepped => self.doubtful = Some(sample),
            None => self.extend(sample, None, false),
            Some(doubtful) if sample.reading.stepped_since(&doubtful.reading) => {
                self.interrupt();
                self.last = sample.reading;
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
        if self.stretches.is_empty() {
            self.extend_for_promise();
        }
        if let Some(last) = self.stretches.last_mut() {
            last.end.promised = None;
        }
        self.finish();
        self.start = None;
    }

    /// A promise is stored, or revoked, only as part of a span. So if none is open, this opens one
    /// that is a nanosecond long.
    fn extend_for_promise(&mut self) {
        let Some(mut end) = self.start.clone().filter(|it| it.promised.is_some()) else {
            return;
        };
        end.reading.counter_ns += 1;
        end.reading.system_ns += 1;
        end.estimate_ns += 1;
        end.bound = end.bound.widened(2);
        self.stretches.push(Stretch {
            carried: end.bound,
            end,
            slack_ns: 0,
        });
    }

    /// The spans that have ended since the last call.
    pub fn drain(&mut self) -> impl Iterator<Item = Span> {
        self.finished.drain(..)
    }

    fn extend(&mut self, mut sample: Sample, skipped: Option<Sample>, stepped: bool) {
        let reading = sample.reading;
        // At worst, the clock was slewed one way for half of the time, and then back.
        let unwatched_ns = (reading.counter_ns - self.last.counter_ns) / (2 * SLEW);
        let slack_ns = sample.slack_ns.unwrap_or(unwatched_ns);
        self.last = reading;
        let last = self.stretches.last().map(|last| &last.end);
        let joined = last.or(self.start.as_ref()).and_then(|last| {
            let continues = last.provenance.timeline == sample.provenance.timeline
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
            self.extend_for_promise();
            return self.finish();
        };
        sample.estimate_ns = sample.estimate_ns.max(last_estimate_ns);

        let bends = self.ends_early(&reading, slack_ns);
        if stepped || bends {
            self.finish();
        }
        let is_complete = self.start.as_ref().is_some_and(|start| {
            reading.counter_ns - start.reading.counter_ns >= SPAN_NS
                || start.provenance != sample.provenance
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

    /// Whether the span should end early here, and the token bucket allows it.
    fn ends_early(&mut self, reading: &Reading, slack_ns: i64) -> bool {
        let is_bent = |(start, last): (&Sample, &Stretch)| {
            last.end.reading.miss([&start.reading, reading]) > BEND_NS
        };
        let open = self.start.as_ref().zip(self.stretches.last());
        let reserve_ns = reading.counter_ns - BENDS_IN_RESERVE * BEND_EVERY_NS;
        let paid_until_ns = self.bends_paid_until_ns.max(reserve_ns) + BEND_EVERY_NS;
        let pays = (open.is_some_and(is_bent) || slack_ns > STALL_SLACK_NS)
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
            provenance: first.provenance.clone(),
            promise: last.end.promise(),
            leads: leads(&first.reading, &self.stretches),
        });
        self.start = self.stretches.pop().map(|last| last.end);
        self.stretches.clear();
    }
}

/// The leads of the raw clock and the boot clock, over the span that begins at `first`.
fn leads(first: &Reading, stretches: &[Stretch]) -> Option<[Lead; 2]> {
    let lead = |index: usize| {
        let point = |it: &Reading| Some((it.monotonic_ns(), it.leads?[index].0));
        let (start, end) = (point(first)?, point(&stretches.last()?.end.reading)?);
        let (mut jitter_ns, mut from) = (0, first);
        for Stretch {
            end: to, slack_ns, ..
        } in stretches
        {
            // The monotonic clock may bend against the raw one. The boot clock bends with it, but jumps after a sleep.
            let unseen_ns = match index {
                0 => *slack_ns,
                _ => (point(&to.reading)?.1 - point(from)?.1).abs(),
            };
            for reading in [from, &to.reading] {
                let (lead_ns, error_ns) = reading.leads?[index];
                let off_ns = (lead_ns - along(reading.monotonic_ns(), start, end)).abs();
                jitter_ns = jitter_ns.max(off_ns + error_ns + unseen_ns + 1);
            }
            from = &to.reading;
        }
        Some(Lead {
            from_ns: start.1,
            to_ns: end.1,
            jitter_ns,
        })
    };
    Some([lead(0)?, lead(1)?])
}

/// A bound at `next` such that straight lines to it from `last` hold every bound in between,
/// including those of `skipped`.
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
    let same_timeline = skipped.provenance.timeline == last.provenance.timeline;
    (same_timeline && start < middle).then(|| Interval {
        earliest: after.earliest + (low - after.earliest.nanos()).min(0),
        latest: after.latest + (high - after.latest.nanos()).max(0),
    })
}
