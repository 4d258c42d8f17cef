//! How a new root continues a timeline without a step and without breaking an old promise.
//!
//! The successor knows the old clock only to within its bound. Cluster time is defined to move from
//! the old clock to the successor's own line, as `(1 - λ) old + λ own`, with λ rising from 0 to 1.
//! That is done slowly enough to stay inside the allowance that every old promise makes from the
//! end of its lease on. docs/internals/election.md has the argument.

use crate::base::map::ClockMap;
use crate::base::promise::Promise;
use crate::base::settings::Settings;
use crate::base::time::{Cluster, Interval, Local, Rate, SECOND, Time, nanos};

#[derive(Debug)]
pub(super) struct Handover {
    /// The old clock, with all earlier handovers stopped where they were.
    old: ClockMap<Local, Cluster>,
    /// How long λ takes to reach 1.
    duration: i64,
    /// After this every old promise has expired, and nothing holds λ back.
    free_from: Time<Local>,
}

impl Handover {
    /// Begins at `now`, which must be after every earlier root's lease. Also returns the start of
    /// the successor's own line: the inherited estimate. `direct` says that no root came between.
    pub fn begin(
        inherited: &Promise<Local>,
        direct: bool,
        now: Time<Local>,
        settings: &Settings,
    ) -> Option<(Self, Time<Cluster>, Rate)> {
        let (allowance, map) = (inherited.allowance, inherited.map.moved_to(now)?);
        // Roots that this host never heard of may have bent the rate since the lease ended.
        let unheard = (now - inherited.lease_end).max(0) / 2 + 1;
        let (bound, bent) = if direct {
            (map.bound, Rate(0))
        } else {
            (inherited.bound_at(now)?, allowance.ramp.after(unheard))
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

        let holdover = &settings.holdover;
        let lifetime = nanos(holdover.max_age);
        let distance = (old.bound.latest - value).max(value - old.bound.earliest) + 1;
        let drift = (old.fastest - rate).max(rate - old.slowest);
        let ramp = old.ramp + settings.clock.steering_ramp();
        let for_distance = distance as f64 / allowance.rate.ratio();
        let for_drift =
            (drift + drift + ramp.after(lifetime)).ratio() / allowance.ramp.ratio() * SECOND as f64;
        // An eighth more, since other hosts time these seconds on their own clocks.
        let with_margin = |span: i64| span.saturating_add(span / 8 + 1);
        let handover = Self {
            old: old.checked()?,
            duration: with_margin(for_distance.max(for_drift) as i64),
            free_from: now + with_margin(lifetime.saturating_add(2 * nanos(holdover.max_bound))),
        };
        Some((handover, value, rate))
    }

    /// The successor's own map, widened by what is left of the old clock. `None` once nothing is.
    /// It holds however much further λ rises.
    pub fn widen(&self, own: &ClockMap<Local, Cluster>) -> Option<ClockMap<Local, Cluster>> {
        let left = self.duration - (own.at - self.old.at).max(0);
        if left <= 0 || own.at >= self.free_from {
            return None;
        }
        let share = Rate::from_ratio(left, self.duration);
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
