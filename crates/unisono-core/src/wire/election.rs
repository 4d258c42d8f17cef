//! The messages of the root candidates' election.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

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
}

impl ElectionKind {
    /// Every kind, by its code on the wire.
    pub const ALL: [Self; 6] = [
        Self::PreVote,
        Self::PreVoteReply,
        Self::Vote,
        Self::VoteReply,
        Self::Heartbeat,
        Self::HeartbeatReply,
    ];

    /// Whether its sender asks to become the root, or to stay it.
    pub fn is_request(self) -> bool {
        matches!(self, Self::PreVote | Self::Vote | Self::Heartbeat)
    }
}

/// One message between candidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ElectionMessage {
    /// The sender's idea of the candidates and their rules. A message with another is ignored.
    pub election: u64,
    /// What it is.
    pub kind: ElectionKind,
    /// Its term, from 1 to [`ElectionMessage::MAX_TERM`].
    pub term: u64,
    /// Whether a reply says no.
    pub refused: bool,
    /// Bytes that a heartbeat asks to have echoed. The echo confirms the root, and renews its lease.
    pub question: Option<[u8; 8]>,
    /// With that echo: for how long the sender has confirmed no other root, at least.
    pub sole_for_ms: u32,
}

impl ElectionMessage {
    /// The highest term.
    pub const MAX_TERM: u64 = 1 << 53;
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct RawElection {
    election: U64,
    term: U64,
    question: [u8; 8],
    kind: u8,
    refused: u8,
    has_question: u8,
    sole_for_ms: U32,
}

impl RawElection {
    pub fn encode(message: &ElectionMessage) -> Self {
        Self {
            election: message.election.into(),
            term: message.term.into(),
            question: message.question.unwrap_or_default(),
            kind: message.kind as u8,
            refused: message.refused.into(),
            has_question: message.question.is_some().into(),
            sole_for_ms: message.sole_for_ms.into(),
        }
    }

    pub fn decode(&self) -> Option<ElectionMessage> {
        Some(ElectionMessage {
            election: self.election.get(),
            kind: *ElectionKind::ALL.get(usize::from(self.kind))?,
            term: Some(self.term.get())
                .filter(|term| (1..=ElectionMessage::MAX_TERM).contains(term))?,
            refused: self.refused != 0,
            question: (self.has_question != 0).then_some(self.question),
            sole_for_ms: self.sole_for_ms.get(),
        })
    }
}
