//! What a node can say of itself, for logs, warnings and telemetry. No read of the time rests on it.

use super::source::Source;
use crate::base::host::HostId;
use crate::base::time::{Cpu, Time, nanos};
use crate::clocks::Load;
use crate::context::Context;
use crate::joining::{Hosts, Obstacle};
use crate::link::Link;
use crate::rails::Rails;
use crate::telemetry::{Collector, Diagnosis, LinkSecond, Table};
use crate::utc::ReferenceState;

/// A look at a node's parts.
#[derive(Clone, Copy, Debug)]
pub struct NodeStatus<'a> {
    pub(super) context: &'a Context,
    pub(super) hosts: &'a Hosts,
    pub(super) rails: &'a Rails,
    pub(super) source: &'a Source,
    pub(super) load: &'a Load,
    pub(super) collector: &'a Collector,
}

impl<'a> NodeStatus<'a> {
    /// What it knows of each reference, while it has cluster time.
    pub fn references(self, now: Time<Cpu>) -> impl Iterator<Item = (HostId, ReferenceState)> {
        self.source.references.states(now)
    }

    /// Whether the candidates' system clocks have no majority near each other. Only a candidate can tell.
    pub fn system_clocks_disagree(self) -> bool {
        let clocks = &self.source.root.system_clocks;
        self.source
            .selector
            .served()
            .is_some_and(|it| clocks.disagree(it.origin.timeline))
    }

    /// The known candidates that have a vote, and are not just about to get one.
    pub fn voters(self) -> impl Iterator<Item = HostId> {
        let (roster, membership) = (&self.context.roster, self.source.election.vote().membership);
        let has_vote =
            move |host| membership.is_none_or(|it| it.voters().any(|it| it.host == host));
        (roster.candidates()).filter(move |&it| roster.contains(it) && has_vote(it))
    }

    /// The candidates that are silent, or have lost their state directories. Only a candidate hears them all.
    pub fn missing_candidates(self) -> impl Iterator<Item = HostId> {
        (self.context.roster.candidates()).filter(move |&it| !self.source.election.can_vote(it))
    }

    /// Whether this host is asking to join an open cluster.
    pub fn is_applying(self) -> bool {
        self.hosts.is_applying()
    }

    /// What keeps this host from joining an open cluster, if anything does.
    pub fn obstacle(self, now: Time<Cpu>) -> Option<Obstacle> {
        self.hosts.obstacle(now)
    }

    /// Whether an RDMA port has lately reached any peer.
    pub fn reaches_peers(self, port: u8, now: Time<Cpu>) -> bool {
        let uses = |link: &Link| {
            link.route()
                .and(link.rail())
                .is_some_and(|it| it[0] == port)
        };
        self.rails.reach(port, now) || self.context.links.iter().any(|(_, link)| uses(link))
    }

    /// The share of the time that this host has lately waited for the CPU, if that starves it.
    pub fn starvation(self) -> Option<f64> {
        self.load.starvation()
    }

    /// The half-width of cluster time as `peer` passes it on, however wide. None unless it is fresh and in no doubt.
    pub fn bound_through(self, peer: HostId, now: Time<Cpu>) -> Option<i64> {
        let view = self.context.view_through(peer)?;
        let after = nanos(self.context.roster.settings().holdover.after);
        let is_sound = !view.is_in_doubt && now - view.cpu.confirmed < after;
        is_sound.then(|| view.cpu.map.bound.half_width())
    }

    /// Whether `peer` has given much worse time than others for seconds, so that this host avoids it.
    pub fn avoids(self, peer: HostId) -> bool {
        self.source.selector.is_poor(peer) || self.source.candidates.refuses(peer)
    }

    /// Whether a peer's machine has this one's name too, as clones of one image do.
    pub fn has_namesake(self) -> bool {
        self.context.links.own.has_namesake
    }

    /// The figures of this host and its links at `now`.
    pub fn diagnosis(self, now: Time<Cpu>) -> Diagnosis<'a> {
        (self.collector).diagnosis(self.context, self.source.standing(), now)
    }

    /// The last second of each link that this host measures, where that closed after `since`.
    pub fn link_seconds(self, since: Time<Cpu>) -> impl Iterator<Item = LinkSecond<'a>> {
        self.collector.link_seconds(since)
    }

    /// The telemetry that this host holds itself: the whole cluster's, if it is the root.
    pub fn own_table(self, now: Time<Cpu>) -> Table {
        self.collector
            .table(self.context, self.source.standing(), now)
    }
}
