//! One candidate's part in the election, on the `raft` crate.
//!
//! Raft gives terms, votes and proof that a majority still follows the leader. Nothing needs to be
//! replicated, so each candidate's log stays its own and log positions never travel. A candidate
//! that lost its disk then cannot be told of a log that it does not have. Since it may vote
//! twice in a term, leases are kept apart not by terms but by [`Confirmations`].

use raft::eraftpb::{ConfState, HardState, Message, MessageType};
use raft::storage::MemStorage;
use raft::{Config, RawNode, StateRole};

use super::confirmation::Confirmations;
use super::lease::Lease;
use super::turn::{Health, Move, Turn};
use crate::base::host::HostId;
use crate::base::time::{Cpu, MILLISECOND, Time};
use crate::membership::roster::Roster;
use crate::wire::{ElectionKind, ElectionMessage};

/// The most messages that wait for the vote to be stored.
const MAX_HELD: usize = 32;

/// What a candidate must not forget across a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vote {
    /// The highest term seen.
    pub term: u64,
    /// The identity of the host that got this term's vote, or 0.
    pub voted_for: u64,
}

pub(super) struct Voter {
    raft: RawNode<MemStorage>,
    id: u64,
    turn: Turn,
    /// How long a root goes unconfirmed before it steps down.
    patience: i64,
    lease_length: i64,
    confirmations: Confirmations,
    /// The latest time at which a candidate that confirmed this one may have confirmed another.
    rival_confirmed: Time<Cpu>,
    stored: Vote,
    asked_to_store: Vote,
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

const KINDS: [(ElectionKind, MessageType); 6] = [
    (ElectionKind::PreVote, MessageType::MsgRequestPreVote),
    (
        ElectionKind::PreVoteReply,
        MessageType::MsgRequestPreVoteResponse,
    ),
    (ElectionKind::Vote, MessageType::MsgRequestVote),
    (ElectionKind::VoteReply, MessageType::MsgRequestVoteResponse),
    (ElectionKind::Heartbeat, MessageType::MsgHeartbeat),
    (
        ElectionKind::HeartbeatReply,
        MessageType::MsgHeartbeatResponse,
    ),
];

impl Voter {
    /// None unless `host` is a candidate.
    pub fn new(roster: &Roster, host: HostId, stored: Vote, now: Time<Cpu>) -> Option<Self> {
        let turn = Turn::new(roster, host, stored.term > 1, now)?;
        let settings = roster.settings();
        let config = Config {
            id: host.0,
            election_tick: turn.least,
            heartbeat_tick: 1,
            min_election_tick: turn.timeout,
            max_election_tick: turn.timeout + 1,
            check_quorum: true,
            pre_vote: true,
            ..Config::default()
        };
        let storage = MemStorage::new_with_conf_state(ConfState::from((
            roster.candidates().map(|id| id.0),
            [],
        )));
        let stored = Vote {
            term: stored.term.clamp(1, ElectionMessage::MAX_TERM),
            ..stored
        };
        storage.wl().set_hardstate(HardState {
            term: stored.term,
            vote: stored.voted_for,
            ..HardState::default()
        });
        Some(Self {
            raft: RawNode::new(
                &config,
                storage,
                &slog::Logger::root(slog::Discard, slog::o!()),
            )
            .ok()?,
            id: roster.election_id(),
            turn,
            // Ticks come a little early or late, and it must step down at the one that ends the timeout.
            patience: settings.election_timeout() - settings.estimator.slice() / 2,
            lease_length: settings.lease(),
            confirmations: Confirmations::new(settings.lease(), now),
            rival_confirmed: now,
            stored,
            asked_to_store: stored,
            outbox: Vec::new(),
            lease: None,
        })
    }

    pub fn lease(&self) -> Option<Lease> {
        self.lease
    }

