//! The candidates as their own log has them. The configuration names only the first ones, the *founders*.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::rules::Rules;
use crate::base::host::HostId;

/// The most candidates.
pub const MAX_VOTERS: usize = 5;

/// A host together with its disk. With an empty state directory it draws a new nonce, and is a new voter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VoterId {
    /// The host.
    pub host: HostId,
    /// It is 0 for a founder that was absent at the founding.
    pub nonce: u32,
}

/// An entry of the log. A voter comes in two steps, so that it has caught up before a majority needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// The entry with which a leader begins.
    Nothing,
    /// Adds a *learner*, which gets the log and has no vote.
    AddLearner(VoterId),
    /// Makes the learner a voter.
    Promote(VoterId),
    /// Removes a voter or the learner.
    Remove(VoterId),
    /// Puts other rules in force.
    SetRules(Rules),
}

/// The outcome of the log's committed entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// Drawn at the founding, and never 0.
    pub cluster: u32,
    /// The cluster whose place this one took, because that had lost its majority; or 0.
    pub replaces: u32,
    /// The configuration's `generation` at the founding.
    pub generation: u32,
    /// The rules in force.
    pub rules: Rules,
    /// The low 32 bits of the second of the founding.
    pub founded: u32,
    /// The number of the last entry.
    pub index: u64,
    /// Its term.
    pub term: u64,
    /// In no order.
    pub voters: [Option<VoterId>; MAX_VOTERS],
    /// The host that is about to become one.
    pub learner: Option<VoterId>,
}

impl Membership {
    /// The voters.
    pub fn voters(&self) -> impl Iterator<Item = VoterId> + Clone + use<> {
        self.voters.into_iter().flatten()
    }

    /// The voters' hosts. A learner that is about to make their number odd counts, so that the names
    /// stay the same while a host with a new disk takes its own place.
    pub(crate) fn candidates(&self) -> impl Iterator<Item = HostId> + Clone + use<> {
        let is_next = |it: &VoterId| {
            self.voters().count().is_multiple_of(2)
                && self.voters().all(|voter| voter.host != it.host)
        };
        self.voters()
            .chain(self.learner.filter(is_next))
            .map(|it| it.host)
    }

    /// Whether it is as first founded: no leader has committed an entry.
    pub(crate) fn is_draft(&self) -> bool {
        (self.index, self.replaces) == (1, 0)
    }

    /// The voters and the learner.
    pub(crate) fn members(&self) -> impl Iterator<Item = VoterId> + use<> {
        self.voters().chain(self.learner)
    }

    pub(crate) fn contains(&self, id: VoterId) -> bool {
        self.members().any(|member| member == id)
    }

    /// Applies the next entry. Returns whether it changed the members: one that makes no sense does not.
    pub(crate) fn apply(&mut self, term: u64, change: Change) -> bool {
        let before = (self.voters, self.learner);
        (self.index, self.term) = (self.index + 1, term);
        match change {
            Change::AddLearner(id) if self.learner.is_none() && !self.contains(id) => {
                self.learner = Some(id)
            }
            Change::Promote(id) if self.learner == Some(id) => {
                if let Some(free) = self.voters.iter_mut().find(|it| it.is_none()) {
                    *free = self.learner.take();
                }
            }
            Change::Remove(id) if self.voters().any(|other| other != id) => {
                for place in self.voters.iter_mut().chain([&mut self.learner]) {
                    place.take_if(|it| *it == id);
                }
            }
            Change::SetRules(rules) => self.rules = rules,
            _ => {}
        }
        before != (self.voters, self.learner)
    }
}

/// What every host tells its peers once a second, and when it changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Announcement {
    /// The sender's own. It is 0 while its disk may still hold an older one.
    pub nonce: u32,
    /// What it knows of the candidates.
    pub membership: Option<Membership>,
    /// The seconds since the founding, if the sender has fresh time from that cluster's root.
    pub age: Option<u32>,
    /// Whether that cluster was founded only just now, by hosts that knew of no other.
    pub is_new: bool,
    /// Whether the sender asks not to be a candidate.
    pub is_retiring: bool,
}

impl Announcement {
    /// Whether `host`, which sent it, has a place in its membership.
    pub(crate) fn is_of_member(&self, host: HostId) -> bool {
        let nonce = self.nonce;
        (self.membership).is_some_and(|it| it.contains(VoterId { host, nonce }))
    }
}

/// Where a host that has joined can be reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    /// Its name.
    pub name: String,
    /// Its address.
    pub address: SocketAddr,
}
