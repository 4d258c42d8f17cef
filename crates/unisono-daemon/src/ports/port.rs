//! What every port does, and what it reports.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;

use unisono_api::config::Config;
use unisono_api::status::RdmaLinkStatus;
use unisono_core::link::{LinkEvent, Transmit};
use unisono_core::route::{Offer, PortId, RELIABLE_ENDPOINT_LEN, Stamps};
use unisono_core::time::{Adapter, Cpu, Interval, Time};
use unisono_core::wire::{Batch, Header};
use unisono_core::{HostId, LocalStamp};
use unisono_net::clock::TickScale;
use unisono_net::system::SystemClock;

use crate::warnings::Warnings;

/// A way to reach peers. No method may block, and none may allocate for a probe.
pub trait Port {
    fn id(&self) -> PortId;

    /// Its adapter, and its number on that.
    fn device(&self) -> Option<(&str, u8)> {
        None
    }

    /// Adds what it can probe with.
    fn offer(&self, offer: &mut Offer);

    /// Reports what has happened since the last call, in bounded time. `is_readable` is of its descriptor.
    fn poll(&mut self, is_readable: bool, context: &mut Context<'_>);

    /// Sends packets back to back. They are lost if the way to the peer is not ready.
    fn send(&mut self, transmit: Transmit, batch: &Batch, context: &mut Context<'_>);

    fn notify(&mut self, notice: Notice, context: &mut Context<'_>);

    /// The descriptor that calls for a poll when it is readable.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;

    /// When it must be polled at the latest.
    fn wake_up(&self) -> Time<Cpu>;

    /// The error says why it cannot probe.
    fn ability(&self) -> Result<Ability<'_>, &str>;

    /// What it knows of its link to `peer`, if it keeps links.
    fn link_status(&self, _peer: HostId) -> Option<RdmaLinkStatus> {
        None
    }

    /// What is odd about the way to `peer`.
    fn oddities(&self, _peer: HostId) -> Option<Oddities> {
        None
    }

    /// Its adapter's counter, if programs may have stamps on one.
    fn adapter(&mut self) -> Option<AdapterScale<'_>> {
        None
    }
}

/// What the page must know of an adapter's counter.
#[derive(Clone, Copy, Debug)]
pub struct AdapterScale<'a> {
    pub port: u8,
    pub device: &'a str,
    /// With its mask. None unless the counter is being followed.
    pub scale: Option<(TickScale<Adapter>, u64)>,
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
    /// With its source, if it came over UDP.
    Received(&'a [u8], Option<LocalStamp>, Option<SocketAddr>),
    /// A packet that came over a reliable connection.
    ReceivedReliable(&'a [u8], Option<LocalStamp>),
    Sent(Header, LocalStamp),
    /// A send on the RDMA port with this number: the instant before posting, and the completion's stamp.
    Completed(Header, u8, (Time<Cpu>, Time<Adapter>)),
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
    /// An event of the link to this peer. `Opened` comes again when its address may have changed.
    Link(HostId, LinkEvent),
    SystemClockStepped,
    /// The node was refreshed. That happens a few times a second, which suits slow upkeep.
    Refreshed,
}

/// What only a port can see of the way to a peer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Oddities {
    /// Where its hellos come from, and its listed address, if those differ.
    pub translated: Option<[IpAddr; 2]>,
    /// Whether the route gives no send stamps.
    pub is_unstamped: bool,
}

/// What a port probes with.
pub struct Ability<'a> {
    pub stamps: Stamps,
    /// Why the stamps are no better, or where they come from.
    pub reason: Option<&'a str>,
}
