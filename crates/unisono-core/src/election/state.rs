//! This host's part in the election, as it learns of its cluster and becomes a candidate or stops being one.

use std::collections::VecDeque;

use fastrand::Rng;

use super::confirmation::Confirmations;
use super::founding::{Founder, Heard, Tie, completed, is_lost, yields};
use super::lease::Lease;
use super::log::Vote;
use super::steward::{Facts, Steward};
use super::turn::{Health, Turn};
use super::voter::Voter;
use crate::base::host::HostId;
use crate::base::time::{Cpu, SECOND, Time};
use crate::membership::roster::Roster;
use crate::membership::voters::{Announcement, Contact, Membership, VoterId};
use crate::wire::ElectionMessage;

/// For this long after a host has first learned of a cluster, that counts as new to it.
const NEW: i64 = 4 * SECOND;
/// A host gives its cluster this long to elect a root, before it leaves for one that has a root.
const PATIENCE: i64 = 10 * SECOND;

/// What the election asks of the driver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ElectionEvent {
    /// Store [`Node::vote`](crate::Node::vote) durably, then pass it to
    /// [`Node::vote_stored`](crate::Node::vote_stored). Until then this host casts no vote.
    StoreVote,
    /// This host has left its cluster for an older one, which it had been cut off from.
    Yielded,
    /// Most candidates have lost their state directories, or are no longer listed. Others take their place.
    CandidatesLost,
}

#[derive(Debug)]
pub(crate) struct Election {
    host: HostId,
    /// As of the last change. The voter's own may be newer.
    vote: Vote,
    stored: Vote,
    asked_to_store: Vote,
    /// Whether a restart would bring back the nonce that this host has given up.
    may_return: bool,
    /// When it last had fresh time from its own cluster.
    last_synced: Time<Cpu>,
    /// None unless this host is a voter or a learner.
    voter: Option<Voter>,
    /// They outlive any voter, since they guard what this host confirmed under any nonce.
    confirmations: Confirmations,
    turn: Turn,
    heard: Heard,
    founder: Founder,
    /// None unless this host leads.
    steward: Option<Steward>,
    health: Health,
    /// When this host came to its cluster, and whether that was founded then.
    came: (Time<Cpu>, bool),
    /// Whether an operator has asked that this host be no candidate.
    pub is_retiring: bool,
    rng: Rng,
    pub events: VecDeque<ElectionEvent>,
}

impl Election {
    pub fn new(roster: &Roster, host: HostId, stored: Vote, mut rng: Rng, now: Time<Cpu>) -> Self {
        let mut vote = stored.clone();
        vote.term = vote.term.clamp(1, ElectionMessage::MAX_TERM);
        if vote.nonce == 0 {
            vote.nonce = rng.u32(1..);
        }
        let settings = roster.settings();
        let longest = stored.longest_lease(settings).max(settings.lease());
        let mut election = Self {
            host,
            turn: Turn::new(vote.term > 1, now),
            vote,
            asked_to_store: stored.clone(),
            stored,
            may_return: false,
            last_synced: Time::MIN,
            voter: None,
            confirmations: Confirmations::new(longest, now),
            heard: Heard::default(),
            founder: Founder::default(),
            steward: None,
            health: Health::default(),
            came: (Time::MIN, false),
            is_retiring: false,
            rng,
            events: VecDeque::new(),
        };
        election.start_voter(roster, now);
        election.reconfigure(roster, now);
        election
    }

    /// Leaves a cluster of an older generation, or without the fixed root.
    pub fn reconfigure(&mut self, roster: &Roster, now: Time<Cpu>) {
        if self.membership().is_some_and(|it| !roster.accepts(&it)) {
            self.adopt(None, roster, now);
        }
    }

    pub fn vote(&self) -> &Vote {
        self.voter.as_ref().map_or(&self.vote, Voter::vote)
    }

    pub fn membership(&self) -> Option<Membership> {
        self.vote().membership
    }

    fn id(&self) -> VoterId {
        let (host, nonce) = (self.host, self.vote().nonce);
        VoterId { host, nonce }
    }

