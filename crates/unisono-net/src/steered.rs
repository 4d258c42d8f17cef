//! Converts stamps from a clock that other programs slew and step to the CPU counter.
//!
//! The clock is read often, and a stamp is *placed* on the counter by interpolating between the two
//! reads around it. Its *slack* is the most that the result may be off. A read's *miss* is its
//! distance from what the earlier reads predicted. If the clock changes its rate or steps between
//! two reads, the interpolation is off by no more than the later one's miss, so the slack includes it.

use std::collections::VecDeque;

use unisono_core::LocalStamp;
use unisono_core::time::{Cpu, Interval, MILLISECOND, SLEW, Time};

/// The clock must be read at least this often. Stamps near a longer gap can be placed only roughly.
pub const LONGEST_GAP: i64 = 50 * MILLISECOND;
/// A read closer than this to the one before replaces it, so that a burst of reads cannot use up
/// the capacity.
const SPACING: i64 = MILLISECOND;
/// Enough reads for stamps that come two seconds late.
const CAPACITY: usize = 2048;
/// A larger miss is reported as a step, after which no earlier stamp can be placed. A smaller step
/// can make a stamp seem to lie between two other reads, so the misses this near count in its slack.
const STEP: i64 = 10 * MILLISECOND;
/// Stamps near a miss larger than this, beyond the reads' own width, would spoil the estimate.
const TOLERATED_MISS: i64 = 200;
/// Across a stall, one more nanosecond in this many is tolerated.
const TOLERATED_DRIFT: i64 = 500_000;

/// One read of the clock.
#[derive(Clone, Copy, Debug)]
struct Knot {
    at: Time<Cpu>,
    value: i64,
    half_width: i64,
    /// How far the line from the previous knot may be off, or `None` if its stamps are of no use.
    slack: Option<i64>,
    /// The same without what a slew may have added, however long the gap.
    rough_slack: Option<i64>,
    /// Whether the previous knot is at most [`LONGEST_GAP`] earlier.
    is_watched: bool,
    /// How far that line may be off in any case.
    worst_slack: i64,
}

impl Knot {
    fn new(during: Interval<Cpu>, value: i64) -> Self {
        Self {
            at: during.middle(),
            value,
            half_width: during.half_width(),
            slack: None,
            rough_slack: None,
            is_watched: true,
            worst_slack: 0,
        }
    }

    /// The value at `at`, on the line through this knot and `other`.
    fn line_to(&self, other: &Self, at: Time<Cpu>) -> i64 {
        let gained =
            (other.value - self.value - (other.at - self.at)) as f64 / (other.at - self.at) as f64;
        self.value + (at - self.at) + (gained * (at - self.at) as f64).round() as i64
    }
}

/// The recent reads of a steered clock.
#[derive(Debug)]
pub struct SteeredClock {
    knots: VecDeque<Knot>,
}

impl Default for SteeredClock {
    fn default() -> Self {
        Self {
            knots: VecDeque::with_capacity(CAPACITY),
        }
    }
}

impl SteeredClock {
    /// Notes that the clock read `value` at some instant of `during`. Returns the size of a step,
    /// if there was one: stamps of packets sent or received before now must then be discarded.
    pub fn observe(&mut self, during: Interval<Cpu>, value: i64) -> Option<i64> {
        let mut knot = Knot::new(during, value);
        let count = self.knots.len();
        let crowded = count >= 2 && self.knots[count - 1].at - self.knots[count - 2].at < SPACING;
        if crowded && self.knots[count - 1].slack.is_some()
            || self.knots.back().is_some_and(|last| last.at >= knot.at)
        {
            self.knots.pop_back();
        } else if count == CAPACITY {
            self.knots.pop_front();
        }

        let mut step = None;
        if let Some(last) = self.knots.back() {
            let gap = knot.at - last.at;
            // A baseline as long as the gap keeps the reads' own errors from being magnified.
            let baseline = self
                .knots
                .iter()
                .rev()
                .find(|earlier| last.at - earlier.at >= gap.max(1));
            let miss =
                value - baseline.map_or(last.value + gap, |earlier| last.line_to(earlier, knot.at));
            knot.is_watched = gap <= LONGEST_GAP;
            // The clock may have been slewed one way for half of the gap, and then back.
            knot.worst_slack = gap / (2 * SLEW) + miss.abs() + last.half_width + knot.half_width;
            if let Some(earlier) = baseline {
                let width = last.half_width.max(knot.half_width).max(earlier.half_width);
                let (slack, tolerated) = (miss.abs() + 3 * width, TOLERATED_MISS + 4 * width);
                knot.slack = (knot.is_watched && miss.abs() <= tolerated).then_some(slack);
                knot.rough_slack =
                    (miss.abs() <= tolerated + gap / TOLERATED_DRIFT).then_some(slack);
                // A line across a stall says nothing of the rate at its end.
                if knot.is_watched && self.knots_after(earlier.at).all(|knot| knot.is_watched) {
                    knot.worst_slack = 2 * slack;
                }
            }
            step = (miss.abs() > STEP).then_some(miss);
        }
        if step.is_some() {
            self.knots.clear();
        }
        self.knots.push_back(knot);
        step
    }

