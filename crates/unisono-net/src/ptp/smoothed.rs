//! Converts a PTP clock's stamps to the CPU counter, without the jitter of reading it over a bus.
//!
//! A [`SteeredClock`] gives each stamp's time and its slack, the most that the time may be off. A
//! line through the last reads then corrects the time. However far that moves a
//! stamp, its slack grows by as much, so smoothing never narrows a bound.

use std::collections::VecDeque;

use unisono_core::LocalStamp;
use unisono_core::time::{Cpu, Interval, Time};

use crate::steered::SteeredClock;

/// How many reads the line goes through. More smooth better, so the second number is used only if
/// the clock changed its rate within the first.
const WINDOWS: [usize; 2] = [48, 12];

#[derive(Clone, Copy, Debug)]
struct Read {
    during: Interval<Cpu>,
    value: i64,
}

impl Read {
    /// Its value, and how far the counter has gained on the clock, both since `origin`.
    fn since(&self, origin: &Self) -> (f64, f64) {
        let run = self.value - origin.value;
        let gain = self.during.middle() - origin.during.middle() - run;
        (run as f64, gain as f64)
    }
}

#[derive(Clone, Copy, Debug)]
struct Line {
    origin: Read,
    gain: f64,
    slope: f64,
}

impl Line {
    /// The least-squares line, unless the clock bent or stepped among these reads.
    fn through<'a>(reads: impl Iterator<Item = &'a Read> + Clone) -> Option<Self> {
        let narrowest = reads.clone().map(|read| read.during.half_width()).min()?;
        let reads = reads.filter(move |read| read.during.half_width() <= 2 * narrowest);
        let origin = *reads.clone().next()?;
        let points = reads.map(|read| read.since(&origin));
        let sum = |term: &dyn Fn((f64, f64)) -> f64| points.clone().map(term).sum::<f64>();
        let count = sum(&|_| 1.0);
        let (mean_x, mean_y) = (sum(&|(x, _)| x) / count, sum(&|(_, y)| y) / count);
        let slope = sum(&|(x, y)| (x - mean_x) * y) / sum(&|(x, _)| (x - mean_x).powi(2));
        let gain = mean_y - slope * mean_x;

        // Von Neumann's ratio: near 2 where the residuals are jitter, near 0 where they are a shape.
        let residuals = points.map(|(x, y)| y - gain - slope * x);
        let pairs = residuals.clone().zip(residuals.clone().skip(1));
        let roughness: f64 = pairs.map(|(one, next)| (next - one).powi(2)).sum();
        (roughness >= residuals.map(|residual| residual.powi(2)).sum()).then_some(Self {
            origin,
            gain,
            slope,
        })
    }

    /// When the clock read `stamp`, unless that was before the line begins.
    fn time(&self, stamp: i64) -> Option<Time<Cpu>> {
        let run = Some(stamp - self.origin.value).filter(|&run| run >= 0)?;
        let gain = (self.gain + self.slope * run as f64).round() as i64;
        Some(self.origin.during.middle() + run + gain)
    }
}

#[derive(Debug, Default)]
pub struct SmoothedClock {
    steered: SteeredClock,
    reads: VecDeque<Read>,
    line: Option<Line>,
}

impl SmoothedClock {
    /// As [`SteeredClock::observe`].
    pub fn observe(&mut self, during: Interval<Cpu>, value: i64) -> Option<i64> {
        let step = self.steered.observe(during, value);
        if step.is_some() {
            self.reads.clear();
        } else if self.reads.len() == WINDOWS[0] {
            self.reads.pop_front();
        }
        self.reads.push_back(Read { during, value });
        self.line = WINDOWS.iter().find_map(|&window| {
            Line::through(self.reads.range(self.reads.len().checked_sub(window)?..))
        });
        step
    }

    /// As [`SteeredClock::place`].
    pub fn place(&self, stamp: i64) -> Option<LocalStamp> {
        let LocalStamp::Cpu { time, slack } = self.steered.place(stamp)? else {
            return None;
        };
        let smooth = (self.line.and_then(|line| line.time(stamp)))
            .filter(|&smooth| (smooth - time).unsigned_abs() <= slack.into())
            .unwrap_or(time);
        Some(LocalStamp::Cpu {
            time: smooth,
            slack: slack.checked_add((smooth - time).unsigned_abs() as u32)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use unisono_core::time::{MILLISECOND, SECOND};

    use super::*;

    const TAI: i64 = 1_800_000_037 * SECOND;
    const CHANGE: i64 = 500_300_000;
    const WIDTH: i64 = 900;

    #[derive(Debug, Default)]
    struct Outcome {
        placed: usize,
        steps: usize,
        smooth_squares: i64,
        plain_squares: i64,
    }

    /// Reads a clock that drifts and is `steered` 500 times, each anywhere in its bracket, and
    /// checks five stamps of every gap against the truth.
    fn run(seed: u64, steered: impl Fn(i64) -> i64) -> Outcome {
        let clock = |now: i64| TAI + now + now * 40 / 1_000_000 + steered(now);
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut smoothed, mut outcome, mut now) =
            (SmoothedClock::default(), Outcome::default(), 0);
        for _ in 0..500 {
            let last = now;
            now += rng.i64(MILLISECOND..4 * MILLISECOND);
            let earliest = Time::new(now - rng.i64(0..=WIDTH));
            let latest = earliest + WIDTH + if rng.u8(..50) == 0 { 20_000 } else { 0 };
            let step = smoothed.observe(Interval { earliest, latest }, clock(now));
            outcome.steps += usize::from(step.is_some());
            for truth in (0..5).map(|_| rng.i64(last..now)) {
                let judge = |stamp| match stamp {
                    Some(LocalStamp::Cpu { time, slack }) => {
                        let error = time.nanos() - truth;
                        assert!(error.abs() <= slack.into(), "{truth}: {error} ± {slack}");
                        Some(error * error)
                    }
                    _ => None,
                };
                if let Some(square) = judge(smoothed.place(clock(truth))) {
                    outcome.placed += 1;
                    outcome.smooth_squares += square;
                    outcome.plain_squares += judge(smoothed.steered.place(clock(truth))).unwrap();
                }
            }
        }
        outcome
    }

    #[test]
    fn smoothing_takes_out_jitter() {
        let outcome = run(1, |_| 0);
        assert!(outcome.placed > 2400, "{outcome:?}");
        assert!(
            outcome.smooth_squares < outcome.plain_squares,
            "{outcome:?}"
        );
    }

    #[test]
    fn the_slack_holds_through_steps_and_slews() {
        for (seed, sign) in (0..8).zip([1, -1].into_iter().cycle()) {
            for size in [300, 1_500, 4_000, 9 * MILLISECOND, 1_040 * SECOND] {
                let outcome = run(seed, |now| sign * size * i64::from(now > CHANGE));
                assert!(outcome.placed > 2200, "{size} ns: {outcome:?}");
                assert_eq!(outcome.steps, usize::from(size > SECOND));
            }
            for ppm in [1, 30, 500, 62_500] {
                let outcome = run(seed, |now| sign * ppm * (now - CHANGE).max(0) / 1_000_000);
                assert!(outcome.placed > 2200, "{ppm} ppm: {outcome:?}");
            }
        }
    }

    #[test]
    fn a_crawling_clock_places_nothing() {
        assert_eq!(run(1, |now| -now / 2).placed, 0);
    }
}
