//! The settings that the safety of a handover rests on. The candidates' log holds the ones in force.

use serde::{Deserialize, Serialize};

use crate::base::settings::{Allowance, Settings};
use crate::base::time::{Rate, SECOND, nanos};

/// What a new root may assume of every earlier root's promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    /// The longest lease, in nanoseconds.
    pub lease: i64,
    /// The longest life of a promise.
    pub max_age: i64,
    /// The least rate of its allowance, as in a [`Rate`].
    pub rate: u32,
    /// The least ramp.
    pub ramp: u32,
}

impl Rules {
    /// What a host's own configuration asks for.
    pub fn of(settings: &Settings) -> Self {
        let Allowance { rate, ramp } = settings.failover.allowance();
        Self {
            lease: settings.lease(),
            max_age: nanos(settings.holdover.max_age),
            // The settings' limits keep both below 2^32.
            rate: rate.0 as u32,
            ramp: ramp.0 as u32,
        }
    }

    pub(crate) fn allowance(&self) -> Allowance {
        Allowance {
            rate: Rate(self.rate.into()),
            ramp: Rate(self.ramp.into()),
        }
    }

    /// The rules that a promise keeps if it keeps either.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            lease: self.lease.max(other.lease),
            max_age: self.max_age.max(other.max_age),
            rate: self.rate.min(other.rate),
            ramp: self.ramp.min(other.ramp),
        }
    }

    /// The rules by which a promise keeps both.
    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            lease: self.lease.min(other.lease),
            max_age: self.max_age.min(other.max_age),
            rate: self.rate.max(other.rate),
            ramp: self.ramp.max(other.ramp),
        }
    }

    /// How long after a promise was made it has expired on every host. That is an eighth more than it
    /// states, since other hosts time it on their own clocks.
    pub(crate) fn longest_life(&self, settings: &Settings) -> i64 {
        let span = self.max_age + 2 * nanos(settings.holdover.max_bound);
        span + span / 8 + 1
    }

    /// Whether some valid settings give these.
    pub(crate) fn is_sound(&self) -> bool {
        (1..=60 * SECOND).contains(&self.lease)
            && (1..=3600 * SECOND).contains(&self.max_age)
            && self.rate.min(self.ramp) > 0
    }
}
