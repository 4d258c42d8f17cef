//! Joins the ports to the node. Nothing else passes anything between the two.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use rustix::event::{PollFd, PollFlags, Timespec};
use unisono_api::config::Config;
use unisono_api::config::hosts::Host;
use unisono_api::status::RdmaLinkStatus;
use unisono_api::units::span;
use unisono_core::link::{Arrival, Link, LinkEvent};
use unisono_core::route::{Offer, PortId};
use unisono_core::time::Adapter;
use unisono_core::wire::Batch;
use unisono_core::{HostId, LONGEST_SLEEP, Node};
use unisono_net::clock::{HostClock, Skew, TickScale};

use crate::host::ThisHost;
use crate::ports::{Context, Notice, Oddities, Port, PortEvent, Rdma, Udp};

/// The most descriptors that a sleep watches: two for each port, and the caller's.
const MOST_WATCHED: usize = 20;

pub struct Network {
    ports: Vec<Box<dyn Port>>,
    batch: Batch,
}

impl Network {
    pub fn open(config: &Config, own: &Host, skew: Skew) -> Result<Self> {
        let udp = Box::new(Udp::open(config, own)?);
        Ok(Self {
            // RDMA is polled first, since without an adapter clock the poll is what stamps a packet.
            ports: vec![Box::new(Rdma::open(0, config, own, skew)?), udp],
            batch: Batch::default(),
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
            tracing::info!("this host's ports changed; {}", self.describe(host, None));
        }
    }

    /// Passes what the ports have to the node, and reads the system clock.
    pub fn receive(&mut self, host: &mut ThisHost) {
        let began = host.now();
        for port in &mut self.ports {
            call(port.as_mut(), host, Port::poll);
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
    pub fn sleep(&self, host: &ThisHost, also: Option<BorrowedFd<'_>>) -> bool {
        let wake_ups = self.ports.iter().map(|port| port.wake_up());
        let wake_up = wake_ups.fold(host.node.next_wake_up(), Ord::min);
        let now = host.now();
        if wake_up <= now {
            return false;
        }
        let timeout = Timespec {
            tv_sec: 0,
            tv_nsec: (wake_up - now).min(LONGEST_SLEEP),
        };
        let descriptors = self.ports.iter().flat_map(|port| port.descriptors());
        let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        let (mut watched, mut count) = ([rustix::fs::CWD; MOST_WATCHED].map(readable), 0);
        for fd in descriptors.chain([also]).flatten() {
            watched[count] = readable(fd);
            count += 1;
        }
        // A signal cuts the sleep short, which is all that an error here can mean.
        rustix::event::poll(&mut watched[..count], Some(&timeout)).is_ok_and(|ready| ready > 0)
    }

    pub fn adapter_scale(&mut self) -> Option<(TickScale<Adapter>, u64)> {
        self.ports.iter_mut().find_map(|port| port.adapter_scale())
    }

    pub fn oddities(&self, peer: HostId) -> Oddities {
        let found = self.ports.iter().find_map(|port| port.oddities(peer));
        found.unwrap_or_default()
    }

    pub fn link_status(&self, peer: HostId, link: &Link) -> Option<RdmaLinkStatus> {
        let of_port = self.ports.iter().find_map(|port| port.link_status(peer))?;
        let compensation = link.measured_compensation();
        Some(RdmaLinkStatus {
            mode: link.mode(),
            measured_rc_compensation_ns: compensation.map(|nanos| nanos.round() as i64),
            ..of_port
        })
    }

    /// What each port has to give on the link to `peer`, in words. The best stamps win.
    pub fn describe(&self, host: &ThisHost, peer: Option<HostId>) -> String {
        let ports = self.ports.iter().map(|port| (port.id().transport(), port));
        (ports.sorted_by_key(|&(transport, _)| transport))
            .map(|(transport, port)| format!("{transport}: {}", describe(&**port, host, peer)))
            .join("; ")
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
                PortId::Rdma(_) => offer.rdma = None,
            }
            node.set_offer(offer, clock.now());
        }
    }
}

fn describe(port: &dyn Port, host: &ThisHost, peer: Option<HostId>) -> String {
    let link = peer.and_then(|peer| host.node.link(peer));
    if port.id() != PortId::Udp && link.is_some_and(Link::rdma_is_paused) {
        return "no probe came through".into();
    }
    let ability = match port.ability() {
        Ok(ability) => ability,
        Err(cause) => return cause.into(),
    };
    let device = ability
        .device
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
