//! The UDP port, and where its peers are.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use anyhow::{Context, Result};
use unisono_api::config::{Config, TransportChoice};
use unisono_api::units::duration;
use unisono_core::Node;
use unisono_core::roster::HostId;
use unisono_core::route::{Stamps, Transport};
use unisono_core::wire::Packet;
use unisono_net::clock::HostClock;
use unisono_net::system::SystemClock;
use unisono_net::udp::{Traffic, UdpOptions, UdpPort};

use super::resolver::{Answer, Resolver};
use super::warnings::Warnings;

#[derive(Debug)]
pub struct Udp {
    pub port: UdpPort,
    resolver: Resolver,
    peers: HashMap<HostId, Option<SocketAddr>>,
    steps: Warnings,
}

impl Udp {
    /// A host whose address is given as a number listens there alone. One with a name listens everywhere.
    pub fn open(config: &Config, place: usize, interface: Option<String>) -> Result<Self> {
        let (name, address) = (&config.hosts[place].name, &config.hosts[place].address);
        let ip = address.literal().map(|address| address.ip());
        let known_as = address.look_up().unwrap_or_default();
        let stamps = match config.network.transport {
            // No probe will use this port, so its adapter is left alone.
            TransportChoice::Rdma => config.network.timestamps.min(Stamps::Kernel),
            _ => config.network.timestamps,
        };
        let options = UdpOptions {
            ip,
            known_as: known_as.iter().map(SocketAddr::ip).collect(),
            port: address.port,
            interface,
            stamps,
        };
        let port = UdpPort::open(&options).map_err(|error| {
            let (host, port) = (&address.host, address.port);
            let advice = match error.kind() {
                ErrorKind::AddrInUse => format!("UDP port {port} is in use; stop the program that has it, or give {name} another port"),
                ErrorKind::AddrNotAvailable => format!("{host} is not an address of this machine; check --name and the address of {name}"),
                ErrorKind::PermissionDenied => format!("UDP port {port} needs privilege; give {name} a port above 1023"),
                _ => format!("cannot listen on UDP port {port}"),
            };
            anyhow::Error::new(error).context(advice)
        })?;
        Ok(Self {
            port,
            resolver: Resolver::start().context("cannot start a thread")?,
            peers: HashMap::new(),
            steps: Warnings::default(),
        })
    }

    pub fn add_peer(&mut self, peer: HostId, config: &Config, warnings: &mut Warnings) {
        let Some(place) = config.roster.place(peer) else {
            return;
        };
        let address = &config.hosts[place].address;
        self.peers.insert(peer, None);
        match address.literal() {
            Some(_) => self.learn((peer, address.look_up()), config, warnings),
            None => self.resolver.watch(peer, Some(address.clone())),
        }
    }

    pub fn remove_peer(&mut self, peer: HostId) {
        self.peers.remove(&peer);
        self.resolver.watch(peer, None);
    }

    pub fn take_answers(&mut self, config: &Config, warnings: &mut Warnings) {
        while let Some(answer) = self.resolver.next_answer() {
            self.learn(answer, config, warnings);
        }
    }

    fn learn(&mut self, (peer, found): Answer, config: &Config, warnings: &mut Warnings) {
        let Some(known) = self.peers.get_mut(&peer) else {
            return;
        };
        let name = config.roster.name(peer);
        match found.map(|addresses| addresses.into_iter().find_map(|address| self.port.reachable(address))) {
            Ok(Some(address)) => *known = Some(address),
            Ok(None) => warnings.warn(
                "family",
                Some(peer),
                format_args!("{name} and this host use different IP versions; give both addresses of one version"),
            ),
            Err(error) => warnings.warn("lookup", Some(peer), format_args!("cannot look up {name}, will retry: {error}")),
        }
    }

    /// Packets to a peer whose address is not known yet are lost.
    pub fn send(
        &mut self,
        to: HostId,
        packets: &[Packet],
        node: &mut Node,
        clock: &HostClock,
    ) -> io::Result<()> {
        let Some(&Some(address)) = self.peers.get(&to) else {
            return Ok(());
        };
        self.port.send(address, packets, clock, |traffic| {
            deliver(traffic, node, clock)
        })
    }

    /// Returns how many packets and stamps there were, and whether more wait.
    pub fn drain(&mut self, system: &mut SystemClock, node: &mut Node) -> (usize, bool) {
        let (clock, mut count) = (*system.host(), 0);
        let more = self.port.drain(system, |traffic| {
            count += 1;
            deliver(traffic, node, &clock)
        });
        if let Some(step) = self.port.take_step() {
            let size = duration(step as f64);
            self.steps.warn(
                "step",
                None,
                format_args!(
                    "the adapter's PTP clock was stepped by {size}; cluster time is unaffected"
                ),
            );
            node.discard_probes(Transport::Udp, clock.now());
        }
        (count, more)
    }
}

fn deliver(traffic: Traffic<'_>, node: &mut Node, clock: &HostClock) {
    match traffic {
        Traffic::Sent(header, stamp) => node.handle_sent(&header, stamp),
        Traffic::Received(packet, stamp) => {
            node.handle_packet(packet, Transport::Udp, stamp, clock.now())
        }
    }
}
