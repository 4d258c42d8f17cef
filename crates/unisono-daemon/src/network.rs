//! Joins the ports to the node. Nothing else passes anything between the two.

use std::cmp::Reverse;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec};
use unisono_api::config::Config;
use unisono_api::config::hosts::Host;
use unisono_api::status::{PortStatus, RdmaLinkStatus};
use unisono_api::units::span;
use unisono_core::link::{Arrival, Link, LinkEvent};
use unisono_core::route::{MAX_RDMA_PORTS, Offer, PortId, Transport};
use unisono_core::wire::Batch;
use unisono_core::{HostId, LONGEST_SLEEP, Node};
use unisono_net::clock::{HostClock, Skew};

use crate::host::ThisHost;
use crate::ports::{
    AdapterScale, Context, Finder, Notice, Oddities, Port, PortEvent, Seeds, Udp, named_interface,
};

/// The most descriptors that a sleep watches: one for each port, and the caller's.
const MOST_WATCHED: usize = MAX_RDMA_PORTS + 2;

pub struct Network {
    /// UDP is last, since without an adapter clock the poll is what stamps a packet on RDMA.
    ports: Vec<Box<dyn Port>>,
    /// By their places, as of the last sleep.
    are_readable: [bool; MOST_WATCHED],
    finder: Finder,
    seeds: Option<Seeds>,
    batch: Batch,
}

impl Network {
    pub fn open(config: &Config, own: &Host, skew: Skew) -> Result<Self> {
        let mut network = Self {
            ports: vec![Box::new(Udp::open(config, own, named_interface(config))?)],
            are_readable: [false; MOST_WATCHED],
            finder: Finder::start(config, own, skew)?,
            seeds: config.join.clone().map(Seeds::start).transpose()?,
            batch: Batch::default(),
        };
        network.add_ports();
        Ok(network)
    }

    fn add_ports(&mut self) {
        while let Some(port) = self.finder.next() {
            self.ports.insert(self.ports.len() - 1, Box::new(port));
        }
    }

    /// Call it after each refresh of the node.
    pub fn refresh(&mut self, host: &mut ThisHost) {
        self.add_ports();
        self.notify(Notice::Refreshed, host);
        for (number, port) in self.rdma_ports().filter(|(_, port)| port.ability().is_ok()) {
            host.node.name_port(number, || name(port));
        }
        let is_applying = host.node.status().is_applying();
        match self.seeds.as_mut().and_then(|it| it.poll(is_applying)) {
            Some(Ok(seeds)) => host.node.set_seeds(seeds),
            // The listed hosts may do, so a failure matters only beside an obstacle.
            Some(Err(error)) if host.node.status().obstacle(host.now()).is_some() => {
                let message =
                    format_args!("cannot look up the name of --join, will retry: {error}");
                host.warnings.warn("seeds", None, message);
            }
            _ => {}
        }
    }

    fn rdma_ports(&self) -> impl Iterator<Item = (u8, &dyn Port)> {
        self.ports.iter().filter_map(|port| match port.id() {
            PortId::Rdma(number) => Some((number, &**port)),
            PortId::Udp => None,
        })
    }

    pub fn offer(&self) -> Offer {
        let mut offer = Offer::default();
        self.ports.iter().for_each(|port| port.offer(&mut offer));
        offer
    }

    pub fn update_offer(&self, host: &mut ThisHost) {
        if self.offer() != *host.node.offer() {
            host.node.set_offer(self.offer(), host.now());
            let down = self.rdma_ports().filter(|it| it.1.ability().is_err());
            let down = String::from_iter(down.map(|it| format!("{} is down; ", name(it.1))));
            let best = self.describe(host, None);
            tracing::info!("this host's ports changed; {down}the best are {best}");
        }
    }

    /// Passes what the ports have to the node, and reads the system clock.
    pub fn receive(&mut self, host: &mut ThisHost) {
        let began = host.now();
        for (port, is_readable) in self.ports.iter_mut().zip(self.are_readable) {
            call(port.as_mut(), host, |port, context| {
                port.poll(is_readable, context)
            });
        }
        // A port that had kernel stamps to place has read the clock already.
        if host.system.last().0 < began {
            host.system.read();
        }
        if let Some(step) = host.system.take_step() {
            let message = format_args!(
                "the system clock was stepped by {}; cluster time is unaffected",
                span(step)
            );
            host.warnings.warn("step", None, message);
            self.notify(Notice::SystemClockStepped, host);
        }
    }