    /// When the clock read `stamp`, if that can be told. The clock must have been read since.
    pub fn place(&self, stamp: i64) -> Option<LocalStamp> {
        let (time, ..) = self.interpolate(stamp)?;
        self.with_slack(time, 0, |knot| knot.slack)
    }

    /// The same near a stall, for a clock that is never slewed by more than one part in [`SLEW`].
    /// The slack grows with the stamp's distance from the nearest read.
    pub fn place_roughly(&self, stamp: i64) -> Option<LocalStamp> {
        let (time, distance, gained) = self.interpolate(stamp)?;
        let slewed = distance / (SLEW - 1) + (distance as f64 * gained.abs()) as i64 + 2;
        self.with_slack(time, slewed, |knot| knot.rough_slack)
    }

    /// Also gives the distance from the nearer read, and the rate of the line less one.
    fn interpolate(&self, stamp: i64) -> Option<(Time<Cpu>, i64, f64)> {
        let after = self.knots.iter().rposition(|knot| knot.value <= stamp)? + 1;
        let (left, right) = (self.knots[after - 1], *self.knots.get(after)?);
        let gained = (right.at - left.at - (right.value - left.value)) as f64
            / (right.value - left.value) as f64;
        let since = stamp - left.value;
        let time = left.at + since + (gained * since as f64).round() as i64;
        // A PTP clock can be slowed by more than the slack allows for.
        (gained <= 1.0 / 8.0).then_some((time, since.min(right.value - stamp), gained))
    }

    fn with_slack(
        &self,
        time: Time<Cpu>,
        extra: i64,
        slack_of: fn(&Knot) -> Option<i64>,
    ) -> Option<LocalStamp> {
        let mut slack = 0;
        for knot in self.knots_after(time - 2 * STEP - 1) {
            slack = slack.max(slack_of(knot)?);
        }
        // The slack is in the clock's nanoseconds, which a slew can make an eighth longer.
        Some(LocalStamp::Cpu {
            time,
            slack: u32::try_from(slack + slack / 8 + 1 + extra).ok()?,
        })
    }

    /// How far the clock may have been from the straight line between its read at `since` and its
    /// last read, if it was read often and kept its rate all the while.
    pub fn straightness(&self, since: Interval<Cpu>, value: i64) -> Option<i64> {
        self.distance(Knot::new(since, value), |knot| Some(2 * knot.slack?))
    }

    /// The same across stalls and slews. Only a step leaves it unknown.
    pub fn worst_straightness(&self, since: Interval<Cpu>, value: i64) -> Option<i64> {
        self.distance(Knot::new(since, value), |knot| Some(knot.worst_slack))
    }

    fn distance(&self, first: Knot, slack_of: fn(&Knot) -> Option<i64>) -> Option<i64> {
        let last = self.knots.back().filter(|last| last.at > first.at)?;
        self.knots.front().filter(|oldest| oldest.at <= first.at)?;
        let mut recent = self.knots_after(first.at);
        let (off, slack) = recent.try_fold((0, 0), |(off, slack): (i64, i64), knot| {
            Some((
                off.max((knot.value - first.line_to(last, knot.at)).abs()),
                slack.max(slack_of(knot)?),
            ))
        })?;
        Some(off + slack + first.half_width)
    }

