//! One candidate's part in the election, on the `raft` crate.
//!
//! Raft gives terms, votes, the log of who the candidates are, and proof that a majority still
//! follows the leader. Leases are kept apart not by terms but by [`Confirmations`], which needs no disk.

use raft::eraftpb::{Message, MessageType};
use raft::{Config, RawNode, StateRole};

use super::confirmation::Confirmations;
use super::lease::Lease;
use super::log::{Vote, conf_change, context_of, raft_id};
use super::message::{from_wire, to_wire};
use super::turn::Move;
use crate::base::host::HostId;
use crate::base::settings::Settings;
use crate::base::time::{Cpu, MILLISECOND, Time};
use crate::membership::voters::{Change, Contact, Membership, VoterId};
use crate::wire::{ElectionKind, ElectionMessage};

/// The most messages that wait for the disk.
const MAX_HELD: usize = 48;

pub(super) struct Voter {
    raft: RawNode<Vote>,
    id: VoterId,
    /// How long a root goes unconfirmed before it steps down.
    patience: i64,
    /// The lease that its configuration asks for.
    wanted_lease: i64,
    /// The lease that its heartbeats ask for, and since when.
    asking: (i64, Time<Cpu>),
    /// The lease that the last heartbeat from another asked for.
    asked_for: i64,
    pub confirmations: Confirmations,
    /// The latest time at which a candidate that confirmed this one may have confirmed another.
    rival_confirmed: Time<Cpu>,
    /// When it last told another that it would vote for it.
    pub backed: Time<Cpu>,
    /// The sender of the last message, whom this one's log may not know yet.
    last_sender: VoterId,
    outbox: Vec<(HostId, ElectionMessage)>,
    lease: Option<Lease>,
}

impl std::fmt::Debug for Voter {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Voter")
            .field("lease", &self.lease)
            .finish_non_exhaustive()
    }
}

impl Voter {
    /// None unless `host`, with the vote's nonce, has a place in its membership.
    pub fn new(
        host: HostId,
        vote: &Vote,
        confirmations: Confirmations,
        settings: &Settings,
        now: Time<Cpu>,
    ) -> Option<Self> {
        let id = VoterId {
            host,
            nonce: vote.nonce,
        };
        let membership = vote.membership.filter(|it| it.contains(id))?;
        let election_tick = settings.election_ticks();
        let config = Config {
            id: raft_id(id),
            election_tick,
            heartbeat_tick: 1,
            // A turn adds the rest.
            min_election_tick: election_tick + 1,
            max_election_tick: election_tick + 2,
            check_quorum: true,
            pre_vote: true,
            applied: membership.index,
            // One entry to a message.
            max_size_per_msg: 0,
            max_committed_size_per_ready: u64::MAX,
            ..Config::default()
        };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        Some(Self {
            raft: RawNode::new(&config, vote.clone(), &logger).ok()?,
            id,
            // Ticks come a little early or late, and it must step down at the one that ends the timeout.
            patience: settings.election_timeout() - settings.estimator.slice() / 2,
            wanted_lease: settings.lease(),
            asking: (0, now),
            asked_for: 0,
            confirmations,
            rival_confirmed: now,
            backed: Time::MIN,
            last_sender: id,
            outbox: Vec::new(),
            lease: None,
        })
    }

    pub fn lease(&self) -> Option<Lease> {
        self.lease
    }

    pub fn vote(&self) -> &Vote {
        self.raft.store()
    }

    pub fn set_contacts(&mut self, contacts: Vec<Contact>) {
        self.raft.mut_store().contacts = contacts;
    }

    fn membership(&self) -> Membership {
        self.vote().membership.unwrap_or_default()
    }

    /// The ticks since it last heard a root or stood, unless it is the leader; and whether it knows of one.
    pub fn silence(&self) -> (Option<usize>, bool) {
        let raft = &self.raft.raft;
        let ticks = (raft.state != StateRole::Leader).then_some(raft.election_elapsed);
        (ticks, raft.leader_id != raft::INVALID_ID)
    }

    /// Gives up the term, and asks for the next.
    pub fn stand_again(&mut self) {
        self.step_down(self.raft.raft.term);
        let _ = self.raft.campaign();
    }

    fn step_down(&mut self, term: u64) {
        self.raft.raft.become_follower(term, raft::INVALID_ID);
        self.lease = None;
    }