    pub fn transmit(&mut self, host: &mut ThisHost) {
        // One reading of the time, so that the loop ends however slow the sends are.
        let now = host.now();
        while let Some(transmit) = host.node.poll_transmit(now, &mut self.batch) {
            if let Some(port) = (self.ports.iter_mut()).find(|it| it.id() == transmit.port) {
                call(port.as_mut(), host, |port, context| {
                    port.send(transmit, &self.batch, context)
                });
            }
        }
    }

    /// Has the ports look up every peer again, since a new configuration may have moved it.
    pub fn reload(&mut self, host: &mut ThisHost) {
        for peer in Vec::from_iter(host.node.links().map(|(peer, _)| peer)) {
            self.notify(Notice::Link(peer, LinkEvent::Opened), host);
        }
    }

    /// Takes the node's roster if hosts have joined or left, and has the ports follow those that moved.
    pub fn follow_roster(&mut self, host: &mut ThisHost) {
        let (old, new) = (host.config.roster.clone(), host.node.roster().clone());
        if Arc::ptr_eq(&old, &new) {
            return;
        }
        let has_moved = |&peer: &HostId| old.joined_address(peer) != new.joined_address(peer);
        let moved = Vec::from_iter(host.node.links().map(|(peer, _)| peer).filter(has_moved));
        host.config.set_roster(new);
        for peer in moved {
            self.notify(Notice::Link(peer, LinkEvent::Opened), host);
        }
    }

    pub fn notify(&mut self, notice: Notice, host: &mut ThisHost) {
        for port in &mut self.ports {
            call(port.as_mut(), host, |port, context| {
                port.notify(notice, context)
            });
        }
    }

    /// Waits until the node or a port has work, or `also` is readable. Returns whether a descriptor woke it.
    pub fn sleep(&mut self, host: &ThisHost, also: Option<BorrowedFd<'_>>) -> bool {
        let wake_ups = self.ports.iter().map(|port| port.wake_up());
        let wake_up = wake_ups.fold(host.node.next_wake_up(), Ord::min);
        let descriptors = || {
            self.ports
                .iter()
                .map(|port| port.descriptor())
                .chain([also])
        };
        let now = host.now();
        if wake_up <= now && self.ports.len() == 1 {
            return false;
        }
        let timeout = Timespec {
            tv_sec: 0,
            tv_nsec: (wake_up.max(now) - now).min(LONGEST_SLEEP),
        };
        let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        let (mut watched, mut count) = ([rustix::fs::CWD; MOST_WATCHED].map(readable), 0);
        for fd in descriptors().flatten() {
            watched[count] = readable(fd);
            count += 1;
        }
        // A signal cuts the sleep short, which is all that an error here can mean.
        let ready = rustix::event::poll(&mut watched[..count], Some(&timeout));
        let mut results = watched.iter().map(|it| !it.revents().is_empty());
        for (is_readable, fd) in self.are_readable.iter_mut().zip(descriptors()) {
            *is_readable = fd.is_some() && results.next() == Some(true);
        }
        ready.is_ok_and(|ready| ready > 0)
    }

    pub fn adapters(&mut self) -> impl Iterator<Item = AdapterScale<'_>> {
        self.ports.iter_mut().filter_map(|port| port.adapter())
    }

    pub fn port_statuses(&self, host: &ThisHost) -> Vec<PortStatus> {
        let status = |(number, port): (u8, &dyn Port)| PortStatus {
            name: name(port),
            timestamps: port.ability().ok().map(|it| it.stamps),
            reaches_peers: host.node.status().reaches_peers(number, host.now()),
            problem: port
                .ability()
                .map_or_else(Some, |it| it.reason)
                .map(Into::into),
        };
        self.rdma_ports().map(status).collect()
    }

    pub fn oddities(&self, peer: HostId) -> Oddities {
        let found = self.ports.iter().find_map(|port| port.oddities(peer));
        found.unwrap_or_default()
    }

    pub fn link_status(&self, peer: HostId, link: &Link) -> Option<RdmaLinkStatus> {
        let (_, port) = self
            .rdma_ports()
            .find(|it| Some(it.0) == link.rail().map(|it| it[0]))?;
        let of_port = port.link_status(peer)?;
        let compensation = link.measured_compensation();
        Some(RdmaLinkStatus {
            port: name(port),
            mode: link.mode(),
            measured_rc_compensation_ns: compensation.map(|nanos| nanos.round() as i64),
            ..of_port
        })
    }

    /// What each transport has to give on the link to `peer`, in words. The best stamps win.
    pub fn describe(&self, host: &ThisHost, peer: Option<HostId>) -> String {
        let link = peer.and_then(|peer| host.node.link(peer));
        let in_use = link.and_then(Link::rail).map(|it| it[0]);
        let merit = |&(number, port): &(u8, &dyn Port)| {
            let (stamps, rank) = (
                port.ability().ok().map(|it| it.stamps),
                host.node.offer().rdma[usize::from(number)].map(|it| it.rank),
            );
            (Some(number) == in_use, stamps, Reverse((rank, number)))
        };
        let rdma = match self.rdma_ports().max_by_key(merit) {
            Some((_, port)) => describe(port, host, peer),
            None => self.finder.trouble.clone(),
        };
        let udp = describe(&*self.ports[self.ports.len() - 1], host, peer);
        format!("udp: {udp}; rdma: {rdma}")
    }
}