    /// This host's lease, if it is the elected root.
    pub fn lease(&self) -> Option<Lease> {
        let (mut lease, membership) = self.voter.as_ref()?.lease().zip(self.membership())?;
        lease.gives_notice = self.steward.as_ref().is_some_and(|it| it.notice.is_some());
        let has_come = |voter: &VoterId| {
            voter.nonce != 0 || membership.learner.is_some_and(|it| it.host == voter.host)
        };
        lease.present = membership.voters().filter(has_come).count();
        Some(lease)
    }

    /// The hosts other than the candidates that the leader must hear.
    pub fn prospects(&self) -> impl Iterator<Item = HostId> {
        let learner = self
            .membership()
            .and_then(|it| it.learner)
            .map(|it| it.host);
        (self.steward.iter()).flat_map(move |it| it.prospects.iter().copied().chain(learner))
    }

    /// Whether `host` is heard, or is this one, and still has the disk with which it became a voter.
    pub fn can_vote(&self, host: HostId) -> bool {
        let heard = self.heard.get(host).map(|it| it.nonce);
        let nonce = heard.or((host == self.host).then(|| self.vote().nonce));
        nonce.is_some_and(|nonce| {
            self.membership()
                .is_none_or(|it| it.contains(VoterId { host, nonce }))
        })
    }

    pub fn announcement(&self, now: Time<Cpu>) -> Announcement {
        let (nonce, membership) = (self.vote().nonce, self.membership());
        let synced = self.health.synced.zip(membership);
        Announcement {
            nonce: if self.may_return { 0 } else { nonce },
            membership,
            age: synced.and_then(|((cluster, second), it)| {
                (cluster == it.cluster)
                    .then(|| (second.wrapping_sub(it.founded) as i32).max(0) as u32)
            }),
            is_new: self.is_new(now),
            is_retiring: self.is_retiring,
        }
    }

    /// Takes a peer's announcement.
    pub fn hear(
        &mut self,
        peer: HostId,
        mut theirs: Announcement,
        roster: &Roster,
        now: Time<Cpu>,
    ) {
        self.heard.note(peer, theirs, now);
        theirs.membership.take_if(|it| !roster.accepts(it));
        let own = self.announcement(now);
        let tie = || Tie {
            is_settled: now - self.came.0 > NEW,
            is_patient: now - self.last_synced < PATIENCE,
            is_lost: self.is_lost(roster),
            is_free: self.is_free(now),
        };
        match (own.membership, theirs.membership) {
            (Some(mine), Some(newer)) if mine.cluster == newer.cluster => {
                let is_behind = newer.index > mine.index;
                if is_behind && !self.voter.as_mut().is_some_and(|it| it.commit(&newer, now)) {
                    self.adopt(Some(newer), roster, now);
                }
            }
            _ if yields((self.host, &own), (peer, &theirs), tie()) => {
                let is_replaced =
                    theirs.membership.map(|it| it.replaces) == own.membership.map(|it| it.cluster);
                self.events.extend(
                    own.age
                        .filter(|_| !is_replaced)
                        .map(|_| ElectionEvent::Yielded),
                );
                self.adopt(theirs.membership, roster, now);
                self.came = (now, theirs.is_new);
            }
            _ => {}
        }
    }

    /// Takes `membership` in place of the log. A host that loses its place draws a new nonce, since
    /// it could not keep what it promised under the old one.
    fn adopt(&mut self, membership: Option<Membership>, roster: &Roster, now: Time<Cpu>) {
        let (id, old, had_place) = (self.id(), self.membership(), self.voter.is_some());
        let keeps_nonce = self.is_unbound() && membership.is_some_and(|it| it.contains(id));
        if let Some(voter) = self.voter.take() {
            (self.vote, self.confirmations) = (voter.vote().clone(), voter.confirmations);
        }
        let is_same = old.map(|it| it.cluster) == membership.map(|it| it.cluster);
        let stays = is_same && membership.is_some_and(|it| it.contains(id));
        if had_place && !stays && !keeps_nonce {
            // Nothing rests on a cluster that ends as it begins, so that needs no working disk.
            let was_brief = self.is_new(now) && self.last_synced < self.came.0;
            (self.vote.nonce, self.may_return) = (self.rng.u32(1..), self.may_return || !was_brief);
        }
        let term = membership.map_or(0, |it| it.term);
        if term > self.vote.term || !stays {
            (self.vote.term, self.vote.voted_for) = (self.vote.term.max(term), 0);
        }
        (self.vote.membership, self.vote.entries) = (membership, Vec::new());
        self.start_voter(roster, now);
    }

