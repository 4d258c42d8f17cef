//! The UDP port, and where its peers are.

mod address;
mod pace;
mod resolver;
mod seeds;

pub use address::await_address;
pub use seeds::Seeds;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context as _, Result, ensure};
use itertools::Itertools;
use rustix::io::Errno;
use unisono_api::config::hosts::Host;
use unisono_api::config::{Config, TransportChoice};
use unisono_api::units::span;
use unisono_core::link::{LinkEvent, Transmit};
use unisono_core::route::{Offer, PortId, Stamps};
use unisono_core::time::{Cpu, Time};
use unisono_core::wire::{Batch, Header, Kind};
use unisono_core::{Flow, HostId};
use unisono_net::udp::{Traffic, UdpOptions, UdpPort};

use self::pace::DrainPace;
use self::resolver::{Answer, Resolver};
use super::port::{Ability, Context, Notice, Oddities, Port, PortEvent};

const INTERFACE_TOPIC: &str = "interface";

#[derive(Debug)]
pub struct Udp {
    port: UdpPort,
    options: UdpOptions,
    /// The index of the interface that the port is bound to, if the options name one.
    bound_to: Option<u32>,
    /// Otherwise it carries only hellos and telemetry.
    carries_probes: bool,
    pace: DrainPace,
    resolver: Resolver,
    peers: HashMap<HostId, Peer>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Peer {
    address: Option<SocketAddr>,
    /// Where its last hello came from. That is not authenticated, so it only ever words a warning.
    source: Option<IpAddr>,
}

impl Udp {
    /// A host whose address is given as a number listens there alone. One with a name listens everywhere.
    pub fn open(config: &Config, own: &Host, interface: Option<String>) -> Result<Self> {
        let (name, address, network) = (&own.name, &own.address, &config.network);
        if let (Some(name), TransportChoice::Udp) = (&network.device, network.transport) {
            ensure!(
                interface.is_some(),
                "there is no network interface called {name:?}; `ip link` lists them"
            );
        }
        let ip = address.literal().map(|address| address.ip());
        let known_as = address.look_up().unwrap_or_default();
        let carries_probes = network.transport != TransportChoice::Rdma;
        let best = match carries_probes {
            true => Stamps::Hardware,
            // Without probes, the adapter is not asked for stamps.
            false => Stamps::Kernel,
        };
        let mut options = UdpOptions {
            ip,
            known_as: known_as.iter().map(SocketAddr::ip).collect(),
            port: address.port,
            reserved_ports: Vec::from_iter(config.hosts.iter().map(|it| it.address.port).unique()),
            interface,
            stamps: network.timestamps.min(best),
        };
        // A host that joins is known by the source of its packets, so any port will do if it must.
        let may_move = !config.roster.is_listed(own.id());
        let is_listed_here =
            |host: &Host| ip.is_some() && host.address.literal() == address.literal();
        if may_move && config.hosts.iter().any(is_listed_here) {
            options.port = 0;
        }
        let mut opened = UdpPort::open(&options);
        if may_move
            && opened
                .as_ref()
                .is_err_and(|it| it.kind() == ErrorKind::AddrInUse)
        {
            options.port = 0;
            opened = UdpPort::open(&options);
        }
        let port = opened.map_err(|error| {
            let (host, port) = (&address.host, address.port);
            let advice = match error.kind() {
                ErrorKind::AddrInUse => format!("UDP port {port} is in use; stop the program that has it, or give {name} another port"),
                ErrorKind::AddrNotAvailable => format!("{host} is not an address of this machine; check --name and the address of {name}"),
                ErrorKind::PermissionDenied => format!("UDP port {port} needs privilege; give {name} a port above 1023"),
                _ if Errno::from_io_error(&error) == Some(Errno::MFILE) => "each flow needs a socket; raise the limit of open files to 256 or more, as with `ulimit -n`".into(),
                _ => format!("cannot listen on UDP port {port}"),
            };
            anyhow::Error::new(error).context(advice)
        })?;
        Ok(Self {
            bound_to: (options.interface.as_ref()).and_then(|name| port.interface_index(name)),
            port,
            options,
            carries_probes,
            pace: DrainPace::default(),
            resolver: Resolver::start().context("cannot start a thread")?,
            peers: HashMap::new(),
        })
    }

    /// Opens the port again if its interface was made anew, as by a reload of the driver. Only a
    /// privileged process may move a socket to another interface.
    fn follow_interface(&mut self, context: &mut Context<'_>) {
        let Some(name) = &self.options.interface else {
            return;
        };
        let trouble = match self.port.interface_index(name) {
            index if index == self.bound_to => return,
            None => format!("the interface {name} is gone; check its driver"),
            index => match UdpPort::open(&self.options) {
                Err(error) => {
                    format!("the interface {name} is back, but cannot be used yet: {error}")
                }
                Ok(port) => {
                    (self.port, self.bound_to) = (port, index);
                    tracing::info!("the interface {name} is in use again");
                    return context.warnings.forget(INTERFACE_TOPIC);
                }
            },
        };
        context.warnings.hold(INTERFACE_TOPIC, trouble);
    }

