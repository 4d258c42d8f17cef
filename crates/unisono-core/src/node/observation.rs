//! Cluster time on one clock: a promise with its lease and its expiry.

use crate::map::ClockMap;
use crate::settings::HoldoverSettings;
use crate::time::{Clock, Cluster, Interval, Rate, Time, nanos};

/// How far later roots may move cluster time: `rate × s + ramp × s² / 2`, `s` after the lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    /// The linear part.
    pub rate: Rate,
    /// The quadratic part, per second.
    pub ramp: Rate,
}

/// Cluster time on one of a host's clocks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Observation<C> {
    /// From that clock to cluster time, as long as no other root takes over.
    pub map: ClockMap<C, Cluster>,
    /// When the whole path from the root, and the root's majority, was last confirmed.
    pub confirmed: Time<C>,
    /// No other root takes over before this.
    pub lease_end: Time<C>,
    /// Nothing is promised from here on. Relaying never renews it.
    pub expires: Time<C>,
    /// What other roots may do after the lease.
    pub allowance: Allowance,
}

impl<C: Clock> Observation<C> {
    /// Where cluster time certainly is, whoever is the root by then.
    pub fn bound_at(&self, time: Time<C>) -> Option<Interval<Cluster>> {
        let (Allowance { rate, ramp }, span) = (self.allowance, (time - self.lease_end).max(0));
        Some(
            self.map
                .bound_at(time)?
                .widened(rate.gain(span).saturating_add(ramp.ramp_gain(span))),
        )
    }

    /// Whether the promise holds at `time`, and is as narrow as the user asks.
    pub fn serves_at(&self, time: Time<C>, holdover: &HoldoverSettings) -> bool {
        time < self.last_moment(holdover)
            && self
                .bound_at(time)
                .is_some_and(|bound| bound.half_width() <= nanos(holdover.max_bound))
    }

    fn last_moment(&self, holdover: &HoldoverSettings) -> Time<C> {
        self.expires.min(self.confirmed + nanos(holdover.max_age))
    }

    /// The first instant from `now` on at which it no longer serves.
    pub fn expiry(&self, now: Time<C>, holdover: &HoldoverSettings) -> Time<C> {
        let (mut good, mut bad) = (now, self.last_moment(holdover));
        if !self.serves_at(good, holdover) {
            return now;
        }
        if self.serves_at(bad - 1, holdover) {
            return bad;
        }
        while bad - good > 1 {
            let middle = good + (bad - good) / 2;
            *(if self.serves_at(middle, holdover) {
                &mut good
            } else {
                &mut bad
            }) = middle;
        }
        bad
    }

    pub(crate) fn rename<D: Clock>(&self) -> Observation<D> {
        Observation {
            map: self.map.rename(),
            confirmed: self.confirmed.rename(),
            lease_end: self.lease_end.rename(),
            expires: self.expires.rename(),
            allowance: self.allowance,
        }
    }

    /// The same on clock `D`, given the maps between the two clocks. Deadlines round to earlier.
    pub(crate) fn carried<D: Clock>(
        &self,
        from: &ClockMap<D, C>,
        to: &ClockMap<C, D>,
    ) -> Option<Observation<D>> {
        let earliest = |time| Some(to.bound_at(time)?.earliest);
        // Stated where both maps are, so that neither is carried back in time and forth again.
        let from = from.moved_to(from.at.max(earliest(self.map.at)?))?;
        Some(Observation {
            map: from.then(&self.map)?,
            confirmed: earliest(self.confirmed)?,
            lease_end: earliest(self.lease_end)?,
            expires: earliest(self.expires)?,
            allowance: self.allowance,
        })
    }
}
