//! Cluster time as one host knows it.

use super::Observation;
use crate::bridge::Bridge;
use crate::link::Edge;
use crate::named_enum;
use crate::roster::HostId;
use crate::settings::HoldoverSettings;
use crate::time::{Adapter, Cpu, Local, Time, nanos};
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

/// Whose time it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The timeline.
    pub timeline: u64,
    /// The root.
    pub root: HostId,
    /// The term in which it was elected.
    pub term: u64,
    /// The candidates that elected it, and their rules. Only they may continue the timeline.
    pub council: u64,
}

/// Cluster time as one host knows it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct View {
    /// Whose time it is.
    pub origin: Origin,
    /// The host that this came from, unless it is this host's own.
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

impl View {
    /// This host's own view, from an observation on one of its clocks.
    pub(super) fn new(
        origin: Origin,
        local: &Observation<Local>,
        on_adapter: bool,
        bridge: Option<&Bridge>,
    ) -> Option<Self> {
        let maps = bridge.and_then(|bridge| bridge.to_adapter().zip(bridge.to_cpu()));
        let (cpu, adapter) = if on_adapter {
            let (adapter, (to_adapter, to_cpu)) = (local.rename(), maps?);
            (adapter.carried(to_adapter, to_cpu)?, Some(adapter))
        } else {
            let cpu = local.rename();
            (
                cpu,
                maps.and_then(|(to_adapter, to_cpu)| cpu.carried(to_cpu, to_adapter)),
            )
        };
        Some(Self {
            origin,
            parent: None,
            depth: 0,
            cpu,
            adapter,
            correction: 0.0,
            root_correction: 0.0,
        })
    }

    /// What `parent` has relayed, seen across the edge to it.
    pub(super) fn through(parent: HostId, edge: &Edge, bridge: Option<&Bridge>) -> Option<Self> {
        let (tracked, relay) = (edge.tracker.served()?, edge.relay.as_ref()?);
        let mut local = relay
            .observation
            .carried(&tracked.map, &tracked.map.inverse()?)?;
        local.confirmed = local.confirmed.min(tracked.confirmed);
        let view = Self::new(relay.origin, &local, edge.ends.on_adapter, bridge)?;
        Some(Self {
            parent: Some(parent),
            depth: relay.depth.saturating_add(1),
            root_correction: relay.root_correction,
            ..view
        })
    }

    /// A view that is older than the adapter's counter must reach it, to be relayed over RDMA.
    pub(super) fn extend_to_adapter(&mut self, bridge: Option<&Bridge>) {
        let carried = || Self::new(self.origin, &self.cpu.rename(), false, bridge)?.adapter;
        self.adapter = self.adapter.or_else(carried);
    }

    /// The observation on the clock that stamps an edge.
    pub(crate) fn local(&self, on_adapter: bool) -> Option<Observation<Local>> {
        if on_adapter {
            self.adapter.map(|adapter| adapter.rename())
        } else {
            Some(self.cpu.rename())
        }
    }

    /// What to tell a follower. It is stated on the stamp clock, so the map between this host's
    /// own two clocks adds nothing to the follower's error.
    pub(crate) fn relay(&self, on_adapter: bool) -> Option<Relay> {
        let Self {
            origin,
            depth,
            correction,
            root_correction,
            ..
        } = *self;
        Some(Relay {
            origin,
            depth,
            observation: self.local(on_adapter)?.rename(),
            correction,
            root_correction,
        })
    }

    /// Wider by `nanos` on each side.
    pub(super) fn widened(mut self, nanos: i64) -> Self {
        self.cpu.map = self.cpu.map.widened(nanos);
        self.adapter
            .iter_mut()
            .for_each(|adapter| adapter.map = adapter.map.widened(nanos));
        self
    }

    /// With a mesh's correction in the estimates. The bounds stay as they are.
    pub(super) fn corrected(mut self) -> Self {
        let shift = f64::from(self.correction) - f64::from(self.root_correction);
        self.cpu.map.estimate = self.cpu.map.estimate.plus(shift);
        self.adapter
            .iter_mut()
            .for_each(|adapter| adapter.map.estimate = adapter.map.estimate.plus(shift));
        self
    }

    /// How fast this host's CPU counter runs against cluster time.
    pub fn drift_ppm(&self) -> f64 {
        -self.cpu.map.rate / (1.0 + self.cpu.map.rate) * 1e6
    }

    /// The state at `now`.
    pub fn state(&self, now: Time<Cpu>, holdover: &HoldoverSettings) -> State {
        if !self.cpu.serves_at(now, holdover) {
            State::Stale
        } else if now - self.cpu.confirmed > nanos(holdover.after) {
            State::Holdover
        } else {
            State::Synced
        }
    }
}
