//! What every port does, and what it reports.

use std::fmt::Debug;
use std::os::fd::BorrowedFd;

use unisono_api::config::Config;
use unisono_api::status::RdmaLinkStatus;
use unisono_core::HostId;
use unisono_core::LocalStamp;
use unisono_core::link::Transmit;
use unisono_core::route::{Offer, PortId, RDMA_ADDRESS_LEN, RELIABLE_ENDPOINT_LEN, Stamps};
use unisono_core::time::{Adapter, Cpu, Interval, Time};
use unisono_core::wire::{Batch, Header};
use unisono_net::clock::TickScale;
use unisono_net::system::SystemClock;

use crate::warnings::Warnings;

/// A way to reach peers. No method may block, and none may allocate for a probe.
pub trait Port: Debug {
    fn id(&self) -> PortId;

    /// Adds what it can probe with.
    fn offer(&self, offer: &mut Offer);

    /// Reports what has happened since the last call, in bounded time.
    fn poll(&mut self, context: &mut Context<'_>);

    /// Sends packets back to back. They are lost if the way to the peer is not ready.
    fn send(&mut self, transmit: Transmit, batch: &Batch, context: &mut Context<'_>);

    fn notify(&mut self, notice: Notice, context: &mut Context<'_>);

    /// The descriptors that call for a poll when they are readable.
    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2];

    /// When it must be polled at the latest.
    fn wake_up(&self) -> Time<Cpu>;

    fn availability(&self) -> Availability<'_>;

    /// What it knows of its link to `peer`, if it keeps links.
    fn link_status(&self, _peer: HostId) -> Option<RdmaLinkStatus> {
        None
    }

    /// The scale and the mask of its adapter's counter, if it stamps on one.
    fn adapter_scale(&mut self) -> Option<(TickScale<Adapter>, u64)> {
        None
    }
}

/// What a port may use during a call.
pub struct Context<'a> {
    pub config: &'a Config,
    pub system: &'a mut SystemClock,
    pub warnings: &'a Warnings,
    pub emit: &'a mut dyn FnMut(PortEvent<'_>),
}

#[derive(Clone, Copy, Debug)]
pub enum PortEvent<'a> {
    Received {
        packet: &'a [u8],
        stamp: Option<LocalStamp>,
        /// Whether it came over a reliable connection.
        reliable: bool,
    },
    Sent(Header, LocalStamp),
    /// The peer's adapter acknowledged a reliable probe.
    Acknowledged(Header, LocalStamp),
    /// The counter behind the RDMA port with this number was read between two reads of the CPU's.
    ClockRead(u8, Interval<Cpu>, Time<Adapter>),
    /// This host's end of a new reliable connection.
    ReliableEndpoint(HostId, [u8; RELIABLE_ENDPOINT_LEN]),
    /// Only a new session can mend the link to this peer.
    SessionFailed(HostId),
    /// A clock was stepped, so the stamps of probes in flight cannot be trusted.
    StampsUntrusted,
    /// The port is gone. If it opens again, its counter may have another origin.
    Closed,
}

/// What every port is told. Each ignores what does not concern it.
#[derive(Clone, Copy, Debug)]
pub enum Notice {
    /// Packets to this peer follow, or its address may have changed.
    PeerAdded(HostId),
    PeerRemoved(HostId),
    SessionBegan {
        peer: HostId,
        /// The peer's, if the session runs over RDMA.
        address: Option<[u8; RDMA_ADDRESS_LEN]>,
        reliable: bool,
    },
    /// The peer's end of the session's reliable connection.
    ReliableOffered(HostId, [u8; RELIABLE_ENDPOINT_LEN]),
    SystemClockStepped,
    /// The node was refreshed. That happens a few times a second, which suits slow upkeep.
    Refreshed,
}

/// Whether a port can probe.
#[derive(Debug)]
pub enum Availability<'a> {
    /// Why not.
    Absent(&'a str),
    Present {
        /// The adapter and the number of its port.
        device: Option<(&'a str, u8)>,
        stamps: Stamps,
        /// Why the stamps are no better, or where they come from.
        reason: Option<&'a str>,
    },
}
