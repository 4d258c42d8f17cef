//! Peers that are probed for a while only to measure them: on request, or by the sweep.

use super::Node;
use crate::roster::HostId;
use crate::settings::ProbeSettings;
use crate::time::{Cpu, SECOND, Time};

/// The most hosts that can be visited on request at once.
pub const MAX_VISITS: usize = 8;
/// How long such a visit outlasts the request.
const STAY: i64 = 2 * SECOND;
/// Its probes a second.
const RATE: u32 = 200;

#[derive(Debug, Default)]
pub(super) struct Visits {
    /// Each with the end of its visit.
    requested: Vec<(HostId, Time<Cpu>)>,
    pub swept: Option<HostId>,
}

impl Visits {
    pub fn peers(&self) -> impl Iterator<Item = HostId> {
        let requested = self.requested.iter().map(|&(peer, _)| peer);
        requested.chain(self.swept)
    }

    /// Probes a second to `peer`, if it is being visited.
    pub fn rate(&self, peer: HostId, probes: &ProbeSettings) -> Option<u32> {
        if self.requested.iter().any(|&(each, _)| each == peer) {
            Some(RATE.min(probes.rate))
        } else {
            (self.swept == Some(peer)).then_some(probes.sweep_rate)
        }
    }
}

impl Node {
    /// Probes `peer` for the next two seconds at least, so that [`delays`](Self::delays) can speak
    /// of it. That does not make it a source of time. Returns false if [`MAX_VISITS`] others are being visited.
    pub fn visit(&mut self, peer: HostId, now: Time<Cpu>) -> bool {
        let requested = &mut self.visits.requested;
        requested.retain(|&(each, _)| each != peer);
        let has_room = requested.len() < MAX_VISITS;
        requested.extend(has_room.then_some((peer, now + STAY)));
        has_room
    }

    /// Whether `peer` is probed for its time, and not merely visited.
    pub fn follows(&self, peer: HostId) -> bool {
        let in_use = self.source.in_use();
        self.source.plan.rate(peer, in_use, &self.roster).is_some()
    }

    /// Whether a probe of the followed or visited `peer` came within the last second.
    pub fn hears(&self, peer: HostId, now: Time<Cpu>) -> bool {
        let edge = self.links.edge(peer);
        edge.is_some_and(|edge| now - edge.heard < SECOND)
    }

    /// Ends the visits that are over, and moves the sweep on.
    pub(super) fn plan_visits(&mut self, now: Time<Cpu>) {
        let (roster, id) = (&self.roster, self.host.id);
        self.visits
            .requested
            .retain(|&(peer, end)| now < end && peer != id && roster.place(peer).is_some());
        let sweeps = roster.settings().probes.sweep_rate > 0 && self.source.serving;
        self.visits.swept = self.source.view.filter(|_| sweeps).and_then(|view| {
            let time = view.cpu.map.estimate_at(now).whole;
            let place = roster.pace().swept_by(roster.place(id)?, time)?;
            Some(roster.members()[place].id)
        });
    }
}
