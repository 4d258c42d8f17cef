//! What is known about one clock in terms of another: a sound bound and a best estimate.

use super::time::{Clock, FineTime, Interval, Rate, Time};

/// The largest rate difference that a map can express, and the most that its ramp may add.
/// With both at 1/64, the cross terms of composing or inverting stay under an eighth.
pub const RATE_LIMIT: Rate = Rate(Rate::ONE.0 / 64);

/// An estimate from evidence that is this many times as wide as what was known is not worth having.
pub(crate) const FAR_WIDER: i64 = 4;

/// A map from clock `F` to clock `T`.
///
/// When `F` reads `at`, `T` lies in `bound`. At any time `t`, earlier or later, the rate of `T`
/// against `F` lies between `slowest` and `fastest`, loosened by `ramp × |t - at|`.
/// The estimate is a separate straight line, and never enters the bound.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClockMap<F, T> {
    /// The instant that the other fields describe.
    pub at: Time<F>,
    /// Where `T` certainly is.
    pub bound: Interval<T>,
    /// The lower limit of the rate.
    pub slowest: Rate,
    /// The upper limit of the rate.
    pub fastest: Rate,
    /// How fast the limits of the rate spread, per second.
    pub ramp: Rate,
    /// Where `T` probably is.
    pub estimate: FineTime<T>,
    /// The probable rate, as a ratio less one.
    pub rate: f64,
}

impl<F: Clock, T: Clock> ClockMap<F, T> {
    /// The map itself, if it is well formed and its rates are within [`RATE_LIMIT`].
    pub fn checked(self) -> Option<Self> {
        let sound = self.bound.earliest <= self.bound.latest
            && (-RATE_LIMIT..=self.fastest).contains(&self.slowest)
            && self.fastest <= RATE_LIMIT
            && (Rate(0)..=RATE_LIMIT).contains(&self.ramp)
            && self.rate.abs() <= RATE_LIMIT.ratio()
            && (0.0..=1.0).contains(&self.estimate.fraction);
        sound.then_some(self)
    }

    /// Where `T` certainly is when `F` reads `time`, unless that is too far off to say.
    pub fn bound_at(&self, time: Time<F>) -> Option<Interval<T>> {
        let span = time - self.at;
        if self.ramp.after(span) > RATE_LIMIT {
            return None;
        }
        let (low, high) = if span >= 0 {
            (self.slowest, self.fastest)
        } else {
            (self.fastest, self.slowest)
        };
        let straight = Interval {
            earliest: self.bound.earliest + span - (-low).gain(span),
            latest: self.bound.latest + span + high.gain(span),
        };
        Some(straight.widened(self.ramp.ramp_gain(span)))
    }

    /// Where `T` probably is when `F` reads `time`.
    pub fn estimate_at(&self, time: impl Into<FineTime<F>>) -> FineTime<T> {
        let time = time.into();
        let span = time.whole - self.at;
        let nominal = FineTime {
            whole: self.estimate.whole + span,
            ..self.estimate
        };
        nominal.plus(time.fraction + span as f64 * self.rate)
    }

    /// The same knowledge, stated for the instant `at`.
    pub fn moved_to(&self, at: Time<F>) -> Option<Self> {
        let spread = self.ramp.after(at - self.at);
        Self {
            at,
            bound: self.bound_at(at)?,
            slowest: self.slowest - spread,
            fastest: self.fastest + spread,
            estimate: self.estimate_at(at),
            ..*self
        }
        .checked()
    }

    /// The map through `T` to a third clock.
    pub fn then<U: Clock>(&self, next: &ClockMap<T, U>) -> Option<ClockMap<F, U>> {
        let Interval { earliest, latest } = self.bound;
        let spread = next
            .ramp
            .after(earliest - next.at)
            .max(next.ramp.after(latest - next.at));
        let (slowest, fastest) = (next.slowest - spread, next.fastest + spread);
        // Each ramp is scaled by the other map's rate, which spreads too. The terms must shrink with
        // the rates: a fixed share would compound from one root to the next.
        let (ramps, least) = (self.ramp + next.ramp, self.ramp.min(next.ramp));
        let steepest = (self.fastest.max(-self.slowest)).max(fastest.max(-slowest));
        let cross_terms = Rate(steepest.gain(ramps.0.saturating_mul(3))) + an_eighth(least);
        ClockMap {
            at: self.at,
            bound: Interval {
                earliest: next.bound_at(earliest)?.earliest,
                latest: next.bound_at(latest)?.latest,
            },
            slowest: self.slowest + slowest - Rate((-self.slowest).gain(slowest.0)),
            fastest: self.fastest + fastest + Rate(self.fastest.gain(fastest.0)),
            ramp: ramps + cross_terms,
            estimate: next.estimate_at(self.estimate),
            rate: self.rate + next.rate + self.rate * next.rate,
        }
        .checked()
    }

