//! A UDP socket whose packets come with stamps on the CPU counter.

mod batch;
mod flows;
mod socket_options;
mod stamper;

pub use crate::ptp::hardware_stamps;
pub use flows::FLOW_PORT_BASE;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use socket2::{Domain, Socket, Type};
use unisono_core::route::Stamps;
use unisono_core::wire::{Batch, Header, PROBE_LEN};
use unisono_core::{Flow, HostId, LocalStamp};

use crate::clock::HostClock;
use crate::ptp::Hints;
use crate::system::SystemClock;
use batch::Inbox;
use flows::Flows;
use stamper::{Stamper, probe};

/// The kernel grants no more than `net.core.rmem_max`. Waiting transmit stamps count against it.
const RECEIVE_BUFFER: usize = 2 << 20;
/// The most batches taken from each queue at once, so that a flood cannot hold up the probes.
const BATCHES_PER_DRAIN: usize = 8;

/// What a socket has to report.
#[derive(Clone, Copy, Debug)]
pub enum Traffic<'a> {
    /// One of this host's packets left.
    Sent(Header, LocalStamp),
    /// A datagram came, from this address.
    Received(&'a [u8], Option<LocalStamp>, SocketAddr),
}

/// Where to listen, and how to stamp.
#[derive(Clone, Debug)]
pub struct UdpOptions {
    /// The local address. Without one, every address of both families.
    pub ip: Option<IpAddr>,
    /// What this host's name stands for. Without `ip`, these point to the interface that stamps.
    pub known_as: Vec<IpAddr>,
    /// The port.
    pub port: u16,
    /// The ports of all hosts, which may share this machine. No flow leaves from one of them.
    pub reserved_ports: Vec<u16>,
    /// The one network interface to use.
    pub interface: Option<String>,
    /// The best stamps to try for.
    pub stamps: Stamps,
}

/// Whether this network namespace has an interface called `name`.
pub fn interface_exists(name: &str) -> bool {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None);
    socket.is_ok_and(|socket| rustix::net::netdevice::name_to_index(&socket, name).is_ok())
}

/// The daemon's UDP port.
#[derive(Debug)]
pub struct UdpPort {
    socket: Socket,
    /// Sends hellos and telemetry queries. Packets to a dead neighbor wait for ARP, and count
    /// against their socket's send buffer meanwhile, so on `socket` they would crowd out probes.
    unstamped: Option<Socket>,
    flows: Flows,
    local: IpAddr,
    sent: Inbox,
    received: Inbox,
    stamper: Stamper,
}

impl UdpPort {
    /// Binds the port.
    pub fn open(options: &UdpOptions) -> io::Result<Self> {
        let any_address = || match Socket::new(Domain::IPV6, Type::DGRAM, None) {
            Ok(_) => Ipv6Addr::UNSPECIFIED.into(),
            Err(_) => Ipv4Addr::UNSPECIFIED.into(),
        };
        let local = options.ip.unwrap_or_else(any_address);
        let address = SocketAddr::new(local, options.port);
        let create = || {
            let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
            if local.is_ipv6() {
                socket.set_only_v6(false)?;
            }
            if let Some(interface) = &options.interface {
                socket.bind_device(Some(interface.as_bytes()))?;
            }
            socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
            socket.set_nonblocking(true).map(|()| socket)
        };
        let socket = create()?;
        socket.bind(&address.into())?;
        // An emulated kernel may refuse to share the port. One socket then sends everything.
        let unstamped = create()
            .ok()
            .filter(|second| socket_options::bind_beside(&socket, second).is_ok());

        let named = options.known_as.iter().filter(|ip| !ip.is_loopback());
        let hints = Hints {
            interface: options.interface.clone(),
            addresses: options.ip.iter().chain(named).copied().collect(),
            peer: None,
        };
        Ok(Self {
            stamper: Stamper::start(&socket, local.is_ipv6(), options.stamps, hints),
            socket,
            unstamped,
            flows: Flows::open(address, &options.reserved_ports, create)?,
            local,
            sent: Inbox::default(),
            received: Inbox::default(),
        })
    }

    /// The index that the interface with this name has now. One that is made anew gets another.
    pub fn interface_index(&self, name: &str) -> Option<u32> {
        rustix::net::netdevice::name_to_index(&self.socket, name).ok()
    }

    /// The stamps in use. They can get worse or better at the end of any [`Self::drain`].
    pub fn stamps(&self) -> Stamps {
        self.stamper.stamps()
    }

    /// Why the stamps are no better, or where hardware stamps come from.
    pub fn stamps_reason(&self) -> Option<&str> {
        self.stamper.reason()
    }

