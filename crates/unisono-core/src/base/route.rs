//! What each end of a link can do, and the choice that both derive from it.

use super::stamp::ClockId;
use crate::named_enum;

/// The length of an RDMA address, which only the driver understands.
pub const RDMA_ADDRESS_LEN: usize = 48;
/// The length of one end of a reliable connection, likewise.
pub const RELIABLE_ENDPOINT_LEN: usize = 16;

named_enum! {
    /// What carries probes.
    pub enum Transport {
        /// UDP datagrams.
        Udp = "udp",
        /// RDMA unreliable datagrams.
        Rdma = "rdma",
    }
}

named_enum! {
    /// Where stamps are taken, from worst to best.
    pub enum Stamps {
        /// By the daemon, before sending and after receiving.
        User = "user",
        /// By the kernel, at the driver.
        Kernel = "kernel",
        /// By the adapter.
        Hardware = "hardware",
    }
}

/// One of this host's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortId {
    /// The UDP port.
    Udp,
    /// The RDMA port with this number.
    Rdma(u8),
}

impl PortId {
    /// What it carries.
    pub fn transport(self) -> Transport {
        match self {
            Self::Udp => Transport::Udp,
            Self::Rdma(_) => Transport::Rdma,
        }
    }
}

/// What one host can probe with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    /// Its stamps on UDP, if it probes over UDP. They are always on the CPU counter.
    pub udp: Option<Stamps>,
    /// Its RDMA port, if it probes over RDMA.
    pub rdma: Option<RdmaOffer>,
}

/// One host's RDMA port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RdmaOffer {
    /// The driver's number for it.
    pub number: u8,
    /// Where to send to.
    pub address: [u8; RDMA_ADDRESS_LEN],
    /// The length of a tick, rounded up, if the adapter stamps completions on its own counter.
    pub tick_ns: Option<u32>,
    /// How many [flows](crate::Flow) lead to it, from 1.
    pub flows: u8,
}

impl Offer {
    /// This host's stamps on `transport`, if it offers that.
    pub fn stamps(&self, transport: Transport) -> Option<Stamps> {
        match transport {
            Transport::Udp => self.udp,
            Transport::Rdma => self
                .rdma
                .map(|rdma| rdma.tick_ns.map_or(Stamps::User, |_| Stamps::Hardware)),
        }
    }

    /// The best stamps that both ends have; RDMA wins a tie. Both ends get the same answer.
    pub fn best_route(&self, other: &Self) -> Option<Route> {
        let route = |transport| {
            Some(Route {
                stamps: self.stamps(transport)?.min(other.stamps(transport)?),
                transport,
            })
        };
        route(Transport::Udp).max(route(Transport::Rdma))
    }

    /// The port that serves `transport`, and the clock of its stamps.
    pub fn port(&self, transport: Transport) -> (PortId, ClockId) {
        match self.rdma.filter(|_| transport == Transport::Rdma) {
            Some(RdmaOffer {
                number, tick_ns, ..
            }) => (
                PortId::Rdma(number),
                tick_ns.map_or(ClockId::Cpu, |_| ClockId::Adapter(number)),
            ),
            None => (PortId::Udp, ClockId::Cpu),
        }
    }
}

/// How a link is probed. Better routes compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    /// The lesser of the two ends' stamps.
    pub stamps: Stamps,
    /// What carries the probes.
    pub transport: Transport,
}