    fn start_voter(&mut self, roster: &Roster, now: Time<Cpu>) {
        self.voter = Voter::new(
            self.host,
            &self.vote,
            self.confirmations,
            roster.settings(),
            now,
        );
        self.steward = None;
    }

    /// Call once a slice. If this host has stepped down in the term `spent`, it asks for the next.
    /// `bound_of` gives the bound of a host that telemetry shows as synced.
    pub fn tick(
        &mut self,
        (spent, health): (Option<u64>, Health),
        bound_of: impl Fn(HostId) -> Option<i64>,
        roster: &Roster,
        now: Time<Cpu>,
    ) {
        self.health = health;
        if self.announcement(now).age.is_some() {
            self.last_synced = now;
        }
        self.heard.forget_old(now);
        self.move_voter(spent, roster, now);
        let fixed_root = roster.fixed_root().filter(|&it| it != self.host);
        if health.root_in.is_some() && (self.is_retiring || fixed_root.is_some()) {
            self.hand_over(fixed_root, now);
        }
        let mut steward = self.steward.take().unwrap_or_default();
        if let Some(facts) = self.facts(roster) {
            steward.survey(&facts, bound_of, now);
            self.steward = Some(steward);
        }
    }

    fn move_voter(&mut self, spent: Option<u64>, roster: &Roster, now: Time<Cpu>) {
        if let Some(voter) = &mut self.voter {
            if voter.lease().is_some_and(|lease| Some(lease.term) == spent) {
                voter.stand_again();
            }
            let next = (self.turn).next(voter.silence(), self.health, (roster, self.host), now);
            voter.tick(next, now);
        }
    }

    /// None unless this host leads.
    fn facts<'a>(&'a self, roster: &'a Roster) -> Option<Facts<'a>> {
        let voter = self.voter.as_ref()?;
        let (lease, membership) = voter.lease().zip(self.membership())?;
        Some(Facts {
            own: self.id(),
            membership,
            heard: &self.heard,
            roster,
            is_root: self.health.root_in == Some(lease.term),
            keeps_own_rules: self.health.keeps_own_rules,
            is_learner_ready: membership.learner.is_some_and(|it| voter.has_caught_up(it)),
        })
    }

    pub fn receive(&mut self, from: HostId, message: &ElectionMessage, now: Time<Cpu>) {
        if let Some(voter) = &mut self.voter {
            voter.receive(from, message, now);
        }
    }

    fn confirmations(&mut self) -> &mut Confirmations {
        (self.voter.as_mut()).map_or(&mut self.confirmations, |it| &mut it.confirmations)
    }

    pub fn vote_stored(&mut self, vote: Vote, roster: &Roster) {
        self.may_return &= vote.nonce != self.vote().nonce;
        self.confirmations().longest = vote.longest_lease(roster.settings());
        self.stored = vote;
    }

    /// If this host leads, has the candidate `wanted` take over, or else any that is heard.
    pub fn hand_over(&mut self, wanted: Option<HostId>, now: Time<Cpu>) {
        let is_willing = |id: &VoterId| {
            let heard = self.heard.get(id.host).filter(|it| it.nonce == id.nonce);
            heard.is_some_and(|it| !it.is_retiring) && wanted.is_none_or(|it| it == id.host)
        };
        let successor = self
            .membership()
            .and_then(|it| it.voters().find(is_willing));
        if let Some((voter, id)) = self
            .voter
            .as_mut()
            .filter(|it| it.lease().is_some())
            .zip(successor)
        {
            voter.hand_over(id, now);
        }
    }

    fn is_new(&self, now: Time<Cpu>) -> bool {
        self.came.1 && now - self.came.0 < NEW
    }