    /// Call once a slice.
    pub fn tick(&mut self, next: Move, now: Time<Cpu>) {
        // A root that hears nobody keeps the others from electing. Raft's own check of the quorum
        // can take twice as long to notice. A new root's voters may be held by an old lease.
        let longest = self.membership().rules.lease;
        let due = |lease: Lease| lease.confirmed.unwrap_or(lease.elected + longest);
        let is_unheard = self.lease.is_some_and(|it| now - due(it) > self.patience);
        if is_unheard && self.membership().voters().count() > 1 {
            self.step_down(self.raft.raft.term);
        }
        let raft = &self.raft.raft;
        match next {
            Move::Tick => _ = self.raft.tick(),
            Move::Stand if raft.state != StateRole::Candidate && raft.promotable() => {
                _ = self.raft.campaign()
            }
            _ => {}
        }
        self.advance(now);
        let length = (self.wanted_lease.min(longest)).min(self.confirmations.longest);
        if length != self.asking.0 {
            self.asking = (length, now);
        }
        let confirm =
            |it: Lease| (self.confirmations).confirm((self.id.host, it.term), length, now);
        if let Some(sole_for) = self.lease.and_then(confirm) {
            self.rival_confirmed = self.rival_confirmed.max(now - sole_for);
            // Raft's read index asks a majority to confirm the leader. The question carries the time
            // at which it was asked, which the answer echoes and the lease then runs from.
            self.raft.read_index(now.nanos().to_le_bytes().into());
            self.advance(now);
        }
    }

    pub fn receive(&mut self, host: HostId, message: &ElectionMessage, now: Time<Cpu>) {
        let [nonce, own_nonce] = message.nonces;
        // What was meant for this host's last disk would count its vote twice, or name entries that it never had.
        if (message.cluster, own_nonce) != (self.membership().cluster, self.id.nonce) {
            return;
        }
        self.last_sender = VoterId { host, nonce };
        let last_index = self.raft.raft.raft_log.last_index();
        let Some(step) = from_wire(message, [self.last_sender, self.id], last_index) else {
            return;
        };
        if message.kind == ElectionKind::Heartbeat {
            self.asked_for = i64::from(message.span_ms) * MILLISECOND;
        }
        if message.kind == ElectionKind::HeartbeatReply {
            if message.question.is_some() {
                // Timed on the other's counter, which may be the faster one.
                let sole_for = i64::from(message.span_ms) * (MILLISECOND - MILLISECOND / 256);
                self.rival_confirmed = self.rival_confirmed.max(now - sole_for);
            }
            // It may have taken committed entries from an announcement.
            let _ = self.raft.step(Message {
                msg_type: MessageType::MsgAppendResponse,
                index: message.commit.min(self.membership().index),
                from: step.from,
                to: step.to,
                term: step.term,
                ..Message::default()
            });
        }
        let _ = self.raft.step(step);
        self.advance(now);
    }

    /// Takes a peer's word that the log is committed up to `newer`. Returns false if this one's lacks that entry.
    pub fn commit(&mut self, newer: &Membership, now: Time<Cpu>) -> bool {
        let log = &mut self.raft.raft.raft_log;
        let has_entry = log.match_term(newer.index, newer.term);
        if has_entry {
            log.commit_to(newer.index);
            self.advance(now);
        }
        has_entry
    }

    /// Whether it leads, and every entry is committed.
    pub fn may_propose(&self) -> bool {
        self.lease.is_some() && self.vote().entries.is_empty()
    }

    /// Whether the leader knows that `id` has stored all its entries.
    pub fn has_caught_up(&self, id: VoterId) -> bool {
        let progress = self.raft.raft.prs().get(raft_id(id));
        progress.is_some_and(|it| it.matched >= self.membership().index)
    }

    pub fn propose(&mut self, change: Change, now: Time<Cpu>) {
        let _ = match change {
            Change::SetRules(_) => self.raft.propose(context_of(change), Vec::new()),
            _ => (self.raft).propose_conf_change(context_of(change), conf_change(change)),
        };
        self.advance(now);
    }

    /// Has the voter `id` stand at once, as soon as it has every entry.
    pub fn hand_over(&mut self, id: VoterId, now: Time<Cpu>) {
        self.raft.transfer_leader(raft_id(id));
        self.advance(now);
    }

