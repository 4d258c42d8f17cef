//! The sound bound: limits on the rate first, then every constraint aged by those limits.

use super::hull::{Corridor, Point};
use crate::base::settings::Wander;
use crate::base::time::Rate;

/// Limits on the offset and the rate at one instant.
pub(super) struct Limits {
    pub lowest: i64,
    pub highest: i64,
    pub slowest: Rate,
    pub fastest: Rate,
}

impl Limits {
    /// The limits at `at`, which no point may be later than.
    pub fn solve(windows: &[Corridor], at: i64, wander: Wander) -> Option<Self> {
        let uppers = || windows.iter().map(|window| window.upper.points());
        let lowers = || windows.iter().map(|window| window.lower.points());
        // Lower points are stored negated, so swapping the sides gives the negated lower limits.
        let fastest = rate_limit(uppers().zip(lowers()), at, wander)?;
        let negated_slowest = rate_limit(lowers().zip(uppers()), at, wander)?;
        Some(Self {
            lowest: offset_limit(lowers(), at, negated_slowest, wander)?.saturating_neg(),
            highest: offset_limit(uppers(), at, fastest, wander)?,
            slowest: -negated_slowest,
            fastest,
        })
    }

    /// Whether some pair of clocks within `wander` could have produced the points.
    pub fn are_feasible(&self, wander: Wander) -> bool {
        // Both limits were loosened by `step`, and two true mean rates differ by at most one `step`.
        self.lowest <= self.highest && self.fastest - self.slowest >= wander.step
    }
}

/// A floor is a lower limit on the offset, and a ceiling an upper one.
/// An old floor and a newer ceiling limit the mean rate between them. The rate at any other time
/// is within the wander of that mean. Every pair is sound, so floats may pick the pair.
fn rate_limit<'a>(
    windows: impl Iterator<Item = (&'a [Point], &'a [Point])>,
    at: i64,
    wander: Wander,
) -> Option<Rate> {
    let rise = |ceiling: &Point, floor: &Point| {
        ceiling
            .y
            .saturating_add(floor.y)
            .saturating_add(ceiling.slack + floor.slack)
    };
    let mean_age = |ceiling: &Point, floor: &Point| at - floor.x - (ceiling.x - floor.x) / 2;
    let ramp = wander.ramp.ratio() * 1e-9;
    let mut best = (f64::INFINITY, None);
    for (ceilings, floors) in windows {
        for ceiling in ceilings {
            for floor in floors.iter().take_while(|floor| floor.x < ceiling.x) {
                let mean = rise(ceiling, floor) as f64 / (ceiling.x - floor.x) as f64;
                let limit = mean + ramp * mean_age(ceiling, floor) as f64;
                if limit < best.0 {
                    best = (limit, Some((ceiling, floor)));
                }
            }
        }
    }
    let (ceiling, floor) = best.1?;
    let mean = Rate::from_ratio(rise(ceiling, floor), ceiling.x - floor.x);
    Some(mean + wander.step + wander.ramp.after(mean_age(ceiling, floor)))
}

/// The lowest of the ceilings, each carried forward to `at` as fast as the rate may have been.
fn offset_limit<'a>(
    windows: impl Iterator<Item = &'a [Point]>,
    at: i64,
    fastest: Rate,
    wander: Wander,
) -> Option<i64> {
    let straight = |point: &Point| {
        point
            .y
            .saturating_add(point.slack)
            .saturating_add(fastest.gain(at - point.x))
    };
    windows
        .filter_map(|ceilings| ceilings.iter().min_by_key(|point| straight(point)))
        .map(|point| straight(point).saturating_add(wander.ramp.ramp_gain(at - point.x)))
        .min()
}
