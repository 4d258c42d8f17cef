//! Cluster time as one host knows it.

use crate::bridge::Bridge;
use crate::link::Edge;
use crate::map::ClockMap;
use crate::named_enum;
use crate::roster::HostId;
use crate::settings::HoldoverSettings;
use crate::time::{Adapter, Clock, Cluster, Cpu, Local, Time, nanos};
use crate::wire::Relay;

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

/// Cluster time on one of this host's clocks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Observation<C> {
    /// From that clock to cluster time.
    pub map: ClockMap<C, Cluster>,
    /// When the whole path from the root was last confirmed.
    pub confirmed: Time<C>,
}

impl<C: Clock> Observation<C> {
    fn rename<D: Clock>(&self) -> Observation<D> {
        Observation {
            map: self.map.rename(),
            confirmed: self.confirmed.rename(),
        }
    }

    /// The same on clock `D`, given the maps between the two clocks.
    fn carried<D: Clock>(
        &self,
        from: &ClockMap<D, C>,
        to: &ClockMap<C, D>,
    ) -> Option<Observation<D>> {
        Some(Observation {
            map: from.then(&self.map)?,
            confirmed: to.bound_at(self.confirmed)?.earliest,
        })
    }

    /// The first instant at which the evidence is too old or the bound too wide.
    pub fn expiry(&self, holdover: &HoldoverSettings) -> Time<C> {
        let narrow = |time| {
            self.map
                .bound_at(time)
                .is_some_and(|bound| bound.half_width() <= nanos(holdover.max_bound))
        };
        let (mut good, mut bad) = (self.map.at, self.confirmed + nanos(holdover.max_age));
        if narrow(bad) {
            return bad;
        }
        if !narrow(good) {
            return Time::MIN;
        }
        while bad - good > 1 {
            let middle = good + (bad - good) / 2;
            *(if narrow(middle) { &mut good } else { &mut bad }) = middle;
        }
        bad
    }
}

/// Cluster time as one host knows it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct View {
    /// The timeline.
    pub timeline: u64,
    /// The timeline's root.
    pub root: HostId,
    /// The host that this came from. The root has none.
    pub parent: Option<HostId>,
    /// Hops from the root.
    pub depth: u16,
    /// On the CPU counter.
    pub cpu: Observation<Cpu>,
    /// On the adapter's counter, if there is one.
    pub adapter: Option<Observation<Adapter>>,
    pub(super) correction: f32,
    pub(super) root_correction: f32,
}

/// An observation on both of a host's clocks.
pub(super) type Both = (Observation<Cpu>, Option<Observation<Adapter>>);

/// Carries an observation from the clock that it was made on to the other one.
pub(super) fn on_both_clocks(
    local: &Observation<Local>,
    on_adapter: bool,
    bridge: Option<&Bridge>,
) -> Option<Both> {
    let maps = bridge.and_then(|bridge| bridge.to_adapter().zip(bridge.to_cpu()));
    if on_adapter {
        let (adapter, (to_adapter, to_cpu)) = (local.rename(), maps?);
        Some((adapter.carried(to_adapter, to_cpu)?, Some(adapter)))
    } else {
        let cpu = local.rename();
        Some((
            cpu,
            maps.and_then(|(to_adapter, to_cpu)| cpu.carried(to_cpu, to_adapter)),
        ))
    }
}

impl View {
    /// What `parent` has relayed, seen across the edge to it.
    pub(super) fn through(parent: HostId, edge: &Edge, bridge: Option<&Bridge>) -> Option<Self> {
        let (tracked, relay) = (edge.tracker.served()?, edge.relay.as_ref()?);
        let relayed = tracked.map.inverse()?.bound_at(relay.confirmed)?.earliest;
        let local = Observation {
            map: tracked.map.then(&relay.map)?,
            confirmed: tracked.confirmed.min(relayed),
        };
        let (cpu, adapter) = on_both_clocks(&local, edge.ends.on_adapter, bridge)?;
        Some(Self {
            timeline: relay.timeline,
            root: relay.root,
            parent: Some(parent),
            depth: relay.depth.saturating_add(1),
            cpu,
            adapter,
            correction: 0.0,
            root_correction: relay.root_correction,
        })
    }

    /// The observation on the clock that stamps an edge.
    pub(super) fn local(&self, on_adapter: bool) -> Option<Observation<Local>> {
        if on_adapter {
            self.adapter.map(|adapter| adapter.rename())
        } else {
            Some(self.cpu.rename())
        }
    }

    /// What to tell a follower. It is stated on the stamp clock, so the map between this host's
    /// own two clocks adds nothing to the follower's error.
    pub(crate) fn relay(&self, on_adapter: bool) -> Option<Relay> {
        let Observation { map, confirmed } = self.local(on_adapter)?.rename();
        let Self {
            timeline,
            root,
            depth,
            correction,
            root_correction,
            ..
        } = *self;
        Some(Relay {
            timeline,
            root,
            depth,
            confirmed,
            map,
            correction,
            root_correction,
        })
    }

    /// With a mesh's correction in the estimates. The bounds stay as they are.
    pub(super) fn corrected(mut self) -> Self {
        let shift = f64::from(self.correction - self.root_correction);
        self.cpu.map.estimate = self.cpu.map.estimate.plus(shift);
        if let Some(adapter) = &mut self.adapter {
            adapter.map.estimate = adapter.map.estimate.plus(shift);
        }
        self
    }

    /// The state at `now`.
    pub fn state(&self, now: Time<Cpu>, holdover: &HoldoverSettings) -> State {
        if now >= self.cpu.expiry(holdover) {
            State::Stale
        } else if now - self.cpu.confirmed > nanos(holdover.after) {
            State::Holdover
        } else {
            State::Synced
        }
    }
}
