//! Which peers a host follows, and in which role.

use fastrand::Rng;

use crate::base::host::HostId;
use crate::base::settings::Role;
use crate::base::time::{Cpu, SECOND, Time, nanos};
use crate::membership::roster::Roster;

/// How many other hosts are tried at once when the usual ones give nothing.
const MAX_FALLBACKS: usize = 3;

/// Where to look for other hosts to follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Search {
    /// The parent and the backup are silent or slow: among hosts nearer the root.
    Nearer,
    /// Nobody has had news for long: anywhere.
    Anywhere,
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// The parent that the layout gives. The root has none.
    pub parent: Option<HostId>,
    pub backup: Option<HostId>,
    /// Every peer that time may be taken from, the parent first.
    pub sources: Vec<HostId>,
    /// A mesh's neighbors.
    pub neighbors: Vec<HostId>,
    /// Followers that have time while this host has none.
    followers_with_time: Vec<HostId>,
    /// At the leader: hosts that may become candidates, and founders that might found another cluster.
    pub prospects: Vec<HostId>,
    fallbacks: Vec<HostId>,
    fallbacks_until: Option<Time<Cpu>>,
}

impl Plan {
    /// The layout stays as it is when the root moves, except that the preferred root's children,
    /// and the preferred root itself, follow the present one.
    pub fn update(&mut self, roster: &Roster, host: HostId, root: HostId, in_use: Option<HostId>) {
        let Some(seat) = roster.seat(host) else {
            return;
        };
        let parent = seat.parent.filter(|&it| it != roster.preferred_root());
        self.parent = (host != root).then(|| parent.unwrap_or(root));
        let spare = roster.candidates().rev();
        self.backup = seat
            .backup
            .into_iter()
            .chain(spare)
            .find(|&peer| peer != host && Some(peer) != self.parent);
        self.backup.take_if(|_| host == root);

        // Candidates follow each other, so that any of them is ready to take over.
        let candidates = roster.candidates().filter(|_| roster.is_candidate(host));
        self.sources.clear();
        for peer in [self.parent, self.backup, in_use]
            .into_iter()
            .flatten()
            .chain(candidates)
            .chain(
                self.followers_with_time
                    .iter()
                    .chain(&self.prospects)
                    .chain(&self.fallbacks)
                    .copied(),
            )
        {
            if peer != host && roster.contains(peer) && !self.sources.contains(&peer) {
                self.sources.push(peer);
            }
        }
        self.neighbors.clone_from(&seat.neighbors);
    }

    pub fn consider(&mut self, peers: impl Iterator<Item = HostId>) {
        self.followers_with_time.clear();
        self.followers_with_time.extend(peers.take(MAX_FALLBACKS));
    }

    /// Tries a few hosts at a time, each for long enough to warm up.
    pub(super) fn search(
        &mut self,
        search: Option<Search>,
        roster: &Roster,
        host: HostId,
        rng: &mut Rng,
        now: Time<Cpu>,
    ) {
        if search.is_some() && self.fallbacks_until.is_some_and(|until| now < until) {
            return;
        }
        self.fallbacks.clear();
        self.fallbacks_until =
            search.map(|_| now + nanos(roster.settings().estimator.warm_up) + SECOND);
        let Some((search, own)) = search.zip(roster.seat(host)) else {
            return;
        };
        let mut others = Vec::from_iter(roster.seats().filter_map(|(member, seat)| {
            let is_nearer = seat.depth < own.depth || roster.is_candidate(member.id);
            let is_new = member.id != host && !self.sources.contains(&member.id);
            ((is_nearer || search == Search::Anywhere) && is_new).then_some(member.id)
        }));
        while self.fallbacks.len() < MAX_FALLBACKS && !others.is_empty() {
            (self.fallbacks).push(others.swap_remove(rng.usize(..others.len())));
        }
    }

    /// The role in which `peer` is followed, if it is.
    pub fn role(&self, peer: HostId, in_use: Option<HostId>) -> Option<Role> {
        if [self.parent, in_use].contains(&Some(peer)) || self.neighbors.contains(&peer) {
            Some(Role::Primary)
        } else {
            self.sources.contains(&peer).then_some(Role::Backup)
        }
    }
}
