//! What passes between a node and its driver.

use std::collections::BTreeMap;

use crate::estimator::{Constraint, Fit};
use crate::root::Ballot;
use crate::roster::HostId;
use crate::route::{RDMA_ADDRESS_LEN, RELIABLE_ENDPOINT_LEN, Route, Transport};
use crate::time::{Adapter, Cpu, Local, Remote, Time};
use crate::wire::Rejection;

/// When a packet left this host or reached it.
///
/// A transmit stamp may be early and a receive stamp late by any amount. The other way round, they
/// must be within the slack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LocalStamp {
    /// On the CPU counter.
    Cpu {
        /// The stamp.
        time: Time<Cpu>,
        /// What carrying it over from another clock may have cost, in nanoseconds.
        slack: u32,
    },
    /// On the adapter's counter.
    Adapter(Time<Adapter>),
}

/// Where a batch of packets must go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transmit {
    /// The recipient.
    pub to: HostId,
    /// What must carry them.
    pub via: Transport,
    /// Whether they go over the session's reliable connection.
    pub reliable: bool,
}

/// One step in the life of an edge. Replayed in order, the steps give the same fits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EdgeRecord {
    /// A new estimator began, on this route.
    Began(Route),
    /// It took a probe's two stamps.
    Probe(Constraint<Local, Remote>),
    /// It was fitted, with this outcome.
    Fit(Fit<Local, Remote>),
}

/// Something that the driver must act on or should report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// A step of the edge to a followed peer, while recording.
    Recorded {
        /// The peer.
        peer: HostId,
        /// The step.
        record: EdgeRecord,
    },
    /// The node is about to send to this peer, so its UDP address is needed.
    LinkOpened {
        /// The peer.
        peer: HostId,
    },
    /// The node is done with this peer.
    LinkClosed {
        /// The peer.
        peer: HostId,
    },
    /// Probes to this peer follow.
    SessionBegan {
        /// The peer.
        peer: HostId,
        /// How they travel.
        route: Route,
        /// Where to, if over RDMA.
        rdma_address: Option<[u8; RDMA_ADDRESS_LEN]>,
        /// Whether the driver must open a new reliable connection, and pass its end to
        /// [`Node::set_reliable_endpoint`](super::Node::set_reliable_endpoint).
        reliable: bool,
    },
    /// The driver must join the session's reliable connection to the peer's end.
    ReliableOffered {
        /// The peer.
        peer: HostId,
        /// Its end.
        endpoint: [u8; RELIABLE_ENDPOINT_LEN],
    },
    /// The two hosts offer no transport in common.
    NoCommonRoute {
        /// The peer.
        peer: HostId,
    },
    /// The peer answers over UDP, but no probe came over RDMA.
    RdmaSilent {
        /// The peer.
        peer: HostId,
        /// Whether the edge moves to UDP.
        falls_back: bool,
    },
    /// An edge's constraints crossed: an assumption broke. The edge is refilling.
    Crossed {
        /// The peer.
        peer: HostId,
        /// By how much.
        by_ns: i64,
    },
    /// An edge's offset stepped by less than its round trip, so that nothing crossed.
    Shifted {
        /// The peer.
        peer: HostId,
        /// By how much.
        by_ns: i64,
    },
    /// An edge's shortest round trip changed for good.
    PathChanged {
        /// The peer.
        peer: HostId,
        /// What it was.
        from_ns: i64,
        /// What it is.
        to_ns: i64,
    },
    /// The bounds through two peers do not meet. The one served now covers both.
    PathsDisagree {
        /// The peer being followed.
        peer: HostId,
        /// The other.
        other: HostId,
        /// How much wider that makes it.
        by_ns: i64,
    },
    /// All edges crossed at once, or most followers say so: this host's own counter stepped, paused or changed its rate.
    CounterJumped {
        /// By how much, at least.
        by_ns: i64,
    },
    /// Two running daemons use this peer's name. The first one is kept.
    DuplicateName {
        /// The peer.
        peer: HostId,
    },
    /// The peer runs on another configuration.
    ConfigDiffers {
        /// The peer.
        peer: HostId,
    },
    /// The driver must store this durably, then pass it to
    /// [`Node::ballot_stored`](super::Node::ballot_stored). Until then this candidate is silent.
    StoreBallot(Ballot),
    /// The adapter's counter jumped against the CPU's.
    AdapterJumped {
        /// By how much.
        by_ns: i64,
    },
}

impl Event {
    /// Whether it says that an assumption broke.
    pub fn is_alarm(&self) -> bool {
        matches!(
            self,
            Self::Crossed { .. }
                | Self::AdapterJumped { .. }
                | Self::PathsDisagree { .. }
                | Self::CounterJumped { .. }
        )
    }
}

/// Running totals.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Counters {
    /// Packets handed to the driver.
    pub sent: u64,
    /// Packets accepted.
    pub received: u64,
    /// Packets dropped, by cause.
    pub rejected: BTreeMap<Rejection, u64>,
    /// Times that an assumption was seen to break.
    pub alarms: u64,
}
