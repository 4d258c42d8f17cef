//! What limits the rate when the windows cannot.
//!
//! The windows limit it to about twice the round trip over their length, which is 1,250 ppm either way
//! for a round trip of 20 ms. So old bounds are kept for a longer baseline, and until there is one,
//! `clock.max_drift_ppm` stands in.

use std::collections::VecDeque;

use super::bound::Rates;
use crate::base::settings::{Settings, Wander};
use crate::base::time::Rate;

/// With one for each longest window, these reach back 17 minutes. Further back, the ramp costs
/// about as much as the baseline gains.
const MOST_KEPT: usize = 64;

/// The lowest and the highest offset at local time `x`.
#[derive(Clone, Copy, Debug)]
struct OldBound {
    x: i64,
    offsets: [i64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Limit {
    Unused,
    Used,
    /// Constraints crossed after it was used, so it may be false.
    Doubted,
    /// Constraints have proved it false.
    Exceeded,
}

#[derive(Debug)]
pub(super) struct Drift {
    wander: Wander,
    most: Rate,
    limit: Limit,
    spacing: i64,
    /// Newest first.
    old: VecDeque<OldBound>,
}

impl Drift {
    /// It keeps a bound every `spacing` nanoseconds.
    pub fn new(settings: &Settings, spacing: i64) -> Self {
        Self {
            wander: settings.clock.wander_between_two(),
            most: settings.clock.drift_between_two(),
            limit: Limit::Unused,
            spacing,
            old: VecDeque::new(),
        }
    }

    pub fn exceeds_limit(&self) -> bool {
        self.limit == Limit::Exceeded
    }

    /// Applies the assumed limit, but only if `rates` span more than it does. So a link with a short
    /// round trip never relies on it.
    pub fn limit(&mut self, rates: Rates) -> Rates {
        let most = self.most + self.wander.step;
        let is_vague = rates.fastest - rates.slowest > most + most;
        if rates.slowest > self.most || rates.fastest < -self.most {
            self.limit = Limit::Exceeded;
        }
        if !is_vague || matches!(self.limit, Limit::Doubted | Limit::Exceeded) {
            return rates;
        }
        self.limit = Limit::Used;
        rates.and(Rates {
            slowest: -most,
            fastest: most,
        })
    }

    /// Keeps the offsets at `x` if it is time to, and then narrows `rates` by all that were kept before.
    pub fn remember(&mut self, x: i64, offsets: [i64; 2], rates: Rates) -> Rates {
        if self.old.front().is_some_and(|it| x - it.x < self.spacing) {
            return rates;
        }
        let since = |old: &OldBound| {
            let span = x - old.x;
            let slack = self.wander.step + self.wander.ramp.after(span / 2 + 1);
            Rates {
                slowest: -Rate::from_ratio(old.offsets[1].saturating_sub(offsets[0]), span) - slack,
                fastest: Rate::from_ratio(offsets[1].saturating_sub(old.offsets[0]), span) + slack,
            }
        };
        let rates = self.old.iter().map(since).fold(rates, Rates::and);
        self.old.truncate(MOST_KEPT - 1);
        self.old.push_front(OldBound { x, offsets });
        rates
    }

    /// Call when constraints have crossed.
    pub fn forget(&mut self) {
        self.old.clear();
        if self.limit == Limit::Used {
            self.limit = Limit::Doubted;
        }
    }
}
