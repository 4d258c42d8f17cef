//! What polling an endpoint reports.

/// Something that happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion<'a> {
    /// A datagram has left. Its stamp may be later than that by any amount.
    Sent(Packet<'a>),
    /// A datagram has come, from anyone on the fabric: authenticate it.
    Received(Packet<'a>),
    /// The peer's adapter has acknowledged a reliable send.
    Acknowledged(Packet<'a>),
    /// A packet has come over a reliable connection.
    ReceivedReliable(Packet<'a>),
    /// A reliable connection has failed for good, and its unacknowledged sends are lost. Both hosts
    /// must open a new one. Reported once, and usually only to the end that was sending.
    ReliableFailed(ReliableId),
    /// The datagram queue pair has failed. Open a new endpoint, and connect its peers again.
    Failed,
}

/// The packet that a completion is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// What was sent or received.
    pub payload: &'a [u8],
    /// The adapter's masked counter at the completion, if the endpoint has a clock.
    pub ticks: Option<u64>,
}

/// Names a reliable connection. It is never reused in a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReliableId(pub(super) u64);
