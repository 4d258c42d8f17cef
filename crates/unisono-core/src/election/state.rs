//! This host's part in the election, as it becomes a candidate or stops being one.

use std::collections::VecDeque;

use super::lease::Lease;
use super::turn::Health;
use super::voter::{Vote, Voter};
use crate::base::host::HostId;
use crate::base::time::{Cpu, Time};
use crate::membership::roster::Roster;
use crate::wire::ElectionMessage;

/// What the election asks of the driver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ElectionEvent {
    /// Store this durably, then pass it to [`Node::vote_stored`](crate::Node::vote_stored).
    /// Until then this candidate is silent.
    StoreVote(Vote),
}

#[derive(Debug)]
pub(crate) struct Election {
    /// None unless this host is a candidate.
    voter: Option<Voter>,
    /// What it goes on from if it becomes one again.
    last_vote: Vote,
    /// A lone candidate has nobody to give its vote to twice, and so need not store it.
    must_store: bool,
    pub events: VecDeque<ElectionEvent>,
}

impl Election {
    pub fn new(roster: &Roster, host: HostId, stored: Vote, now: Time<Cpu>) -> Self {
        Self {
            voter: Voter::new(roster, host, stored, now),
            last_vote: stored,
            must_store: roster.candidates().len() > 1,
            events: VecDeque::new(),
        }
    }

    /// Begins anew with other candidates or rules, and keeps only the vote.
    pub fn restart(&mut self, roster: &Roster, host: HostId, now: Time<Cpu>) {
        let vote = self.voter.as_ref().map_or(self.last_vote, Voter::vote);
        let events = std::mem::take(&mut self.events);
        *self = Self::new(roster, host, vote, now);
        self.events = events;
    }

    /// This host's lease, if it is the elected root.
    pub fn lease(&self) -> Option<Lease> {
        self.voter.as_ref()?.lease()
    }

    /// Call once a slice. If this host has stepped down in the term `spent`, it asks for the next.
    pub fn tick(&mut self, spent: Option<u64>, health: Health, now: Time<Cpu>) {
        if let Some(voter) = &mut self.voter {
            if voter.lease().is_some_and(|lease| Some(lease.term) == spent) {
                voter.stand_again();
            }
            voter.tick(health, now);
        }
    }

    pub fn receive(&mut self, from: HostId, message: &ElectionMessage, now: Time<Cpu>) {
        if let Some(voter) = &mut self.voter {
            voter.receive(from, message, now);
        }
    }

    pub fn vote_stored(&mut self, vote: Vote) {
        self.voter.iter_mut().for_each(|voter| voter.stored(vote));
    }

    /// Asks for a changed vote to be stored, and gives the messages that may go out.
    pub fn flush(&mut self) -> impl Iterator<Item = (HostId, ElectionMessage)> {
        let unstored = self.voter.as_mut().and_then(Voter::take_unstored);
        let unstored = unstored.filter(|_| self.must_store);
        self.events.extend(unstored.map(ElectionEvent::StoreVote));
        self.voter.iter_mut().flat_map(Voter::take_messages)
    }

    pub fn skip_wait_for_old_lease(&mut self) {
        (self.voter.iter_mut()).for_each(Voter::skip_wait_for_old_lease);
    }
}