    fn advance(&mut self, now: Time<Cpu>) {
        let term = self.raft.raft.term;
        let lease = self.lease.filter(|lease| lease.term == term);
        let is_leader = self.raft.raft.state == StateRole::Leader;
        self.lease = is_leader.then(|| lease.unwrap_or(Lease::new(term, now)));
        while self.raft.has_ready() {
            let mut ready = self.raft.ready();
            let (term, voted_for) = (self.raft.raft.term, self.raft.raft.vote);
            let vote = self.raft.mut_store();
            (vote.term, vote.voted_for) = (term, voted_for);
            vote.append(ready.entries());
            let answer = ready.read_states().last();
            let asked = answer.and_then(|answer| answer.request_ctx.first_chunk().copied());
            let committed = ready.committed_entries().len();
            let early = [ready.take_messages(), ready.take_persisted_messages()];
            let mut light = self.raft.advance_append(ready);
            for message in early.iter().flatten().chain(&light.take_messages()) {
                self.post(message, now);
            }
            for _ in 0..committed + light.committed_entries().len() {
                if let Some(change) = self.raft.mut_store().apply_next() {
                    let _ = self.raft.apply_conf_change(&change);
                }
            }
            self.raft.advance_apply();
            if let Some(asked) = asked {
                self.renew(Time::new(i64::from_le_bytes(asked)), now);
            }
        }
    }

    /// A majority has answered the question of `asked`.
    fn renew(&mut self, asked: Time<Cpu>, now: Time<Cpu>) {
        let Some(lease) = self.lease.as_mut().filter(|_| asked >= self.asking.1) else {
            return;
        };
        let length = std::mem::replace(&mut lease.length, self.asking.0);
        match lease.confirmed.replace(asked) {
            None => (lease.first_answer, lease.unrivaled_since) = (now, self.rival_confirmed),
            // The lease ran out, and another root may have moved cluster time since.
            Some(before) if before + length < self.rival_confirmed.min(asked) => {
                self.step_down(self.raft.raft.term);
            }
            Some(_) => {}
        }
    }

    fn post(&mut self, message: &Message, now: Time<Cpu>) {
        let membership = self.membership();
        let mut known = membership.members().chain([self.last_sender]);
        let to = known.find(|&id| raft_id(id) == message.to && id.nonce != 0);
        let wired = to.and_then(|to| {
            Some((
                to.host,
                to_wire(message, membership.cluster, [self.id, to])?,
            ))
        });
        let Some((to, mut message)) = wired else {
            return;
        };
        if message.kind == ElectionKind::PreVoteReply && !message.flag {
            self.backed = now;
        }
        let span = match message.kind {
            ElectionKind::Heartbeat => self.asking.0 + MILLISECOND - 1,
            ElectionKind::HeartbeatReply if message.question.is_some() => {
                let sole_for =
                    (self.confirmations).confirm((to, message.term), self.asked_for, now);
                message.question.take_if(|_| sole_for.is_none());
                sole_for.unwrap_or(0)
            }
            _ => 0,
        };
        message.span_ms = (span / MILLISECOND).clamp(0, u32::MAX.into()) as u32;
        if self.outbox.len() == MAX_HELD {
            self.outbox.remove(0);
        }
        self.outbox.push((to, message));
    }

    /// The messages that may go, given what is on the disk. A heartbeat rests only on the stored
    /// vote, and its reply on nothing, so a slow or full disk does not end a lease.
    pub fn take_messages(
        &mut self,
        stored: &Vote,
    ) -> impl Iterator<Item = (HostId, ElectionMessage)> {
        let own = self.raft.store();
        let is_stored = stored == own;
        let has_voted =
            (stored.term, stored.voted_for, stored.nonce) == (own.term, own.voted_for, own.nonce);
        let is_same =
            |it: &Membership| it.cluster == self.membership().cluster && stored.nonce == own.nonce;
        let commit = stored.membership.filter(is_same).map_or(0, |it| it.index);
        let may_go = move |(_, message): &mut (HostId, ElectionMessage)| match message.kind {
            ElectionKind::HeartbeatReply => {
                message.commit = message.commit.min(commit);
                true
            }
            ElectionKind::Heartbeat => has_voted,
            _ => is_stored,
        };
        self.outbox.extract_if(.., may_go)
    }
}