    /// The map from `T` back to `F`.
    pub fn inverse(&self) -> Option<ClockMap<T, F>> {
        let at = self.bound.middle();
        // No rate is below 31/32, which limits how long `T` takes to cross its own bound.
        let half_width = self.bound.half_width();
        let reach = half_width.saturating_add(half_width / 31 + 1);
        let spread = self.ramp.after(reach);
        if spread > RATE_LIMIT {
            return None;
        }
        let (slowest, fastest) = (self.slowest - spread, self.fastest + spread);
        let ahead = -self.estimate.since(at) / (1.0 + self.rate);
        ClockMap {
            at,
            bound: Interval {
                earliest: self.at,
                latest: self.at,
            }
            .widened(reach),
            slowest: -Rate::from_ratio(fastest.0, (Rate::ONE + fastest).0),
            fastest: Rate::from_ratio(-slowest.0, (Rate::ONE + slowest).0),
            ramp: self.ramp + an_eighth(self.ramp),
            estimate: FineTime::from(self.at).plus(ahead),
            rate: -self.rate / (1.0 + self.rate),
        }
        .checked()
    }

    /// A map that is right if either this one or `other` is. It keeps this one's estimate.
    pub fn or(&self, other: &Self) -> Option<Self> {
        let this = self.moved_to(other.at)?;
        Some(Self {
            bound: Interval {
                earliest: this.bound.earliest.min(other.bound.earliest),
                latest: this.bound.latest.max(other.bound.latest),
            },
            slowest: this.slowest.min(other.slowest),
            fastest: this.fastest.max(other.fastest),
            ramp: this.ramp.max(other.ramp),
            ..this
        })
    }

    /// What this map and an `earlier` one prove together, unless they contradict each other.
    /// It keeps this one's estimate, unless this one is far wider than the result.
    pub fn and(&self, earlier: &Self) -> Option<Self> {
        let at = self.at.max(earlier.at);
        let (new, old) = (self.moved_to(at)?, earlier.moved_to(at)?);
        let bound = Interval {
            earliest: new.bound.earliest.max(old.bound.earliest),
            latest: new.bound.latest.min(old.bound.latest),
        };
        let low = if old.slowest > new.slowest { old } else { new };
        let high = if old.fastest < new.fastest { old } else { new };
        let is_vague = new.bound.half_width() / FAR_WIDER > bound.half_width();
        let both = Self {
            bound,
            slowest: low.slowest,
            fastest: high.fastest,
            ramp: low.ramp.max(high.ramp),
            ..if is_vague { old } else { new }
        };
        Some(both.checked()?.with_plausible_estimate())
    }

    /// With the estimate moved into the bound, and its rate between the limits.
    pub(crate) fn with_plausible_estimate(mut self) -> Self {
        if self.estimate.whole < self.bound.earliest {
            self.estimate = self.bound.earliest.into();
        } else if self.estimate.whole >= self.bound.latest {
            self.estimate = self.bound.latest.into();
        }
        self.rate = self.rate.clamp(self.slowest.ratio(), self.fastest.ratio());
        self
    }

    /// Wider by `nanos` on each side.
    pub fn widened(&self, nanos: i64) -> Self {
        Self {
            bound: self.bound.widened(nanos),
            ..*self
        }
    }

    /// The same map under other names for the same two clocks.
    pub(crate) fn rename<G: Clock, U: Clock>(&self) -> ClockMap<G, U> {
        ClockMap {
            at: self.at.rename(),
            bound: Interval {
                earliest: self.bound.earliest.rename(),
                latest: self.bound.latest.rename(),
            },
            slowest: self.slowest,
            fastest: self.fastest,
            ramp: self.ramp,
            estimate: FineTime {
                whole: self.estimate.whole.rename(),
                fraction: self.estimate.fraction,
            },
            rate: self.rate,
        }
    }
}

fn an_eighth(ramp: Rate) -> Rate {
    Rate(Rate(Rate::ONE.0 / 8).gain(ramp.0))
}
