//! How a new root continues a timeline without a step and without breaking an old promise.
//!
//! The successor knows the old clock only to within its bound. Cluster time is defined to move from
//! the old clock to the successor's own line, as `(1 - λ) old + λ own`, with λ rising from 0 to 1.
//! That is done slowly enough to stay inside the allowance that every old promise makes from the
//! end of its lease on. docs/internals/election.md has the argument.

use crate::base::map::ClockMap;
use crate::base::promise::Promise;
use crate::base::settings::Allowance;
use crate::base::time::{Cluster, Interval, Local, Rate, SECOND, Time};
use crate::membership::roster::Roster;

#[derive(Debug)]
pub(super) struct Handover {
    /// The old clock, with all earlier handovers stopped where they were.
    old: ClockMap<Local, Cluster>,
    /// How far the old clock may be from the successor's line: in nanoseconds at the start, in
    /// nanoseconds more each second, and in the ramp of that.
    distance: [f64; 3],
    allowance: Allowance,
    /// The seconds for which a promise lives, and then one that a later root made from it.
    horizon: f64,
    /// λ, as far as it has been promised.
    progress: f64,
    /// After this every old promise has expired, and nothing holds λ back.
    free_from: Time<Local>,
}

impl Handover {
    /// Begins at `now`, which must be after every earlier root's lease. Also returns the start of
    /// the successor's own line: the inherited estimate. `direct` says that no root came between,
    /// and `allowance` is what this one may use.
    pub fn begin(
        inherited: &Promise<Local>,
        (direct, allowance): (bool, Allowance),
        now: Time<Local>,
        roster: &Roster,
    ) -> Option<(Self, Time<Cluster>, Rate)> {
        let map = inherited.map.moved_to(now)?;
        // Roots that this host never heard of may have bent the rate since the lease ended.
        let unheard = (now - inherited.lease_end).max(0) / 2 + 1;
        let (bound, bent) = if direct {
            (map.bound, Rate(0))
        } else {
            (
                inherited.bound_at(now)?,
                inherited.allowance.ramp.after(unheard),
            )
        };
        let old = ClockMap {
            bound,
            slowest: map.slowest - bent,
            fastest: map.fastest + bent,
            ..map
        };
        let value = old
            .estimate
            .rounded()
            .clamp(old.bound.earliest, old.bound.latest);
        let rate = Rate::from_ppm(old.rate * 1e6).clamp(old.slowest, old.fastest);

        let (rules, settings) = (roster.rules(), roster.settings());
        let distance = (old.bound.latest - value).max(value - old.bound.earliest) + 1;
        let drift = (old.fastest - rate).max(rate - old.slowest);
        let ramp = old.ramp + settings.clock.steering_ramp();
        let handover = Self {
            old: old.checked()?,
            distance: [distance as f64, per_second(drift), per_second(ramp)],
            allowance,
            horizon: 2.0 * rules.max_age as f64 / SECOND as f64,
            progress: 0.0,
            free_from: now + rules.longest_life(settings),
        };
        Some((handover, value, rate))
    }

    /// The highest λ that keeps cluster time inside the allowance, even if λ stays there from `elapsed`
    /// seconds on. The limit is a straight line over a convex curve, so it is least at one end.
    fn highest_progress(&self, elapsed: f64) -> f64 {
        let ([e, u, r], Allowance { rate, ramp }) = (self.distance, self.allowance);
        let limit = |t: f64| {
            (per_second(rate) + per_second(ramp) * t / 2.0) / (e + u * t + r * t * t / 2.0)
        };
        // An eighth less, since other hosts time these seconds on their own clocks.
        elapsed * limit(elapsed).min(limit(self.horizon)) * 7.0 / 8.0
    }

    /// The successor's own map, widened by what is left of the old clock. `None` once nothing is.
    /// It holds however much further λ rises.
    pub fn widen(&mut self, own: &ClockMap<Local, Cluster>) -> Option<ClockMap<Local, Cluster>> {
        let elapsed = (own.at - self.old.at).max(0) as f64 / SECOND as f64;
        self.progress = self.progress.max(self.highest_progress(elapsed));
        if self.progress >= 1.0 || own.at >= self.free_from {
            return None;
        }
        let share = Rate::from_ppm((1.0 - self.progress) * 1e6);
        let part = |whole: i64| share.gain(whole.max(0));
        let Some(old) = self.old.moved_to(own.at) else {
            return Some(own.widened(i64::MAX / 4));
        };
        Some(ClockMap {
            bound: Interval {
                earliest: own.bound.earliest - part(own.bound.earliest - old.bound.earliest),
                latest: own.bound.latest + part(old.bound.latest - own.bound.latest),
            },
            slowest: own.slowest - Rate(part((own.slowest - old.slowest).0)),
            fastest: own.fastest + Rate(part((old.fastest - own.fastest).0)),
            ramp: own.ramp + Rate(part((old.ramp - own.ramp).0)),
            ..*own
        })
    }
}

fn per_second(rate: Rate) -> f64 {
    rate.ratio() * SECOND as f64
}
