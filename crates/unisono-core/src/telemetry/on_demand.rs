//! Peers that are probed for a while only to measure delays: on demand, or by the sweep.

use crate::base::host::HostId;
use crate::base::settings::Role;
use crate::base::time::{Cpu, SECOND, Time};
use crate::context::{Context, Standing};

/// The most hosts that can be probed on demand at once.
pub const MAX_ON_DEMAND: usize = 8;
/// How long such probing outlasts the request.
const DURATION: i64 = 2 * SECOND;

#[derive(Debug, Default)]
pub(crate) struct OnDemand {
    /// Each with the end of its probing.
    requested: Vec<(HostId, Time<Cpu>)>,
    pub swept: Option<HostId>,
}

impl OnDemand {
    /// Returns false if there is no room for `peer`.
    pub fn request(&mut self, peer: HostId, now: Time<Cpu>) -> bool {
        self.requested.retain(|&(each, _)| each != peer);
        let has_room = self.requested.len() < MAX_ON_DEMAND;
        (self.requested).extend(has_room.then_some((peer, now + DURATION)));
        has_room
    }

    pub fn peers(&self) -> impl Iterator<Item = HostId> {
        let requested = self.requested.iter().map(|&(peer, _)| peer);
        requested.chain(self.swept)
    }

    pub fn role(&self, peer: HostId) -> Option<Role> {
        if self.requested.iter().any(|&(each, _)| each == peer) {
            Some(Role::OnDemand)
        } else {
            (self.swept == Some(peer)).then_some(Role::Sweep)
        }
    }

    /// Ends the requests that are over, and moves the sweep on.
    pub fn advance(&mut self, context: &Context, standing: Standing<'_>, now: Time<Cpu>) {
        let (roster, id) = (&context.roster, context.id);
        (self.requested).retain(|&(peer, end)| now < end && peer != id && roster.contains(peer));
        let sweeps = roster.settings().probes.sweep_rate > 0 && standing.is_serving;
        self.swept = standing.view.filter(|_| sweeps).and_then(|view| {
            let time = view.cpu.map.estimate_at(now).whole;
            let position = roster.schedule().swept_by(roster.position(id)?, time)?;
            Some(roster.members()[position].id)
        });
    }
}
