//! What the choice of a source, the root and telemetry all work from.

use std::cmp::Reverse;
use std::sync::Arc;

use fastrand::Rng;

use crate::base::host::HostId;
use crate::base::promise::State;
use crate::base::stamp::ClockId;
use crate::base::time::{Cpu, Time};
use crate::clocks::{Clocks, View};
use crate::link::Links;
use crate::membership::roster::Roster;

/// The lower layers of one host.
#[derive(Debug)]
pub(crate) struct Context {
    pub id: HostId,
    pub roster: Arc<Roster>,
    pub links: Links,
    pub clocks: Clocks,
}

impl Context {
    /// The links keep the roster too, so that other parts can read this one while a link changes.
    pub fn set_roster(
        &mut self,
        roster: Arc<Roster>,
        is_reload: bool,
        rng: &mut Rng,
        now: Time<Cpu>,
    ) {
        self.links.set_roster(roster.clone(), is_reload, rng, now);
        self.roster = roster;
    }

    /// Of the adapters' counters whose maps are known, the one that most sessions stamp on. Or else the CPU's.
    pub fn best_clock(&self) -> ClockId {
        let ports = (0..).zip(&self.links.own.hello.offer.rdma);
        let mapped = ports.filter(|&(port, _)| self.clocks.maps(ClockId::Adapter(port)).is_some());
        let best = mapped.max_by_key(|&(port, offer)| {
            let rails = self.links.iter().filter_map(|(_, link)| link.rail());
            let rank = offer.map(|it| it.rank);
            (
                rails.filter(|it| it[0] == port).count(),
                Reverse((rank, port)),
            )
        });
        best.map_or(ClockId::Cpu, |(port, _)| ClockId::Adapter(port))
    }

    /// Cluster time as `peer` has relayed it, seen across the edge to it.
    pub fn view_through(&self, peer: HostId) -> Option<View> {
        let edge = self.links.edge(peer)?;
        View::new(&edge.time()?, Some(peer), edge.ends.clock, &self.clocks)
    }
}

/// The time that a host holds, and where it stands in the cluster.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing<'a> {
    /// Without a mesh's correction.
    pub view: Option<&'a View>,
    /// Whether the view served at the last refresh.
    pub is_serving: bool,
    pub is_root: bool,
    /// The host that it follows, or will once it has time.
    pub parent: Option<HostId>,
}

impl Standing<'_> {
    /// The peer that the view came from.
    pub fn source(&self) -> Option<HostId> {
        self.view?.parent
    }

    /// The root, as far as this host knows.
    pub fn root(&self, roster: &Roster) -> HostId {
        (self.view).map_or(roster.preferred_root(), |view| view.origin.root)
    }

    pub fn state(&self, roster: &Roster, now: Time<Cpu>) -> State {
        let holdover = &roster.settings().holdover;
        (self.view).map_or(State::Starting, |view| view.cpu.state(now, holdover))
    }
}