    /// See [`Tie::is_free`]. One that has just backed a candidate lets that election run.
    fn is_free(&self, now: Time<Cpu>) -> bool {
        self.is_unbound() && (self.voter.as_ref()).is_none_or(|it| now - it.backed > SECOND)
    }

    /// Whether its cluster is a draft, in which it has cast no vote and taken no entry.
    fn is_unbound(&self) -> bool {
        let vote = self.vote();
        vote.membership.is_some_and(|it| it.is_draft())
            && vote.voted_for == 0
            && vote.entries.is_empty()
    }

    fn is_lost(&self, roster: &Roster) -> bool {
        (self.membership()).is_none_or(|it| is_lost(&it, self.id(), &self.heard, roster))
    }

    /// Acts on all that has come. The roster must have this host's present candidates.
    pub fn settle(&mut self, roster: &Roster, now: Time<Cpu>) {
        let (id, membership) = (self.id(), self.membership());
        let draft = membership.filter(|_| self.is_free(now) && !self.may_return);
        if let Some(draft) = draft.and_then(|it| completed(it, id, &self.heard)) {
            return self.adopt(Some(draft), roster, now);
        }
        let is_lost = self.is_lost(roster);
        let has_place = membership.is_some_and(|it| it.contains(id));
        if self.voter.is_some() && (is_lost || !has_place) {
            // A leader that was removed would go on, and be confirmed, as if nothing had happened.
            self.adopt(None, roster, now);
            self.vote.membership = membership;
        }
        if is_lost {
            self.found(roster, now);
        }
        let may_propose = self
            .voter
            .as_ref()
            .is_some_and(|it| it.may_propose() && *it.vote() == self.stored);
        if let Some(mut steward) = self.steward.take() {
            let change = self
                .facts(roster)
                .filter(|_| may_propose)
                .and_then(|it| steward.next(&it, now));
            if let Some((voter, change)) = self.voter.as_mut().zip(change) {
                voter.propose(change, now);
            }
            self.steward = Some(steward);
        }
    }

    fn found(&mut self, roster: &Roster, now: Time<Cpu>) {
        let (id, lost) = (self.id(), self.membership());
        let voters = self.founder.voters(id, &self.heard, roster, now);
        let Some((voters, second)) = voters.zip(self.health.second).filter(|_| !self.may_return)
        else {
            return;
        };
        let membership = Membership {
            cluster: self.rng.u32(1..),
            replaces: lost.map_or(0, |it| it.cluster),
            generation: roster.generation().max(lost.map_or(0, |it| it.generation)),
            rules: roster.rules(),
            founded: second,
            index: 1,
            term: self.vote.term,
            voters: std::array::from_fn(|place| voters.get(place).copied()),
            learner: None,
        };
        self.events
            .extend(lost.map(|_| ElectionEvent::CandidatesLost));
        self.adopt(Some(membership), roster, now);
        self.came = (now, lost.is_none());
        self.move_voter(None, roster, now);
    }

    /// Keeps the addresses of the candidates that have joined with the vote.
    pub fn note_contacts(&mut self, roster: &Roster) {
        let contact = |id: VoterId| {
            let (address, name) = (roster.joined_address(id.host)?, roster.name(id.host).into());
            Some(Contact { name, address })
        };
        let members = self.membership().into_iter().flat_map(|it| it.members());
        let contacts = members.filter_map(contact).collect();
        match &mut self.voter {
            Some(voter) => voter.set_contacts(contacts),
            None => self.vote.contacts = contacts,
        }
    }

    /// Asks for a changed vote to be stored, and gives the messages that may go out.
    pub fn flush(&mut self) -> impl Iterator<Item = (HostId, ElectionMessage)> {
        if self.asked_to_store != *self.vote() {
            self.asked_to_store = self.vote().clone();
            self.events.push_back(ElectionEvent::StoreVote);
        }
        let stored = &self.stored;
        self.voter
            .iter_mut()
            .flat_map(move |voter| voter.take_messages(stored))
    }

    /// Makes this host unsound: it confirms any root at once.
    pub fn skip_wait_for_old_lease(&mut self) {
        self.confirmations().skips_wait = true;
    }
}
