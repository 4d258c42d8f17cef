//! What passes between links and the driver.

use std::net::SocketAddr;

use crate::base::flow::Flow;
use crate::base::host::HostId;
use crate::base::route::{PortId, RDMA_ADDRESS_LEN, RELIABLE_ENDPOINT_LEN, Route};
use crate::base::stamp::LocalStamp;
use crate::base::time::{Local, Remote};
use crate::estimator::{Constraint, Fit};

/// How a packet came.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The port that it came to.
    pub port: PortId,
    /// Whether it came over a reliable connection.
    pub reliable: bool,
    /// Its receive stamp, if it has one.
    pub stamp: Option<LocalStamp>,
    /// The UDP address that it came from. Probes need none.
    pub source: Option<SocketAddr>,
}

impl Arrival {
    /// Not over a reliable connection.
    pub fn datagram(port: PortId, stamp: Option<LocalStamp>) -> Self {
        Self {
            port,
            reliable: false,
            stamp,
            source: None,
        }
    }
}

/// Where a batch of packets must go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transmit {
    /// The recipient.
    pub to: HostId,
    /// Its UDP address, if the driver cannot know that.
    pub address: Option<SocketAddr>,
    /// Its RDMA address, if they are of no session.
    pub rdma_address: Option<[u8; RDMA_ADDRESS_LEN]>,
    /// The port that must send them.
    pub port: PortId,
    /// The flow that it must send them on, unless they are reliable.
    pub flow: Flow,
    /// Whether they go over the session's reliable connection.
    pub reliable: bool,
}

impl Transmit {
    pub(crate) fn datagrams(to: HostId, port: PortId, flow: Flow) -> Self {
        Self {
            to,
            address: None,
            rdma_address: None,
            port,
            flow,
            reliable: false,
        }
    }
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

/// Something on the link to one peer that the driver must act on or should report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkEvent {
    /// The node is about to send to the peer, so its UDP address is needed.
    Opened,
    /// The node is done with the peer.
    Closed,
    /// Probes to the peer follow.
    SessionBegan {
        /// How they travel.
        route: Route,
        /// From which port.
        port: PortId,
        /// Where to, if over RDMA.
        rdma_address: Option<[u8; RDMA_ADDRESS_LEN]>,
        /// Whether the driver must open a new reliable connection, and pass its end to
        /// [`Node::set_reliable_endpoint`](crate::Node::set_reliable_endpoint).
        reliable: bool,
    },
    /// The driver must join the session's reliable connection to this end of the peer's.
    ReliableOffered([u8; RELIABLE_ENDPOINT_LEN]),
    /// The two hosts offer no transport in common.
    NoCommonRoute,
    /// The peer answers over UDP, but no ping came back over RDMA.
    RdmaSilent {
        /// Whether the link is on UDP meanwhile.
        falls_back: bool,
    },
    /// Two running daemons use the peer's name. The first one is kept.
    DuplicateName,
    /// The peer runs on another configuration.
    ConfigDiffers,
    /// The edge's constraints contradict each other, so an assumption broke. It is refilling.
    Crossed {
        /// By how much.
        by_ns: i64,
    },
    /// The two hosts' counters differ in rate by more than `clock.max_drift_ppm` allows. The edge
    /// does without that limit from now on.
    DriftExceeded,
    /// The edge's offset stepped by less than its round trip, so that nothing crossed.
    Shifted {
        /// By how much.
        by_ns: i64,
    },
    /// The shortest round trip changed for good.
    PathChanged {
        /// What it was.
        from_ns: i64,
        /// What it is.
        to_ns: i64,
    },
    /// A step of the edge, while recording.
    Recorded(EdgeRecord),
}