/// As in `mlx5_3`, or `mlx4_0:2` for a device's second port.
fn name(port: &dyn Port) -> String {
    match port.device() {
        Some((device, number @ 2..)) => format!("{device}:{number}"),
        device => device.unwrap_or_default().0.into(),
    }
}

/// Makes one call to a port, and passes the events that it yields to the node.
fn call(
    port: &mut (dyn Port + 'static),
    host: &mut ThisHost,
    act: impl FnOnce(&mut (dyn Port + 'static), &mut Context<'_>),
) {
    let (id, clock) = (port.id(), *host.system.host());
    let mut context = Context {
        config: &host.config,
        system: &mut host.system,
        warnings: &host.warnings,
        emit: &mut |event| deliver(event, id, &mut host.node, &clock),
    };
    act(port, &mut context);
}

fn deliver(event: PortEvent<'_>, port: PortId, node: &mut Node, clock: &HostClock) {
    let arrival = |stamp, reliable, source| Arrival {
        port,
        reliable,
        stamp,
        source,
    };
    match event {
        PortEvent::Received(packet, stamp, source) => {
            node.handle_packet(packet, arrival(stamp, false, source), clock.now())
        }
        PortEvent::ReceivedReliable(packet, stamp) => {
            node.handle_packet(packet, arrival(stamp, true, None), clock.now())
        }
        PortEvent::Sent(header, stamp) => node.handle_sent(&header, stamp),
        PortEvent::Completed(header, port, times) => node.handle_completion(&header, port, times),
        PortEvent::Acknowledged(header, stamp) => node.handle_acknowledged(&header, stamp),
        PortEvent::ClockRead(number, during, value) => {
            node.handle_adapter_read(number, during, value)
        }
        PortEvent::ReliableEndpoint(peer, end) => node.set_reliable_endpoint(peer, end),
        PortEvent::SessionFailed(peer) => node.restart_session(peer, clock.now()),
        PortEvent::StampsUntrusted => node.discard_probes(port, clock.now()),
        // At once, since the port may be open again, with an equal offer, before offers are compared.
        PortEvent::Closed => {
            let mut offer = *node.offer();
            match port {
                PortId::Udp => offer.udp = None,
                PortId::Rdma(number) => offer.rdma[usize::from(number)] = None,
            }
            node.set_offer(offer, clock.now());
        }
    }
}

fn describe(port: &dyn Port, host: &ThisHost, peer: Option<HostId>) -> String {
    let link = peer.and_then(|peer| host.node.link(peer));
    let best = link.and_then(|it| host.node.offer().best_route(it.peer_offer()?));
    let is_unused = link.is_some_and(|it| it.rail().is_none());
    if port.id() != PortId::Udp
        && is_unused
        && best.is_some_and(|it| it.transport == Transport::Rdma)
    {
        return "no probe came through".into();
    }
    let ability = match port.ability() {
        Ok(ability) => ability,
        Err(cause) => return cause.into(),
    };
    let device = port
        .device()
        .map(|(name, port)| format!("{name} port {port}, "));
    let (device, own) = (device.unwrap_or_default(), ability.stamps);
    let theirs = |peer| {
        let stamps = link?.peer_offer()?.stamps(port.id().transport());
        Some((host.config.roster.name(peer), stamps))
    };
    match (peer.and_then(theirs), ability.reason) {
        (Some((name, None)), _) => format!("{device}not offered by {name}"),
        (Some((name, Some(stamps))), _) if stamps < own => {
            format!("{device}{name} has only {stamps} stamps")
        }
        (_, Some(reason)) => format!("{device}{own} stamps ({reason})"),
        (_, None) => format!("{device}{own} stamps"),
    }
}
