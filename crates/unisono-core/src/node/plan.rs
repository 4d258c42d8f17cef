//! Which peers a host follows, and how often it probes each.

use fastrand::Rng;

use crate::roster::{HostId, Roster};
use crate::time::{Cpu, SECOND, Time, nanos};

/// How many other hosts are tried at once when the usual ones give nothing.
const RESCUERS: usize = 3;

/// Where to look for other hosts to follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Search {
    /// The parent and the backup are silent: among hosts nearer the root.
    Nearer,
    /// Nobody has had news for long: anywhere.
    Anywhere,
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// The parent that the layout gives. The root has none.
    pub parent: Option<HostId>,
    pub backup: Option<HostId>,
    /// Every peer that time may be taken from, the parent first.
    pub sources: Vec<HostId>,
    /// A mesh's neighbors.
    pub neighbors: Vec<HostId>,
    /// Followers that have time while this host has none.
    survivors: Vec<HostId>,
    rescuers: Vec<HostId>,
    rescuers_until: Option<Time<Cpu>>,
}

impl Plan {
    /// The layout stays as it is when the root moves, except that the preferred root's children,
    /// and the preferred root itself, follow the present one.
    pub fn update(&mut self, roster: &Roster, host: HostId, root: HostId, in_use: Option<HostId>) {
        let Some(seat) = roster
            .place(host)
            .map(|place| &roster.layout().seats()[place])
        else {
            return;
        };
        let id = |place: usize| roster.members()[place].id;
        self.parent =
            (host != root).then(|| seat.parent.filter(|&parent| parent != 0).map_or(root, id));
        let spare = roster.candidates().rev();
        self.backup = seat
            .backup
            .map(id)
            .into_iter()
            .chain(spare)
            .find(|&peer| peer != host && Some(peer) != self.parent);
        self.backup.take_if(|_| host == root);

        // Candidates follow each other, so that any of them is ready to take over.
        let fellows = roster.candidates().filter(|_| roster.is_candidate(host));
        self.sources.clear();
        for peer in [self.parent, self.backup, in_use]
            .into_iter()
            .flatten()
            .chain(fellows)
            .chain(self.survivors.iter().chain(&self.rescuers).copied())
        {
            if peer != host && roster.place(peer).is_some() && !self.sources.contains(&peer) {
                self.sources.push(peer);
            }
        }
        self.neighbors.clear();
        self.neighbors
            .extend(seat.neighbors.iter().copied().map(id));
    }

    pub fn consider_survivors(&mut self, peers: impl Iterator<Item = HostId>) {
        self.survivors.clear();
        self.survivors.extend(peers.take(RESCUERS));
    }

    /// Tries a few hosts at a time, each for long enough to warm up.
    pub fn search(
        &mut self,
        search: Option<Search>,
        roster: &Roster,
        host: HostId,
        rng: &mut Rng,
        now: Time<Cpu>,
    ) {
        if search.is_some() && self.rescuers_until.is_some_and(|until| now < until) {
            return;
        }
        self.rescuers.clear();
        self.rescuers_until =
            search.map(|_| now + nanos(roster.settings().estimator.warm_up) + SECOND);
        let (Some(search), Some(place)) = (search, roster.place(host)) else {
            return;
        };
        let (seats, candidates) = (roster.layout().seats(), roster.candidates().len());
        let mut others = Vec::from_iter((0..seats.len()).filter(|&other| {
            let nearer = seats[other].depth < seats[place].depth || other < candidates;
            other != place
                && (nearer || search == Search::Anywhere)
                && !self.sources.contains(&roster.members()[other].id)
        }));
        while self.rescuers.len() < RESCUERS && !others.is_empty() {
            self.rescuers
                .push(roster.members()[others.swap_remove(rng.usize(..others.len()))].id);
        }
    }

    /// Probes a second to `peer`, if it is followed.
    pub fn rate(&self, peer: HostId, in_use: Option<HostId>, roster: &Roster) -> Option<u32> {
        let probes = &roster.settings().probes;
        if [self.parent, in_use].contains(&Some(peer)) || self.neighbors.contains(&peer) {
            Some(probes.rate)
        } else {
            self.sources.contains(&peer).then_some(probes.backup_rate)
        }
    }
}