    pub fn vote(&self) -> Vote {
        Vote {
            term: self.raft.raft.term,
            voted_for: self.raft.raft.vote,
        }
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

    /// Makes this candidate unsound: it confirms any root at once.
    pub fn skip_wait_for_old_lease(&mut self) {
        self.confirmations.hold = 0;
    }

    /// Call once a slice.
    pub fn tick(&mut self, health: Health, now: Time<Cpu>) {
        // A root that hears nobody keeps the others from electing. Raft's own check of the quorum
        // can take twice as long to notice. A new root's voters may be held by an old lease.
        let due = |lease: Lease| lease.confirmed.unwrap_or(lease.elected + self.lease_length);
        if self
            .lease
            .is_some_and(|lease| now - due(lease) > self.patience)
            && self.raft.raft.prs().iter().len() > 1
        {
            self.step_down(self.raft.raft.term);
        }
        let raft = &self.raft.raft;
        let silent = (raft.state != StateRole::Leader).then_some(raft.election_elapsed);
        let knows_root = raft.leader_id != raft::INVALID_ID;
        match self.turn.next(silent, knows_root, health, now) {
            Move::Tick => _ = self.raft.tick(),
            Move::Stand if raft.state != StateRole::Candidate => _ = self.raft.campaign(),
            _ => {}
        }
        self.advance(now);
        let own = HostId(self.raft.raft.id);
        let confirm = |lease: Lease| self.confirmations.confirm(own, lease.term, now);
        if let Some(sole_for) = self.lease.and_then(confirm) {
            self.rival_confirmed = self.rival_confirmed.max(now - sole_for);
            // Raft's read index asks a majority to confirm the leader. The question carries the time
            // at which it was asked, which the answer echoes and the lease then runs from.
            self.raft.read_index(now.nanos().to_le_bytes().into());
            self.advance(now);
        }
    }

    pub fn receive(&mut self, from: HostId, message: &ElectionMessage, now: Time<Cpu>) {
        let raft = &self.raft.raft;
        let known = message.election == self.id && raft.prs().get(from.0).is_some();
        let Some(&(_, msg_type)) = KINDS
            .iter()
            .find(|(kind, _)| known && *kind == message.kind)
        else {
            return;
        };
        let step = Message {
            msg_type,
            from: from.0,
            to: raft.id,
            term: message.term,
            reject: message.refused,
            index: raft.raft_log.last_index(),
            log_term: raft.raft_log.last_term(),
            ..Message::default()
        };
        let is_rival = |lease: Lease| lease.term == message.term;
        if message.kind == ElectionKind::Heartbeat && self.lease.is_some_and(is_rival) {
            // Somebody voted twice. The reply, of a later term, makes the other step down too.
            self.step_down(ElectionMessage::MAX_TERM.min(message.term + 1));
        }
        if message.kind == ElectionKind::HeartbeatReply {
            if message.question.is_some() {
                // Timed on the other's counter, which may be the faster one.
                let sole_for = i64::from(message.sole_for_ms) * (MILLISECOND - MILLISECOND / 256);
                self.rival_confirmed = self.rival_confirmed.max(now - sole_for);
            }
            // The log is empty, so a host that follows the leader has all of it.
            let _ = self.raft.step(Message {
                msg_type: MessageType::MsgAppendResponse,
                reject: false,
                ..step.clone()
            });
        }
        let context = message.question.map(Vec::from).unwrap_or_default().into();
        let _ = self.raft.step(Message { context, ..step });
        self.advance(now);
    }

    fn advance(&mut self, now: Time<Cpu>) {
        let term = self.raft.raft.term;
        let lease = self.lease.filter(|lease| lease.term == term);
        self.lease = (self.raft.raft.state == StateRole::Leader).then(|| {
            lease.unwrap_or(Lease {
                term,
                elected: now,
                confirmed: None,
                first_answer: Time::MAX,
                unrivaled_since: Time::MAX,
            })
        });
        while self.raft.has_ready() {
            let mut ready = self.raft.ready();
            let _ = self.raft.store().wl().append(ready.entries());
            let answer = ready.read_states().last();
            let asked = answer.and_then(|answer| answer.request_ctx.first_chunk().copied());
            let messages = [
                ready.take_messages(),
                ready.take_persisted_messages(),
                self.raft.advance(ready).take_messages(),
            ];
            messages
                .iter()
                .flatten()
                .for_each(|message| self.post(message, now));
            if let Some(asked) = asked {
                self.renew(Time::new(i64::from_le_bytes(asked)), now);
            }
        }
    }

    /// A majority has answered the question of `asked`.
    fn renew(&mut self, asked: Time<Cpu>, now: Time<Cpu>) {
        let Some(lease) = &mut self.lease else {
            return;
        };
        match lease.confirmed.replace(asked) {
            None => (lease.first_answer, lease.unrivaled_since) = (now, self.rival_confirmed),
            // The lease ran out, and another root may have moved cluster time since.
            Some(before) if self.rival_confirmed > before + self.lease_length => {
                self.step_down(self.raft.raft.term);
            }
            Some(_) => {}
        }
    }

    fn post(&mut self, message: &Message, now: Time<Cpu>) {
        let msg_type = match message.msg_type {
            MessageType::MsgAppend => MessageType::MsgHeartbeat,
            MessageType::MsgAppendResponse => MessageType::MsgHeartbeatResponse,
            other => other,
        };
        let Some(&(kind, _)) = KINDS.iter().find(|(_, known)| *known == msg_type) else {
            return;
        };
        if self.outbox.len() == MAX_HELD {
            self.outbox.remove(0);
        }
        let mut question = message.context.as_ref().try_into().ok();
        let mut sole_for = None;
        if kind == ElectionKind::HeartbeatReply && question.is_some() {
            sole_for = self
                .confirmations
                .confirm(HostId(message.to), message.term, now);
            question.take_if(|_| sole_for.is_none());
        }
        self.outbox.push((
            HostId(message.to),
            ElectionMessage {
                election: self.id,
                kind,
                term: message.term,
                refused: message.reject,
                question,
                sole_for_ms: (sole_for.unwrap_or(0) / MILLISECOND).clamp(0, u32::MAX.into()) as u32,
            },
        ));
    }

    /// A vote that the driver has not yet been asked to store.
    pub fn take_unstored(&mut self) -> Option<Vote> {
        let vote = self.vote();
        (std::mem::replace(&mut self.asked_to_store, vote) != vote).then_some(vote)
    }

    pub fn stored(&mut self, vote: Vote) {
        self.stored = vote;
    }

    /// The messages to send. They wait until the vote behind them is on disk, except for replies to
    /// the root: those rest on nothing stored, so a follower with a full disk may confirm it.
    pub fn take_messages(&mut self) -> impl Iterator<Item = (HostId, ElectionMessage)> {
        let stored = self.stored == self.vote();
        self.outbox.extract_if(.., move |(_, message)| {
            stored || message.kind == ElectionKind::HeartbeatReply
        })
    }
}

#[cfg(test)]
mod tests;
