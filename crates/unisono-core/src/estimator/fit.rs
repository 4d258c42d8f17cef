//! The estimator: it collects constraints, and fits a bound and an estimate to them.

use super::blend::Blend;
use super::bound::Rates;
use super::drift::Drift;
use super::history::History;
use super::hull::{Corridor, Point};
use crate::base::map::{ClockMap, FAR_WIDER};
use crate::base::settings::{SLICES_PER_EPOCH, Settings, Wander};
use crate::base::time::{Clock, FineTime, Interval, Time, nanos};

/// Readings must be smaller than this (73 years), so that no difference of offsets overflows.
pub const READING_LIMIT: i64 = 1 << 61;
/// A hull keeps the points that look best, whatever their slack. So one with this much more slack than
/// the settings give, as from a host that stalled, is moved by its slack instead.
const UNUSUAL_SLACK: i64 = 10_000;

/// Which way a constraint limits the other clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Something left here and then arrived there: the other clock read no more than this.
    Upper,
    /// Something left there and then arrived here: the other clock read no less than this.
    Lower,
}

/// One limit on clock `T` from clock `F`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Constraint<F, T> {
    /// Which way it limits `T`.
    pub side: Side,
    /// The stamp on this clock.
    pub here: Time<F>,
    /// The stamp on the other clock.
    pub there: Time<T>,
    /// How far the two stamps together may be wrong, in nanoseconds.
    pub slack: u32,
}

/// The outcome of [`Estimator::fit`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fit<F, T> {
    /// Too little has been seen to say anything.
    Empty,
    /// A sound map from less than the warm-up time, with a rough estimate.
    Warming(ClockMap<F, T>),
    /// A map to serve.
    Ready(ClockMap<F, T>),
    /// No clocks within the assumptions could have given these constraints. All are forgotten.
    Crossed {
        /// How far new constraints lay outside the previous map.
        by_ns: i64,
    },
}

impl<F, T> Fit<F, T> {
    /// Its map, if it has one.
    pub fn map(&self) -> Option<&ClockMap<F, T>> {
        match self {
            Self::Warming(map) | Self::Ready(map) => Some(map),
            _ => None,
        }
    }

    /// How far constraints crossed, if they did.
    pub fn crossed_by(&self) -> Option<i64> {
        match *self {
            Self::Crossed { by_ns } => Some(by_ns),
            _ => None,
        }
    }
}

/// How the points lay around the line at the last fit, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Residuals {
    /// Half the shortest recent round trip.
    pub margin: f64,
    /// The distance from the previous line to the closest new point above it, and below it.
    pub fresh_room: Option<(f64, f64)>,
    /// How far the line usually is from the middle between those two points.
    pub usual_miss: f64,
    /// How far wander alone could make it miss.
    pub wander_ns: f64,
}

/// Estimates and bounds clock `T` in terms of clock `F`.
#[derive(Debug)]
pub struct Estimator<F, T> {
    wander: Wander,
    slice: i64,
    warm_up: i64,
    longest_window: i64,
    usual_slack: i64,
    history: History,
    drift: Drift,
    windows: Vec<Corridor>,
    unseen: Corridor,
    blend: Blend,
    /// The first and last local time seen, for each side.
    seen: [Option<Interval<F>>; 2],
    previous: Option<ClockMap<F, T>>,
    residuals: Option<Residuals>,
}

impl<F: Clock, T: Clock> Estimator<F, T> {
    /// An estimator that has seen nothing.
    pub fn new(settings: &Settings) -> Self {
        let slice = settings.estimator.slice();
        let windows = (nanos(settings.estimator.longest_window) / slice).ilog2() + 1;
        let (longest_window, probes) = (slice << (windows - 1), &settings.probes);
        let slack =
            (probes.hardware_slack_ns.max(probes.kernel_slack_ns)).max(probes.user_slack_ns);
        Self {
            wander: settings.clock.wander_between_two(),
            slice,
            warm_up: nanos(settings.estimator.warm_up),
            longest_window,
            usual_slack: 3 * i64::from(slack) + UNUSUAL_SLACK,
            history: History::new(slice),
            drift: Drift::new(settings, longest_window),
            windows: vec![Corridor::default(); windows as usize],
            unseen: Corridor::default(),
            blend: Blend::new(slice, windows as usize),
            seen: [None; 2],
            previous: None,
            residuals: None,
        }
    }

    /// Takes one constraint, in any order. Readings past [`READING_LIMIT`] are ignored.
    pub fn add(&mut self, constraint: Constraint<F, T>) {
        let is_rough = self.is_rough(&constraint);
        let (side, here, slack) = (constraint.side, constraint.here, constraint.slack);
        let (x, other) = (here.nanos(), constraint.there.nanos());
        if x.unsigned_abs().max(other.unsigned_abs()) >= READING_LIMIT as u64 {
            return;
        }
        // Part of the slack is in this clock's nanoseconds, which may be the longer ones.
        let slack = i64::from(slack) + i64::from(slack.div_ceil(32));
        let moved = if is_rough { slack } else { 0 };
        for corridor in [self.history.corridor_at(x), &mut self.unseen] {
            let (hull, y) = match side {
                Side::Upper => (&mut corridor.upper, other - x),
                Side::Lower => (&mut corridor.lower, x - other),
            };
            hull.insert(Point {
                x,
                y: y + moved,
                slack: slack - moved,
            });
        }
        let seen = self.seen[side as usize].get_or_insert(Interval {
            earliest: here,
            latest: here,
        });
        (seen.earliest, seen.latest) = (seen.earliest.min(here), seen.latest.max(here));
    }