    /// The size of a step of the adapter's clock since the last call. No hardware stamp is placed
    /// until it has been taken, and packets from before the step must then count for nothing.
    pub fn take_step(&mut self) -> Option<i64> {
        self.stamper.take_step()
    }

    /// `peer` in the form that this socket can send to, unless it is of the wrong family.
    pub fn reachable(&self, peer: SocketAddr) -> Option<SocketAddr> {
        match (self.local, peer.ip()) {
            (IpAddr::V6(local), IpAddr::V4(ip)) if local.is_unspecified() => {
                Some((ip.to_ipv6_mapped(), peer.port()).into())
            }
            (local, ip) => (local.is_ipv4() == ip.is_ipv4()).then_some(peer),
        }
    }

    /// Whether the kernel gives no send stamps on the route to `peer`, so that user stamps stand in.
    pub fn is_unstamped(&self, peer: HostId) -> bool {
        self.stamper.is_unstamped(peer)
    }

    /// Frees what it knows of `peer`.
    pub fn forget(&mut self, peer: HostId) {
        self.stamper.forget(peer);
    }

    /// Sends packets to one peer, back to back. If packets to dead neighbors have filled the flow's
    /// buffer, they leave on another flow.
    pub fn send(
        &mut self,
        (to, flow): (SocketAddr, Flow),
        batch: &Batch,
        clock: &HostClock,
        mut on: impl FnMut(Traffic<'_>),
    ) -> io::Result<()> {
        match self.send_on((to, flow), batch, clock, &mut on) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let spare = self.flows.next_spare();
                self.send_on((to, spare), batch, clock, &mut on)
            }
            sent => sent,
        }
    }

    fn send_on(
        &mut self,
        (to, flow): (SocketAddr, Flow),
        batch: &Batch,
        clock: &HostClock,
        on: &mut impl FnMut(Traffic<'_>),
    ) -> io::Result<()> {
        let address = to.into();
        let peer = batch.packets().find_map(probe).map(|it| it.recipient);
        let other = self.flows.socket(flow, self.stamper.flags());
        if let (None, Some(unstamped), None) = (other, &self.unstamped, peer) {
            return batch::send(unstamped, &address, batch).map(drop);
        }
        let socket = other.unwrap_or(&self.socket);
        let is_unstamped = peer.is_some_and(|peer| self.stamper.is_unstamped(peer));
        let sent = if self.stamper.stamps() == Stamps::User || is_unstamped {
            for packet in batch.packets() {
                let stamp = clock.user_stamp();
                socket.send_to(packet, &address)?;
                if let Some(header) = Header::of_own(packet) {
                    on(Traffic::Sent(header, stamp));
                }
            }
            batch.packets().len()
        } else {
            batch::send(socket, &address, batch)?
        };
        let now = clock.now();
        (self.flows).expect(flow, sent * self.stamper.stamps_per_packet(), now);
        self.stamper.note_sent(to, batch.packets().take(sent), now);
        Ok(())
    }

    /// Reports what waits, in bounded time. Returns whether more does.
    /// Stamps are best if it is called every [`LONGEST_GAP`](crate::steered::LONGEST_GAP) at least.
    pub fn drain(&mut self, system: &mut SystemClock, mut on: impl FnMut(Traffic<'_>)) -> bool {
        let more = (0..BATCHES_PER_DRAIN).all(|_| {
            // All queues first, so that one read of the clocks serves them all.
            self.sent.clear();
            self.received.clear();
            if self.stamps() == Stamps::User {
                // The loop then waits on this socket, and a stray stamp would keep it readable.
                self.sent.receive(&self.socket, libc::MSG_ERRQUEUE);
            }
            (self.flows).collect(&self.socket, &mut self.sent, system.host().now());
            self.received.receive(&self.socket, 0);
            let (sent, received) = (self.sent.datagrams(), self.received.datagrams());
            let polled = system.host().user_stamp();
            self.stamper.follow(system, sent.iter().chain(received));
            for datagram in sent {
                let own = datagram.bytes().last_chunk::<PROBE_LEN>();
                if let Some(header) = own.and_then(|own| Header::of_own(own))
                    && let Some(stamp) = self.stamper.of_sent(&header, datagram.ancillary, system)
                {
                    on(Traffic::Sent(header, stamp));
                }
            }
            for datagram in received {
                let stamp = self.stamper.of_received(datagram, polled, system);
                on(Traffic::Received(
                    datagram.bytes(),
                    stamp,
                    datagram.source(),
                ));
            }
            self.sent.is_full() || self.received.is_full()
        });
        self.stamper.review(&self.socket, system.host().now());
        more
    }
}

impl AsFd for UdpPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
