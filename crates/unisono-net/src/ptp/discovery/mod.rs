//! Finds the port that carries the probes and its PTP clock, and has it stamp every packet.

#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use libc::{HWTSTAMP_FILTER_ALL, HWTSTAMP_TX_OFF, HWTSTAMP_TX_ON};

/// The kernel stacks interfaces no deeper than this.
const DEEPEST_STACK: usize = 8;

/// What an interface could stamp.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    /// The N of `/dev/ptpN`.
    pub clock: Option<u32>,
    pub stamps_both_ways: bool,
    /// Whether it can stamp every packet that it receives.
    pub stamps_all: bool,
}

/// What an interface does stamp, for every program: a `HWTSTAMP_TX_*` and a `HWTSTAMP_FILTER_*`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamping {
    pub transmit: u32,
    pub receive: u32,
}

impl Stamping {
    /// The least change that stamps every packet. The transmit mode is kept if it is on, since the
    /// one-step modes differ from the plain one only for PTP's own packets.
    fn widened(self) -> Self {
        Self {
            transmit: match self.transmit {
                HWTSTAMP_TX_OFF => HWTSTAMP_TX_ON,
                mode => mode,
            },
            receive: HWTSTAMP_FILTER_ALL,
        }
    }
}

/// What an interface sends through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Below {
    Nothing,
    /// Always this one, as for a VLAN.
    Carrier(String),
    /// This one for now, as for a bond with one active member.
    Member(String),
    Several,
}

/// The system calls that discovery makes.
pub trait Kernel {
    type Clock;

    fn index(&self, name: &str) -> io::Result<u32>;
    /// The interface that has this address.
    fn holder(&self, ip: IpAddr) -> Option<String>;
    /// The address that packets to `peer` would come from.
    fn source_toward(&self, peer: SocketAddr) -> Option<IpAddr>;
    fn below(&self, name: &str) -> Option<Below>;
    /// The interface that this one was made from, or else itself.
    fn parent(&self, name: &str) -> Option<String>;
    fn capabilities(&self, name: &str) -> io::Result<Capabilities>;
    fn stamping(&self, name: &str) -> io::Result<Stamping>;
    /// Returns what the driver made of the request.
    fn set_stamping(&self, name: &str, wanted: Stamping) -> io::Result<Stamping>;
    fn open_clock(&self, number: u32) -> io::Result<Self::Clock>;
}

/// What may tell the probing interface, best first.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    pub interface: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub peer: Option<SocketAddr>,
}

/// Why there are no hardware stamps.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("the probing interface is not known yet; --device names it")]
    NoInterface,
    #[error("cannot ask the kernel about hardware stamps: {0}")]
    Socket(#[from] io::Error),
    #[error("cannot learn how {0} stamps packets: {1}")]
    Query(String, io::Error),
    #[error("{0} spreads packets over several ports; probe over one of its own, with --device")]
    SeveralPorts(String),
    #[error("{0} has no PTP clock")]
    NoClock(String),
    #[error("{0} can stamp only some packets, such as PTP's")]
    OnlySome(String),
    #[error("no permission to read /dev/ptp{0}; give this user read access to it")]
    ClockForbidden(u32),
    #[error("cannot read /dev/ptp{0}: {1}")]
    ClockUnreadable(u32, io::Error),
    #[error("{0} is no longer set to stamp all packets; will try again")]
    NotStampingAll(String),
    #[error(
        "no privilege to make {port} stamp all packets; run `hwstamp_ctl -i {port} -t {transmit} -r 1` as root, or grant CAP_NET_ADMIN"
    )]
    NoPrivilege { port: String, transmit: u32 },
    #[error("{0} refuses to stamp all packets: {1}")]
    Refused(String, io::Error),
}

/// The interfaces that the kernel names beside a stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Left through this port.
    Sent { port: Option<u32> },
    /// Came in at this interface, and through this port if the driver tells.
    Received {
        interface: Option<u32>,
        port: Option<u32>,
    },
}