    fn add_peer(&mut self, peer: HostId, context: &mut Context<'_>) {
        let Some(Host { address, .. }) = context.config.host(peer) else {
            return;
        };
        self.peers.insert(peer, Peer::default());
        match address.literal() {
            Some(literal) => self.learn((peer, Ok(vec![literal])), context),
            None => self.resolver.watch(peer, Some(address.clone())),
        }
    }

    fn learn(&mut self, (peer, found): Answer, context: &mut Context<'_>) {
        let Some(known) = self.peers.get_mut(&peer) else {
            return;
        };
        let (name, warnings) = (context.config.roster.name(peer), context.warnings);
        let reachable = |all: Vec<_>| all.into_iter().find_map(|it| self.port.reachable(it));
        let warn = |topic, message: String| warnings.warn(topic, Some(peer), message);
        match found.map(reachable) {
            Ok(Some(address)) => known.address = Some(address),
            Ok(None) => warn(
                "family",
                format!(
                    "{name} and this host use different IP versions; give both addresses of one version"
                ),
            ),
            Err(error) => warn(
                "lookup",
                format!("cannot look up {name}, will retry: {error}"),
            ),
        }
    }
}

impl Port for Udp {
    fn id(&self) -> PortId {
        PortId::Udp
    }

    fn offer(&self, offer: &mut Offer) {
        offer.udp = self.carries_probes.then(|| self.port.stamps());
    }

    fn poll(&mut self, _: bool, context: &mut Context<'_>) {
        while let Some(answer) = self.resolver.next_answer() {
            self.learn(answer, context);
        }
        // A user stamp is taken when the packet is read, so those cannot wait.
        let (now, stamps, mut count) = (context.system.host().now(), self.port.stamps(), 0);
        if !self.pace.is_due(now) && stamps != Stamps::User {
            return;
        }
        let backlog = self.port.drain(context.system, |traffic| {
            count += 1;
            pass_on(traffic, &mut self.peers, context.emit);
        });
        self.pace.drained(now, stamps, count, backlog);
        if let Some(step) = self.port.take_step() {
            let message = format_args!(
                "the adapter's PTP clock was stepped by {}; cluster time is unaffected",
                span(step)
            );
            context.warnings.warn("ptp step", None, message);
            (context.emit)(PortEvent::StampsUntrusted);
        }
    }

    fn send(
        &mut self,
        Transmit {
            to, address, flow, ..
        }: Transmit,
        batch: &Batch,
        context: &mut Context<'_>,
    ) {
        let known = || self.peers.get(&to)?.address;
        let Some(address) = address.map_or_else(known, |it| self.port.reachable(it)) else {
            return;
        };
        let emit = |traffic: Traffic<'_>| pass_on(traffic, &mut self.peers, context.emit);
        let sent = (self.port).send((address, flow), batch, context.system.host(), emit);
        // This host's firewall may refuse the other flows. If nothing gets through, the first is tried.
        if let (Err(error), Flow::FIRST) = (sent, flow) {
            let name = context.config.roster.name(to);
            let message = format_args!("cannot send to {name}: {error}");
            context.warnings.warn("udp", Some(to), message);
        }
    }

    fn notify(&mut self, notice: Notice, context: &mut Context<'_>) {
        match notice {
            Notice::Link(peer, LinkEvent::Opened) => self.add_peer(peer, context),
            Notice::Link(peer, LinkEvent::Closed) => {
                self.peers.remove(&peer);
                self.port.forget(peer);
                self.resolver.watch(peer, None);
            }
            Notice::Refreshed => self.follow_interface(context),
            // The kernel stamps on the system clock.
            Notice::SystemClockStepped => (context.emit)(PortEvent::StampsUntrusted),
            _ => {}
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        let is_urgent = self.port.stamps() == Stamps::User;
        is_urgent.then(|| self.port.as_fd())
    }

    fn wake_up(&self) -> Time<Cpu> {
        self.pace.wake_up()
    }

    fn oddities(&self, peer: HostId) -> Option<Oddities> {
        let known = self.peers.get(&peer)?;
        let (source, listed) = (known.source, known.address?.ip().to_canonical());
        Some(Oddities {
            translated: source.filter(|&it| it != listed).map(|it| [it, listed]),
            is_unstamped: self.port.is_unstamped(peer),
        })
    }

    fn ability(&self) -> Result<Ability<'_>, &str> {
        if !self.carries_probes {
            return Err("the transport is set to rdma");
        }
        Ok(Ability {
            stamps: self.port.stamps(),
            reason: self.port.stamps_reason(),
        })
    }
}

fn pass_on(
    traffic: Traffic<'_>,
    peers: &mut HashMap<HostId, Peer>,
    emit: &mut dyn FnMut(PortEvent<'_>),
) {
    match traffic {
        Traffic::Sent(header, stamp) => emit(PortEvent::Sent(header, stamp)),
        Traffic::Received(packet, stamp, source) => {
            emit(PortEvent::Received(packet, stamp, Some(source)));
            let hello = Header::of_own(packet).filter(|it| it.kind == Kind::HELLO);
            if let Some(known) = hello.and_then(|hello| peers.get_mut(&hello.sender)) {
                known.source = Some(source.ip());
            }
        }
    }
}
