//! The sound bound: limits on the rate first, then every constraint aged by those limits.

use super::hull::{Corridor, Point};
use crate::base::settings::Wander;
use crate::base::time::Rate;

/// Limits on the rate at one instant.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rates {
    pub slowest: Rate,
    pub fastest: Rate,
}

impl Rates {
    /// The limits at `at`, which no point may be later than.
    pub fn solve(windows: &[Corridor], at: i64, wander: Wander) -> Option<Self> {
        // Lower points are stored negated, so swapping the sides gives the negated lower limit.
        Some(Self {
            slowest: -rate_limit(lowers(windows).zip(uppers(windows)), at, wander)?,
            fastest: rate_limit(uppers(windows).zip(lowers(windows)), at, wander)?,
        })
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            slowest: self.slowest.max(other.slowest),
            fastest: self.fastest.min(other.fastest),
        }
    }

    /// Whether some pair of clocks within `wander` could have given them. Both limits were loosened
    /// by `step`, and two true mean rates differ by at most one `step`.
    pub fn are_feasible(self, wander: Wander) -> bool {
        self.fastest - self.slowest >= wander.step
    }

    /// The lowest and the highest offset at `at`.
    pub fn offsets(self, windows: &[Corridor], at: i64, wander: Wander) -> Option<[i64; 2]> {
        Some([
            offset_limit(lowers(windows), at, -self.slowest, wander)?.saturating_neg(),
            offset_limit(uppers(windows), at, self.fastest, wander)?,
        ])
    }
}

fn uppers(windows: &[Corridor]) -> impl Iterator<Item = &[Point]> {
    windows.iter().map(|window| window.upper.points())
}

fn lowers(windows: &[Corridor]) -> impl Iterator<Item = &[Point]> {
    windows.iter().map(|window| window.lower.points())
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
