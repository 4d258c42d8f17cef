//! The messages of the root candidates' election.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

/// The kinds of message, as in Raft.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum MotionKind {
    PreVote,
    PreVoteReply,
    Vote,
    VoteReply,
    Heartbeat,
    HeartbeatReply,
}

/// One message between candidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Motion {
    /// The sender's idea of the candidates and their rules. Other councils' messages are ignored.
    pub council: u64,
    /// What it is.
    pub kind: MotionKind,
    /// Its term, from 1 to [`Motion::MAX_TERM`].
    pub term: u64,
    /// Whether a reply says no.
    pub refused: bool,
    /// What a heartbeat asks to have echoed, to renew the lease.
    pub question: Option<[u8; 8]>,
    /// With that echo: for how long the sender has confirmed no other root, at least.
    pub sole_for_ms: u32,
}

impl Motion {
    /// The highest term.
    pub const MAX_TERM: u64 = 1 << 53;
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct RawMotion {
    council: U64,
    term: U64,
    question: [u8; 8],
    kind: u8,
    refused: u8,
    has_question: u8,
    sole_for_ms: U32,
}

impl RawMotion {
    pub fn encode(motion: &Motion) -> Self {
        Self {
            council: motion.council.into(),
            term: motion.term.into(),
            question: motion.question.unwrap_or_default(),
            kind: motion.kind as u8,
            refused: motion.refused.into(),
            has_question: motion.question.is_some().into(),
            sole_for_ms: motion.sole_for_ms.into(),
        }
    }

    pub fn decode(&self) -> Option<Motion> {
        use MotionKind::*;
        Some(Motion {
            council: self.council.get(),
            kind: *[
                PreVote,
                PreVoteReply,
                Vote,
                VoteReply,
                Heartbeat,
                HeartbeatReply,
            ]
            .get(usize::from(self.kind))?,
            term: Some(self.term.get()).filter(|term| (1..=Motion::MAX_TERM).contains(term))?,
            refused: self.refused != 0,
            question: (self.has_question != 0).then_some(self.question),
            sole_for_ms: self.sole_for_ms.get(),
        })
    }
}
