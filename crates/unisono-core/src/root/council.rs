//! The root candidates' election, on the `raft` crate.
//!
//! Raft gives terms, votes and proof that a majority still follows the leader. Nothing needs to be
//! replicated, so each candidate's log stays its own and log positions never travel. A candidate
//! that lost its disk then cannot be told of a log that it does not have. Since it may vote
//! twice in a term, leases are kept apart not by terms but by [`Backing`].

use raft::eraftpb::{ConfState, HardState, Message, MessageType};
use raft::storage::MemStorage;
use raft::{Config, RawNode, StateRole};

use super::backing::Backing;
use crate::roster::{HostId, Roster};
use crate::time::{Cpu, MILLISECOND, SECOND, Time};
use crate::wire::{Motion, MotionKind};

/// Other candidates leave the preferred root this long to start.
const HEAD_START: i64 = 2 * SECOND;
/// The most messages that wait for the disk.
const MAX_HELD: usize = 32;

/// What a candidate must not forget across a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ballot {
    /// The highest term seen.
    pub term: u64,
    /// The identity of the host that got this term's vote, or 0.
    pub vote: u64,
}

/// The standing of an elected root.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mandate {
    pub term: u64,
    pub elected: Time<Cpu>,
    /// A majority followed it at some time after this. Its lease runs from here.
    confirmed: Option<Time<Cpu>>,
    /// When its first confirmation came. Every earlier lease was over by then.
    first_answer: Time<Cpu>,
    /// No majority had confirmed another root since this.
    pub unrivaled_since: Time<Cpu>,
}

impl Mandate {
    /// When its lease began, if that still runs at `now`.
    pub fn lease_start(&self, now: Time<Cpu>, lease: i64) -> Option<Time<Cpu>> {
        self.confirmed.filter(|&confirmed| now < confirmed + lease)
    }

    /// Whether it holds a lease that it asked for after every earlier one was over. Taking over
    /// only then leaves a majority that can tell later roots that this one came between.
    pub fn may_take_over(&self, now: Time<Cpu>, lease: i64) -> bool {
        self.lease_start(now, lease)
            .is_some_and(|asked| asked > self.first_answer)
    }
}

pub(crate) struct Council {
    raft: RawNode<MemStorage>,
    id: u64,
    preferred: bool,
    began: Time<Cpu>,
    election_timeout: i64,
    lease: i64,
    backing: Backing,
    /// The latest time at which a candidate that confirmed this one may have confirmed another.
    rival_confirmed: Time<Cpu>,
    stored: Ballot,
    asked_to_store: Ballot,
    outbox: Vec<(HostId, Motion)>,
    mandate: Option<Mandate>,
}

impl std::fmt::Debug for Council {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Council")
            .field("mandate", &self.mandate)
            .finish_non_exhaustive()
    }
}

const KINDS: [(MotionKind, MessageType); 6] = [
    (MotionKind::PreVote, MessageType::MsgRequestPreVote),
    (
        MotionKind::PreVoteReply,
        MessageType::MsgRequestPreVoteResponse,
    ),
    (MotionKind::Vote, MessageType::MsgRequestVote),
    (MotionKind::VoteReply, MessageType::MsgRequestVoteResponse),
    (MotionKind::Heartbeat, MessageType::MsgHeartbeat),
    (
        MotionKind::HeartbeatReply,
        MessageType::MsgHeartbeatResponse,
    ),
];

impl Council {
    /// The seat of `host`, if it is a candidate.
    pub fn new(roster: &Roster, host: HostId, stored: Ballot, now: Time<Cpu>) -> Option<Self> {
        let rank = roster
            .candidates()
            .position(|candidate| candidate == host)?;
        let settings = roster.settings();
        let election_tick = (settings.election_timeout() / settings.estimator.slice()) as usize;
        // One timeout each, in the roster's order: no split votes, and nothing left to chance.
        // The preferred root is the likeliest to need replacing, so the order starts after it.
        let timeout = election_tick
            + if rank == 0 {
                roster.candidates().len()
            } else {
                rank
            };
        let config = Config {
            id: host.0,
            election_tick,
            heartbeat_tick: 1,
            min_election_tick: timeout,
            max_election_tick: timeout + 1,
            check_quorum: true,
            pre_vote: true,
            ..Config::default()
        };
        let storage = MemStorage::new_with_conf_state(ConfState::from((
            roster.candidates().map(|id| id.0),
            [],
        )));
        let stored = Ballot {
            term: stored.term.clamp(1, Motion::MAX_TERM),
            ..stored
        };
        storage.wl().set_hardstate(HardState {
            term: stored.term,
            vote: stored.vote,
            ..HardState::default()
        });
        Some(Self {
            raft: RawNode::new(
                &config,
                storage,
                &slog::Logger::root(slog::Discard, slog::o!()),
            )
            .ok()?,
            id: roster.council_id(),
            preferred: rank == 0,
            began: now,
            election_timeout: settings.election_timeout(),
            lease: settings.lease(),
            backing: Backing::new(settings.lease(), now),
            rival_confirmed: now,
            stored,
            asked_to_store: stored,
            outbox: Vec::new(),
            mandate: None,
        })
    }

    pub fn mandate(&self) -> Option<Mandate> {
        self.mandate
    }

    pub fn ballot(&self) -> Ballot {
        Ballot {
            term: self.raft.raft.term,
            vote: self.raft.raft.vote,
        }
    }

