//! What each end of a link can do, and the choice that both derive from it.

use super::stamp::ClockId;
use crate::named_enum;

/// The length of an RDMA address, which only the driver understands.
pub const RDMA_ADDRESS_LEN: usize = 36;
/// The length of one end of a reliable connection, likewise.
pub const RELIABLE_ENDPOINT_LEN: usize = 16;
/// The most RDMA ports that a host uses.
pub const MAX_RDMA_PORTS: usize = 16;

/// The numbers of one of this host's RDMA ports, and of one of a peer's.
pub type Rail = [u8; 2];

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
    /// The two ends of a rail, or else of UDP.
    pub(crate) fn pair(rail: Option<Rail>) -> [Self; 2] {
        rail.map_or([Self::Udp; 2], |rail| rail.map(Self::Rdma))
    }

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
    /// Its RDMA ports, by their numbers.
    pub rdma: [Option<RdmaOffer>; MAX_RDMA_PORTS],
}

/// One RDMA port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RdmaOffer {
    /// Where to send to, while it is up.
    pub address: Option<[u8; RDMA_ADDRESS_LEN]>,
    /// The length of a tick, rounded up, if the adapter stamps completions on its own counter.
    pub tick_ns: Option<u32>,
    /// How many [flows](crate::Flow) lead to it, from 1.
    pub flows: u8,
    /// Of ports that work equally well, a lower rank is used first.
    pub rank: u8,
}

impl Offer {
    /// With one RDMA port at most, whose number is 0.
    pub fn single(udp: Option<Stamps>, rdma: Option<RdmaOffer>) -> Self {
        let rdma = std::array::from_fn(|port| rdma.filter(|_| port == 0));
        Self { udp, rdma }
    }

    pub(crate) fn port(&self, number: u8) -> Option<&RdmaOffer> {
        self.rdma.get(usize::from(number))?.as_ref()
    }

    /// The address of an RDMA port that is up.
    pub fn address(&self, number: u8) -> Option<[u8; RDMA_ADDRESS_LEN]> {
        self.port(number)?.address
    }

    /// The numbers of those.
    pub(crate) fn ports(&self) -> impl Iterator<Item = u8> {
        (0..MAX_RDMA_PORTS as u8).filter(|&it| self.address(it).is_some())
    }

    /// The stamps of a port that is up.
    pub(crate) fn stamps_of(&self, port: PortId) -> Option<Stamps> {
        match port {
            PortId::Udp => self.udp,
            PortId::Rdma(number) => self.address(number).map(|_| match self.clock(port) {
                ClockId::Cpu => Stamps::User,
                ClockId::Adapter(_) => Stamps::Hardware,
            }),
        }
    }

    /// This host's best stamps on `transport`, if it offers that.
    pub fn stamps(&self, transport: Transport) -> Option<Stamps> {
        match transport {
            Transport::Udp => self.udp,
            Transport::Rdma => {
                (self
                    .ports()
                    .map(|it| self.stamps_of(PortId::Rdma(it)))
                    .max())?
            }
        }
    }

    /// The route to `other` over a rail, or else over UDP, if both have those ports.
    pub(crate) fn route(&self, other: &Self, rail: Option<Rail>) -> Option<Route> {
        let [own, theirs] = PortId::pair(rail);
        Some(Route {
            stamps: self.stamps_of(own)?.min(other.stamps_of(theirs)?),
            transport: own.transport(),
        })
    }

    /// Whether both ports of a rail are up, and their stamps are no worse than those of UDP.
    pub(crate) fn can_use(&self, other: &Self, rail: Rail) -> bool {
        self.route(other, Some(rail)) > self.route(other, None)
    }

    /// The best stamps that both ends have, if their ports reach each other. RDMA wins a tie.
    pub fn best_route(&self, other: &Self) -> Option<Route> {
        let route = |transport| {
            Some(Route {
                stamps: self.stamps(transport)?.min(other.stamps(transport)?),
                transport,
            })
        };
        route(Transport::Udp).max(route(Transport::Rdma))
    }

    /// The clock of a port's stamps.
    pub fn clock(&self, port: PortId) -> ClockId {
        match port {
            PortId::Rdma(number) if self.port(number).is_some_and(|it| it.tick_ns.is_some()) => {
                ClockId::Adapter(number)
            }
            _ => ClockId::Cpu,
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
