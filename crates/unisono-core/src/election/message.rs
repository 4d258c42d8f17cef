//! Converts between the `raft` crate's messages and the wire's.

use raft::eraftpb::{Message, MessageType};

use super::log::{change_of, entry, raft_id};
use crate::membership::voters::VoterId;
use crate::wire::{ElectionKind, ElectionMessage};

/// By [`ElectionKind`].
const TYPES: [MessageType; ElectionKind::ALL.len()] = [
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgTimeoutNow,
];

/// Without the lease that a heartbeat asks for, or the confirmation that its reply may bring.
pub(super) fn to_wire(
    message: &Message,
    cluster: u32,
    [from, to]: [VoterId; 2],
) -> Option<ElectionMessage> {
    let kind = ElectionKind::ALL[TYPES.iter().position(|&it| it == message.msg_type)?];
    Some(ElectionMessage {
        cluster,
        nonces: [from.nonce, to.nonce],
        kind,
        term: message.term,
        flag: message.reject || message.context == raft::CAMPAIGN_TRANSFER,
        question: message.context.as_ref().try_into().ok(),
        span_ms: 0,
        position: [message.index, message.log_term],
        commit: match kind {
            ElectionKind::AppendReply => message.reject_hint,
            _ => message.commit,
        },
        entry: (message.entries.first()).map(|entry| (entry.term, change_of(entry))),
    })
}

/// `last_index` is that of the recipient's log. The crate panics at a message that goes beyond it.
pub(super) fn from_wire(
    message: &ElectionMessage,
    [from, to]: [VoterId; 2],
    last_index: u64,
) -> Option<Message> {
    let ([index, log_term], kind) = (message.position, message.kind);
    let mut step = Message {
        msg_type: TYPES[kind as usize],
        from: raft_id(from),
        to: raft_id(to),
        term: message.term,
        reject: message.flag && !kind.is_request(),
        index,
        log_term,
        context: message.question.map(Vec::from).unwrap_or_default().into(),
        ..Message::default()
    };
    match kind {
        ElectionKind::Vote if message.flag => step.context = raft::CAMPAIGN_TRANSFER.into(),
        ElectionKind::Heartbeat => step.commit = message.commit.min(last_index),
        // The crate takes an entry beyond the log's end for one of term 0.
        ElectionKind::Append if log_term == 0 => return None,
        ElectionKind::Append => {
            step.commit = message.commit;
            step.entries = Vec::from_iter(message.entry.map(|it| entry(index + 1, it))).into();
        }
        ElectionKind::AppendReply if index > last_index => return None,
        ElectionKind::AppendReply => step.reject_hint = message.commit.min(last_index),
        _ => {}
    }
    Some(step)
}