    /// Gives up the term, and asks for the next.
    pub fn stand_again(&mut self) {
        self.step_down(self.raft.raft.term);
        let _ = self.raft.campaign();
    }

    fn step_down(&mut self, term: u64) {
        self.raft.raft.become_follower(term, raft::INVALID_ID);
        self.mandate = None;
    }

    /// Makes this candidate unsound: it confirms any root at once.
    pub fn skip_wait_for_old_lease(&mut self) {
        self.backing.hold = 0;
    }

    /// Call once a slice.
    pub fn tick(&mut self, now: Time<Cpu>) {
        // A root that hears nobody keeps the others from electing. Raft's own check of the quorum
        // can take twice as long to notice. A new root's voters may be held by an old lease.
        let due = |mandate: Mandate| mandate.confirmed.unwrap_or(mandate.elected + self.lease);
        if self
            .mandate
            .is_some_and(|mandate| now - due(mandate) > self.election_timeout)
            && self.raft.raft.prs().iter().len() > 1
        {
            self.step_down(self.raft.raft.term);
        }
        let raft = &self.raft.raft;
        if now - self.began >= HEAD_START || raft.leader_id != raft::INVALID_ID {
            self.raft.tick();
        } else if self.preferred && raft.state != StateRole::Candidate {
            let _ = self.raft.campaign();
        }
        self.advance(now);
        let own = HostId(self.raft.raft.id);
        let backed = |mandate: Mandate| self.backing.confirm(own, mandate.term, now);
        if let Some(sole_for) = self.mandate.and_then(backed) {
            self.rival_confirmed = self.rival_confirmed.max(now - sole_for);
            // The question carries the time at which it was asked, and so does the answer.
            self.raft.read_index(now.nanos().to_le_bytes().into());
            self.advance(now);
        }
    }

    pub fn receive(&mut self, from: HostId, motion: &Motion, now: Time<Cpu>) {
        let raft = &self.raft.raft;
        let known = motion.council == self.id && raft.prs().get(from.0).is_some();
        let Some(&(_, msg_type)) = KINDS.iter().find(|(kind, _)| known && *kind == motion.kind)
        else {
            return;
        };
        let message = Message {
            msg_type,
            from: from.0,
            to: raft.id,
            term: motion.term,
            reject: motion.refused,
            index: raft.raft_log.last_index(),
            log_term: raft.raft_log.last_term(),
            ..Message::default()
        };
        let is_rival = |mandate: Mandate| mandate.term == motion.term;
        if motion.kind == MotionKind::Heartbeat && self.mandate.is_some_and(is_rival) {
            // Somebody voted twice. The reply, of a later term, makes the other step down too.
            self.step_down(Motion::MAX_TERM.min(motion.term + 1));
        }
        if motion.kind == MotionKind::HeartbeatReply {
            if motion.question.is_some() {
                // Timed on the other's counter, which may be the faster one.
                let sole_for = i64::from(motion.sole_for_ms) * (MILLISECOND - MILLISECOND / 256);
                self.rival_confirmed = self.rival_confirmed.max(now - sole_for);
            }
            // Following the leader is all that there is to holding its empty log.
            let _ = self.raft.step(Message {
                msg_type: MessageType::MsgAppendResponse,
                reject: false,
                ..message.clone()
            });
        }
        let context = motion.question.map(Vec::from).unwrap_or_default().into();
        let _ = self.raft.step(Message { context, ..message });
        self.advance(now);
    }

    fn advance(&mut self, now: Time<Cpu>) {
        let term = self.raft.raft.term;
        let mandate = self.mandate.filter(|mandate| mandate.term == term);
        self.mandate = (self.raft.raft.state == StateRole::Leader).then(|| {
            mandate.unwrap_or(Mandate {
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
        let Some(mandate) = &mut self.mandate else {
            return;
        };
        match mandate.confirmed.replace(asked) {
            None => (mandate.first_answer, mandate.unrivaled_since) = (now, self.rival_confirmed),
            // The lease ran out, and another root may have moved cluster time since.
            Some(before) if self.rival_confirmed > before + self.lease => {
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
        if kind == MotionKind::HeartbeatReply && question.is_some() {
            sole_for = self.backing.confirm(HostId(message.to), message.term, now);
            question.take_if(|_| sole_for.is_none());
        }
        self.outbox.push((
            HostId(message.to),
            Motion {
                council: self.id,
                kind,
                term: message.term,
                refused: message.reject,
                question,
                sole_for_ms: (sole_for.unwrap_or(0) / MILLISECOND).clamp(0, u32::MAX.into()) as u32,
            },
        ));
    }

    /// A ballot that the driver has not yet been asked to store.
    pub fn take_unstored(&mut self) -> Option<Ballot> {
        let ballot = self.ballot();
        (std::mem::replace(&mut self.asked_to_store, ballot) != ballot).then_some(ballot)
    }

    pub fn stored(&mut self, ballot: Ballot) {
        self.stored = ballot;
    }

    /// The messages to send. They wait until the ballot behind them is on disk, except for replies to
    /// the root: those rest on nothing stored, so a follower with a full disk may confirm it.
    pub fn take_motions(&mut self) -> impl Iterator<Item = (HostId, Motion)> {
        let stored = self.stored == self.ballot();
        self.outbox.extract_if(.., move |(_, motion)| {
            stored || motion.kind == MotionKind::HeartbeatReply
        })
    }
}

#[cfg(test)]
mod tests;