/// A port that stamps every packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Adapter {
    pub port: String,
    pub clock: u32,
    /// The probing interface, which may be stacked on the port.
    interface: u32,
    /// The port, and its parent if that has the same clock: an IPoIB child receives through it.
    stampers: Vec<u32>,
    /// Whether packets can reach the interface through no other port.
    sole_port: bool,
}

impl Adapter {
    /// Whether a hardware stamp is certainly on this adapter's clock.
    pub fn made(&self, origin: Origin) -> bool {
        let ours = |port| self.stampers.contains(&port);
        match origin {
            Origin::Sent { port } => port.is_some_and(ours),
            Origin::Received { interface, port } => {
                interface == Some(self.interface) && port.map_or(self.sole_port, ours)
            }
        }
    }
}

/// Finds the adapter and opens its clock. Changes the adapter only if it must and `may_configure`.
pub fn discover<K: Kernel>(
    kernel: &K,
    hints: &Hints,
    may_configure: bool,
) -> Result<(Adapter, K::Clock), Unavailable> {
    let interface = (hints.interface.clone())
        .or_else(|| hints.addresses.iter().find_map(|&ip| kernel.holder(ip)))
        .or_else(|| kernel.holder(kernel.source_toward(hints.peer?)?))
        .ok_or(Unavailable::NoInterface)?;
    let (port, sole_port) = port_below(kernel, &interface)?;
    let query_failed = |error| Unavailable::Query(port.clone(), error);

    let capabilities = kernel.capabilities(&port).map_err(query_failed)?;
    let Some(number) = capabilities.clock else {
        return Err(Unavailable::NoClock(port));
    };
    if !(capabilities.stamps_both_ways && capabilities.stamps_all) {
        return Err(Unavailable::OnlySome(port));
    }
    // The clock comes first, so that no adapter is changed for nothing.
    let clock = kernel
        .open_clock(number)
        .map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => Unavailable::ClockForbidden(number),
            _ => Unavailable::ClockUnreadable(number, error),
        })?;
    let present = kernel.stamping(&port).map_err(query_failed)?;
    match (present == present.widened(), may_configure) {
        (true, _) => {}
        (false, true) => stamp_all(kernel, &port, present.widened())?,
        (false, false) => return Err(Unavailable::NotStampingAll(port)),
    }

    let same_clock = |name: &String| {
        *name != port && (kernel.capabilities(name)).is_ok_and(|its| its.clock == Some(number))
    };
    let parent = kernel.parent(&port).filter(same_clock);
    let mut stampers = vec![kernel.index(&port).map_err(query_failed)?];
    stampers.extend(parent.and_then(|name| kernel.index(&name).ok()));
    let adapter = Adapter {
        interface: kernel.index(&interface).map_err(query_failed)?,
        port,
        clock: number,
        stampers,
        sole_port,
    };
    Ok((adapter, clock))
}

/// The port at the bottom of `interface`, and whether no other can take its place.
fn port_below(kernel: &impl Kernel, interface: &str) -> Result<(String, bool), Unavailable> {
    let (mut port, mut sole) = (interface.to_owned(), true);
    for _ in 0..=DEEPEST_STACK {
        match kernel.below(&port) {
            None => return Ok((port, false)),
            Some(Below::Nothing) => return Ok((port, sole)),
            Some(Below::Carrier(lower)) => port = lower,
            Some(Below::Member(lower)) => (port, sole) = (lower, false),
            Some(Below::Several) => break,
        }
    }
    Err(Unavailable::SeveralPorts(port))
}

fn stamp_all(kernel: &impl Kernel, name: &str, wanted: Stamping) -> Result<(), Unavailable> {
    let (port, transmit) = (name.to_owned(), wanted.transmit);
    match kernel.set_stamping(name, wanted) {
        Ok(granted) if granted == granted.widened() => Ok(()),
        Ok(_) => Err(Unavailable::Refused(
            port,
            io::Error::other("the driver chose fewer"),
        )),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            Err(Unavailable::NoPrivilege { port, transmit })
        }
        Err(error) => Err(Unavailable::Refused(port, error)),
    }
}