    /// The last time by which both sides had been seen.
    pub fn confirmed(&self) -> Option<Time<F>> {
        Some(self.seen[0]?.latest.min(self.seen[1]?.latest))
    }

    /// Half the shortest recent round trip, in nanoseconds, as of the last fit.
    pub fn margin(&self) -> Option<f64> {
        self.residuals.map(|residuals| residuals.margin)
    }

    /// How the points lay at the last fit.
    pub fn residuals(&self) -> Option<&Residuals> {
        self.residuals.as_ref()
    }

    /// Whether a constraint has so much slack that it says little of the path.
    pub fn is_rough(&self, constraint: &Constraint<F, T>) -> bool {
        i64::from(constraint.slack) > self.usual_slack
    }

    /// Whether the two clocks' rates have been proved to differ by more than `clock.max_drift_ppm` allows.
    pub fn exceeds_drift_limit(&self) -> bool {
        self.drift.exceeds_limit()
    }

    /// Fits everything seen so far. Call it about once a slice.
    pub fn fit(&mut self) -> Fit<F, T> {
        let fit = self.solve().unwrap_or(Fit::Empty);
        self.unseen.clear();
        match fit {
            Fit::Warming(map) | Fit::Ready(map) => self.previous = Some(map),
            Fit::Crossed { .. } => self.forget(),
            Fit::Empty => {}
        }
        fit
    }

    fn solve(&mut self) -> Option<Fit<F, T>> {
        let at = self.seen.iter().flatten().map(|seen| seen.latest).max()?;
        self.history.tidy(at.nanos(), self.longest_window);
        self.history.gather(at.nanos(), &mut self.windows);

        let by_ns = self.excess_over_previous();
        if by_ns > 0 {
            return Some(Fit::Crossed { by_ns });
        }
        let watched = self.confirmed()? - self.seen[0]?.earliest.max(self.seen[1]?.earliest);
        let carried = self.previous.and_then(|map| map.moved_to(at));
        let (rates, [lowest, highest]) = self.limits(at, carried, watched)?;
        if lowest > highest || !rates.are_feasible(self.wander) {
            return Some(Fit::Crossed { by_ns });
        }

        let fresh_room = self.blend.line().and_then(|line| self.unseen.room(&line));
        let usual_miss = self.blend.usual_miss();
        self.blend.score(&self.unseen);
        let line = self.blend.fit(&self.windows, at.nanos(), lowest)?;
        let room = self.windows[3..]
            .iter()
            .find_map(|window| window.room(&line));
        let wander_ns = self.wander.step.gain(2 * self.slice) as f64;
        self.residuals = room.map(|(above, below)| Residuals {
            margin: (above + below) / 2.0,
            fresh_room,
            usual_miss,
            wander_ns,
        });

        let nominal = at.rename::<T>();
        let mut map = ClockMap {
            at,
            bound: Interval {
                earliest: nominal + lowest,
                latest: nominal + highest,
            },
            slowest: rates.slowest,
            fastest: rates.fastest,
            ramp: self.wander.ramp,
            estimate: FineTime::from(nominal + lowest).plus(line.rest),
            rate: line.slope,
        };
        // Behind a standing queue the line may be off by half the wait, so the last one goes on.
        let widest = (FAR_WIDER * map.bound.half_width()) as f64;
        if let Some(old) = carried.filter(|_| self.margin() > Some(widest)) {
            (map.estimate, map.rate) = (old.estimate, old.rate);
        }
        let map = map.with_plausible_estimate().checked()?;
        Some(match watched >= self.warm_up {
            true => Fit::Ready(map),
            false => Fit::Warming(map),
        })
    }

    /// The limits of the rate and the offset at `at`. The last fit stays true, so they are never
    /// wider than it is when `carried` there, whatever the windows have forgotten.
    fn limits(
        &mut self,
        at: Time<F>,
        carried: Option<ClockMap<F, T>>,
        watched: i64,
    ) -> Option<(Rates, [i64; 2])> {
        let (x, nominal) = (at.nanos(), at.rename::<T>());
        let mut rates = Rates::solve(&self.windows, x, self.wander)?;
        if let Some(ClockMap {
            slowest, fastest, ..
        }) = carried
        {
            rates = rates.and(Rates { slowest, fastest });
        }
        // Even a short link knows little of the rate at first.
        if watched >= self.warm_up.max(SLICES_PER_EPOCH * self.slice) {
            rates = self.drift.limit(rates);
        }
        let [mut lowest, mut highest] = rates.offsets(&self.windows, x, self.wander)?;
        if let Some(old) = carried {
            lowest = lowest.max(old.bound.earliest - nominal);
            highest = highest.min(old.bound.latest - nominal);
        }
        let offsets = [lowest, highest];
        Some((self.drift.remember(x, offsets, rates), offsets))
    }

    /// How far the new constraints contradict what the last fit promised.
    fn excess_over_previous(&self) -> i64 {
        let Some(map) = &self.previous else { return 0 };
        let promised = |point: &Point| map.bound_at(Time::new(point.x));
        let above = self.unseen.upper.points().iter().filter_map(|point| {
            Some(promised(point)?.earliest - (Time::new(point.x + point.y) + point.slack))
        });
        let below = self.unseen.lower.points().iter().filter_map(|point| {
            Some(Time::new(point.x - point.y) - point.slack - promised(point)?.latest)
        });
        above.chain(below).fold(0, i64::max)
    }

    fn forget(&mut self) {
        self.history.clear();
        self.drift.forget();
        self.blend = Blend::new(self.slice, self.windows.len());
        self.seen = [None; 2];
        self.previous = None;
    }
}
