//! The messages of the root candidates' election. They are Raft's, in a format of our own.

use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use crate::base::host::HostId;
use crate::membership::rules::Rules;
use crate::membership::voters::{Change, VoterId};

/// The kinds of message, as in Raft.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum ElectionKind {
    PreVote,
    PreVoteReply,
    Vote,
    VoteReply,
    Heartbeat,
    HeartbeatReply,
    Append,
    AppendReply,
    /// Asks its recipient to stand at once.
    TakeOver,
}

impl ElectionKind {
    /// Every kind, by its code on the wire.
    pub const ALL: [Self; 9] = [
        Self::PreVote,
        Self::PreVoteReply,
        Self::Vote,
        Self::VoteReply,
        Self::Heartbeat,
        Self::HeartbeatReply,
        Self::Append,
        Self::AppendReply,
        Self::TakeOver,
    ];

    /// Whether its sender asks to become the root, or to stay it.
    pub fn is_request(self) -> bool {
        matches!(
            self,
            Self::PreVote | Self::Vote | Self::Heartbeat | Self::Append
        )
    }
}

/// One message between candidates. No term or index is above [`ElectionMessage::MAX_TERM`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ElectionMessage {
    /// The cluster's id. A message of another is ignored.
    pub cluster: u32,
    /// The nonces of the voter that sends it, and of the one that it is for.
    pub nonces: [u32; 2],
    /// What it is.
    pub kind: ElectionKind,
    /// Its term, from 1.
    pub term: u64,
    /// Whether a reply says no, or a vote is asked for at the root's wish.
    pub flag: bool,
    /// Bytes that a heartbeat asks to have echoed. The echo confirms the root, and renews its lease.
    pub question: Option<[u8; 8]>,
    /// With the question, how long the lease will be. With the echo, for how long the sender has confirmed no other root.
    pub span_ms: u32,
    /// An index and a term: of a candidate's last entry, of the one before an append's, or of a reply's.
    pub position: [u64; 2],
    /// How far the log is committed. In a refused append, where the sender's may match.
    pub commit: u64,
    /// What an append brings, with its term.
    pub entry: Option<(u64, Change)>,
}

impl ElectionMessage {
    /// The highest term.
    pub const MAX_TERM: u64 = 1 << 53;
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct RawVoter {
    /// 0 if there is none.
    host: U64,
    nonce: U32,
}

impl RawVoter {
    pub fn encode(id: Option<VoterId>) -> Self {
        let (host, nonce) = id.map_or((0, 0), |id| (id.host.0, id.nonce));
        let (host, nonce) = (host.into(), nonce.into());
        Self { host, nonce }
    }

    pub fn decode(self) -> Option<VoterId> {
        let (host, nonce) = (HostId(self.host.get()), self.nonce.get());
        (host.0 != 0).then_some(VoterId { host, nonce })
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct RawRules {
    lease: I64,
    max_age: I64,
    rate: U32,
    ramp: U32,
}

impl RawRules {
    pub fn encode(rules: Rules) -> Self {
        Self {
            lease: rules.lease.into(),
            max_age: rules.max_age.into(),
            rate: rules.rate.into(),
            ramp: rules.ramp.into(),
        }
    }

    pub fn decode(self) -> Rules {
        Rules {
            lease: self.lease.get(),
            max_age: self.max_age.get(),
            rate: self.rate.get(),
            ramp: self.ramp.get(),
        }
    }
}

/// An entry of the log, without its term.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct RawChange {
    kind: u8,
    voter: RawVoter,
    rules: RawRules,
}

impl RawChange {
    pub fn encode(change: Change) -> Self {
        let (kind, voter, rules) = match change {
            Change::Nothing => (0, None, None),
            Change::AddLearner(id) => (1, Some(id), None),
            Change::Promote(id) => (2, Some(id), None),
            Change::Remove(id) => (3, Some(id), None),
            Change::SetRules(rules) => (4, None, Some(rules)),
        };
        Self {
            kind,
            voter: RawVoter::encode(voter),
            rules: RawRules::encode(rules.unwrap_or_default()),
        }
    }

    pub fn decode(self) -> Option<Change> {
        match (self.kind, self.voter.decode()) {
            (0, _) => Some(Change::Nothing),
            (1, id) => id.map(Change::AddLearner),
            (2, id) => id.map(Change::Promote),
            (3, id) => id.map(Change::Remove),
            (4, _) => (Some(self.rules.decode()).filter(Rules::is_sound)).map(Change::SetRules),
            _ => None,
        }
    }
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct RawElection {
    cluster: U32,
    nonces: [U32; 2],
    term: U64,
    question: [u8; 8],
    kind: u8,
    flag: u8,
    has_question: u8,
    span_ms: U32,
    position: [U64; 2],
    commit: U64,
    /// 0 if there is no entry.
    entry_term: U64,
    entry: RawChange,
}

impl RawElection {
    pub fn encode(message: &ElectionMessage) -> Self {
        let (entry_term, entry) = message.entry.unwrap_or((0, Change::Nothing));
        Self {
            cluster: message.cluster.into(),
            nonces: message.nonces.map(Into::into),
            term: message.term.into(),
            question: message.question.unwrap_or_default(),
            kind: message.kind as u8,
            flag: message.flag.into(),
            has_question: message.question.is_some().into(),
            span_ms: message.span_ms.into(),
            position: message.position.map(Into::into),
            commit: message.commit.into(),
            entry_term: entry_term.into(),
            entry: RawChange::encode(entry),
        }
    }

    pub fn decode(&self) -> Option<ElectionMessage> {
        let number = |raw: U64| Some(raw.get()).filter(|&it| it <= ElectionMessage::MAX_TERM);
        Some(ElectionMessage {
            cluster: self.cluster.get(),
            nonces: self.nonces.map(U32::get),
            kind: *ElectionKind::ALL.get(usize::from(self.kind))?,
            term: number(self.term).filter(|&term| term > 0)?,
            flag: self.flag != 0,
            question: (self.has_question != 0).then_some(self.question),
            span_ms: self.span_ms.get(),
            position: [number(self.position[0])?, number(self.position[1])?],
            commit: number(self.commit)?,
            entry: match number(self.entry_term)? {
                0 => None,
                term => Some((term, self.entry.decode()?)),
            },
        })
    }
}