    fn knots_after(&self, at: Time<Cpu>) -> impl Iterator<Item = &Knot> {
        self.knots.iter().rev().take_while(move |knot| knot.at > at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i64 = 1_800_000_000_000_000_000;
    const READ_EVERY: i64 = 4 * MILLISECOND;

    /// Reads `clock` for 400 ms and places ten stamps a gap, each 8 ms late.
    /// Returns how many were placed and how many steps were reported.
    fn run(clock: impl Fn(i64) -> i64) -> (usize, usize) {
        let mut steered = SteeredClock::default();
        let (mut placed, mut steps, mut valid_from) = (0, 0, 0);
        for now in (1..=100).map(|read| read * READ_EVERY) {
            let during = Interval {
                earliest: Time::new(now - 10),
                latest: Time::new(now + 30),
            };
            if steered.observe(during, clock(now)).is_some() {
                (steps, valid_from) = (steps + 1, now);
            }
            for truth in (0..10).map(|tenth| now - 3 * READ_EVERY + tenth * READ_EVERY / 10) {
                if let Some(LocalStamp::Cpu { time, slack }) =
                    steered.place(clock(truth)).filter(|_| truth > valid_from)
                {
                    assert!(
                        (time.nanos() - truth).abs() <= slack.into(),
                        "{truth}: {time:?} ± {slack}"
                    );
                    placed += 1;
                }
            }
        }
        (placed, steps)
    }

    #[test]
    fn a_slew_that_begins_between_reads_stays_inside_the_slack() {
        for ppm in [20, -50, 500, -500, 83_333, -83_333] {
            let (placed, steps) =
                run(|now| START + now + (now - 201_300_000).max(0) * ppm / 1_000_000);
            assert!(
                placed > 780 && steps == 0,
                "{ppm} ppm: {placed} placed, {steps} steps"
            );
        }
    }

    #[test]
    fn no_stamp_is_misplaced_by_a_step_of_any_size() {
        for size in [
            100,
            5_000,
            3_000_000,
            9_000_000,
            11_000_000,
            3_600_000_000_000,
        ] {
            for step in [size, -size] {
                let (placed, steps) =
                    run(|now| START + now + if now > 201_300_000 { step } else { 0 });
                assert!(placed > 780, "{step} ns: {placed} placed");
                assert_eq!(steps, usize::from(size > STEP), "{step} ns");
            }
        }
    }

    #[test]
    fn a_stamp_from_a_stall_is_placed_within_its_slack_whatever_the_slew() {
        let (middle, reach) = (450 * MILLISECOND, 50 * MILLISECOND);
        for ppm in [0, 500, 125_000, -125_000] {
            let clock =
                |now: i64| START + now + (reach - (now - middle).abs()).max(0) * ppm / 1_000_000;
            let mut steered = SteeredClock::default();
            let reads = (1..=130).map(|read| read * READ_EVERY);
            for now in reads.filter(|now| (now - middle).abs() >= reach) {
                let (earliest, latest) = (Time::new(now), Time::new(now + 40));
                steered.observe(Interval { earliest, latest }, clock(now));
            }
            for distance in [1000, 50_000, MILLISECOND, reach] {
                for truth in [middle - reach + distance, middle + reach - distance] {
                    assert_eq!(steered.place(clock(truth)), None);
                    let Some(LocalStamp::Cpu { time, slack }) = steered.place_roughly(clock(truth))
                    else {
                        panic!("{ppm} ppm: {truth} was not placed");
                    };
                    let allowed = (time.nanos() - truth).abs()..distance / 6 + 100;
                    assert!(
                        allowed.contains(&slack.into()),
                        "{ppm} ppm, {truth}: {time:?} ± {slack}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_slew_there_and_back_is_within_the_worst_straightness() {
        let during = |now| Interval {
            earliest: Time::new(now),
            latest: Time::new(now + 40),
        };
        for (ppm, is_stalled) in [(500, false), (500, true), (100_000, true), (0, false)] {
            let (middle, reach) = (202 * MILLISECOND, 40 * MILLISECOND);
            let ahead = |now: i64| (reach - (now - middle).abs()).max(0) * ppm / 1_000_000;
            let mut steered = SteeredClock::default();
            for now in (1..=70).map(|read| read * READ_EVERY) {
                if !is_stalled || (now - middle).abs() > reach {
                    steered.observe(during(now), START + now + ahead(now));
                }
            }
            let since = 30 * READ_EVERY;
            let worst = steered.worst_straightness(during(since), START + since);
            let most = if is_stalled { 6 * MILLISECOND } else { 30_000 };
            assert!(
                (ahead(middle)..most).contains(&worst.unwrap()),
                "{ppm} ppm: {worst:?}"
            );
        }
    }
}
