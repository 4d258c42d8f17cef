//! Cluster time on one clock: a promise with its lease and its expiry.

use super::host::HostId;
use super::map::ClockMap;
use super::settings::{Allowance, HoldoverSettings};
use super::time::{Clock, Cluster, Interval, Time, nanos};
use crate::named_enum;

named_enum! {
    /// How far a host's time can be relied on.
    pub enum State {
        /// It has had no time yet.
        Starting = "starting",
        /// Its evidence is fresh.
        Synced = "synced",
        /// Its evidence is old. The bound holds, and grows.
        Holdover = "holdover",
        /// Its evidence is too old or its bound too wide. Reads fail.
        Stale = "stale",
    }
}

/// Whose time it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The timeline.
    pub timeline: u64,
    /// The root.
    pub root: HostId,
    /// The term in which it was elected.
    pub term: u64,
    /// The cluster's id in the high half, and a hash of its candidates and their rules in the low half.
    pub election: u64,
}

impl Origin {
    /// The id of the cluster whose root it is.
    pub fn cluster(&self) -> u32 {
        (self.election >> 32) as u32
    }
}

/// Cluster time as a host passes it on: to its followers, or to its own next daemon.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Relay<C> {
    /// Whose time it is.
    pub origin: Origin,
    /// The host's hops from the root.
    pub depth: u16,
    /// The promise.
    pub promise: Promise<C>,
    /// Names the root's virtual clock, which every take-over starts anew. 0 if it is unknown.
    pub clock: u32,
    /// Whether the bound was widened because an assumption broke. Earlier promises may be false then.
    pub is_in_doubt: bool,
    /// Whether the root was in a handover. It then raises the allowance, and the next root may use that.
    pub is_in_handover: bool,
    /// Whether a host may soon stop being a candidate.
    pub gives_notice: bool,
    /// In a mesh, what loops say should be added to the host's estimate, in nanoseconds.
    pub correction: f32,
    /// The same for the root, which every host subtracts from its own.
    pub root_correction: f32,
}

impl<C> Relay<C> {
    /// Of an unknown clock, with no flag set and no corrections.
    pub fn new(origin: Origin, depth: u16, promise: Promise<C>) -> Self {
        Self {
            origin,
            depth,
            promise,
            clock: 0,
            is_in_doubt: false,
            is_in_handover: false,
            gives_notice: false,
            correction: 0.0,
            root_correction: 0.0,
        }
    }

    /// The same time one step on, as `promise` states it. A host's own correction is not passed along.
    pub(crate) fn passed_on<D>(&self, depth: u16, promise: Promise<D>) -> Relay<D> {
        Relay {
            clock: self.clock,
            is_in_doubt: self.is_in_doubt,
            is_in_handover: self.is_in_handover,
            gives_notice: self.gives_notice,
            root_correction: self.root_correction,
            ..Relay::new(self.origin, depth, promise)
        }
    }
}

/// Where cluster time, or UTC, is on one of a host's clocks, and until when that holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Promise<C, T = Cluster> {
    /// From that clock to cluster time, as long as no other root takes over.
    pub map: ClockMap<C, T>,
    /// When the whole path from the root, and the root's majority, was last confirmed.
    pub confirmed: Time<C>,
    /// No other root takes over before this.
    pub lease_end: Time<C>,
    /// Nothing is promised from here on. Relaying never renews it.
    pub expires: Time<C>,
    /// What other roots may do after the lease.
    pub allowance: Allowance,
}

impl<C: Clock, T: Clock> Promise<C, T> {
    /// Where cluster time certainly is, whoever is the root by then.
    pub fn bound_at(&self, time: Time<C>) -> Option<Interval<T>> {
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

    /// The state at `time` of a host that holds this promise.
    pub fn state(&self, time: Time<C>, holdover: &HoldoverSettings) -> State {
        if !self.serves_at(time, holdover) {
            State::Stale
        } else if time - self.confirmed > nanos(holdover.after) {
            State::Holdover
        } else {
            State::Synced
        }
    }

    /// Narrowed by an `earlier` promise of the same virtual clock, unless they contradict each other.
    pub(crate) fn and(&self, earlier: &Self) -> Option<Self> {
        let map = self.map.and(&earlier.map)?;
        Some(Self { map, ..*self })
    }

    /// With the estimate moved by `nanos`. The bound stays as it is.
    pub(crate) fn shifted(mut self, nanos: f64) -> Self {
        self.map.estimate = self.map.estimate.plus(nanos);
        self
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

    pub(crate) fn rename<D: Clock>(&self) -> Promise<D, T> {
        Promise {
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
    ) -> Option<Promise<D, T>> {
        let earliest = |time| Some(to.bound_at(time)?.earliest);
        // Stated at the later of the two maps' instants. Going back in time and forth again would widen it.
        let from = from.moved_to(from.at.max(earliest(self.map.at)?))?;
        Some(Promise {
            map: from.then(&self.map)?,
            confirmed: earliest(self.confirmed)?,
            lease_end: earliest(self.lease_end)?,
            expires: earliest(self.expires)?,
            allowance: self.allowance,
        })
    }
}
