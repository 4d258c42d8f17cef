//! A UDP socket whose packets come with stamps on the CPU counter.

mod batch;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use socket2::{Domain, Socket, Type};
use unisono_core::LocalStamp;
use unisono_core::route::Stamps;
use unisono_core::wire::{Header, PACKET_LEN, Packet};

use crate::clock::HostClock;
use crate::system::SystemClock;
use batch::{BATCH, Inbox};

/// The kernel grants no more than `net.core.rmem_max`. Waiting transmit stamps count against it.
const RECEIVE_BUFFER: usize = 2 << 20;
/// The most batches taken from each queue at once, so that a flood cannot hold up the probes.
const BATCHES_PER_DRAIN: usize = 8;
/// If this many probes bring back not one transmit stamp, the driver gives none.
const PROBES_UNTIL_FALLBACK: u32 = 256;

/// What a socket has to report.
#[derive(Clone, Copy, Debug)]
pub enum Traffic<'a> {
    /// One of this host's packets left.
    Sent(Header, LocalStamp),
    /// A datagram came.
    Received(&'a [u8], Option<LocalStamp>),
}

/// Where to listen, and how to stamp.
#[derive(Clone, Debug)]
pub struct UdpOptions {
    /// The local address. Without one, every address of both families.
    pub ip: Option<IpAddr>,
    /// The port.
    pub port: u16,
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
    local: IpAddr,
    inbox: Inbox,
    stamps: Stamps,
    stamps_reason: Option<String>,
    /// Probes sent, until the first transmit stamp comes.
    unstamped: Option<u32>,
}

impl UdpPort {
    /// Binds the port.
    pub fn open(options: &UdpOptions) -> io::Result<Self> {
        let create = |ip| {
            Socket::new(
                Domain::for_address(SocketAddr::new(ip, 0)),
                Type::DGRAM,
                None,
            )
            .map(|s| (s, ip))
        };
        let (socket, local) = match options.ip {
            Some(ip) => create(ip)?,
            None => create(Ipv6Addr::UNSPECIFIED.into())
                .or_else(|_| create(Ipv4Addr::UNSPECIFIED.into()))?,
        };
        if local.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        if let Some(interface) = &options.interface {
            socket.bind_device(Some(interface.as_bytes()))?;
        }
        socket.set_nonblocking(true)?;
        socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
        socket.bind(&SocketAddr::new(local, options.port).into())?;

        let (inbox, stamps, stamps_reason, unstamped) =
            (Inbox::default(), Stamps::Kernel, None, Some(0));
        let mut port = Self {
            socket,
            local,
            inbox,
            stamps,
            stamps_reason,
            unstamped,
        };
        // Stamps come back with their packets, and are matched by content. The kernel's own
        // counter can slip when a send fails, and a mispaired stamp could narrow the bound.
        let flags = libc::SOF_TIMESTAMPING_SOFTWARE
            | libc::SOF_TIMESTAMPING_RX_SOFTWARE
            | libc::SOF_TIMESTAMPING_TX_SOFTWARE;
        if options.stamps == Stamps::User {
            port.fall_back("the configuration asks for user stamps".into());
        } else if let Err(error) = batch::set_timestamping(&port.socket, flags) {
            port.fall_back(format!("the kernel refuses timestamps: {error}"));
        }
        Ok(port)
    }

    fn fall_back(&mut self, reason: String) {
        // Stamps that still come are drained and ignored.
        let _ = batch::set_timestamping(&self.socket, 0);
        (self.stamps, self.stamps_reason, self.unstamped) = (Stamps::User, Some(reason), None);
    }

    /// The stamps in use. They can get worse while the port is open.
    pub fn stamps(&self) -> Stamps {
        self.stamps
    }

    /// Why the stamps are no better.
    pub fn stamps_reason(&self) -> Option<&str> {
        self.stamps_reason.as_deref()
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

    /// Sends packets back to back. Any that do not fit the socket's buffer are lost.
    pub fn send(
        &mut self,
        to: SocketAddr,
        packets: &[Packet],
        clock: &HostClock,
        mut on: impl FnMut(Traffic<'_>),
    ) -> io::Result<()> {
        let to = to.into();
        if self.stamps == Stamps::User {
            return packets.iter().try_for_each(|packet| {
                let stamp = clock.user_stamp();
                self.socket.send_to(packet, &to)?;
                Header::of_own(packet)
                    .into_iter()
                    .for_each(|header| on(Traffic::Sent(header, stamp)));
                Ok(())
            });
        }
        let sent = batch::send(&self.socket, &to, packets)?;
        if let Some(unstamped) = &mut self.unstamped {
            // A hello may be waiting for an address that never answers. A probe's peer is alive.
            let probes = packets[..sent]
                .iter()
                .filter_map(|packet| Header::of_own(packet))
                .filter(|header| header.sequence != 0);
            *unstamped += probes.count() as u32;
        }
        Ok(())
    }

    /// Reports what waits, in bounded time. Returns whether more does.
    pub fn drain(&mut self, system: &mut SystemClock, mut on: impl FnMut(Traffic<'_>)) -> bool {
        let mut more = false;
        for queue in [libc::MSG_ERRQUEUE, 0] {
            more |= (0..BATCHES_PER_DRAIN).all(|_| {
                let datagrams = self.inbox.receive(&self.socket, queue);
                if datagrams.is_empty() {
                    return false;
                }
                let polled = system.host().user_stamp();
                system.read();
                for datagram in datagrams {
                    let stamp = match self.stamps {
                        Stamps::User => Some(polled).filter(|_| queue == 0),
                        _ => datagram.kernel_stamp.and_then(|stamp| system.place(stamp)),
                    };
                    if queue == 0 {
                        on(Traffic::Received(datagram.bytes(), stamp));
                    } else if let Some(header) = datagram
                        .bytes()
                        .last_chunk::<PACKET_LEN>()
                        .and_then(|own| Header::of_own(own))
                    {
                        self.unstamped = None;
                        stamp
                            .into_iter()
                            .for_each(|stamp| on(Traffic::Sent(header, stamp)));
                    }
                }
                datagrams.len() == BATCH
            });
        }
        if self
            .unstamped
            .is_some_and(|probes| probes >= PROBES_UNTIL_FALLBACK)
        {
            self.fall_back("the kernel returns no transmit stamps; check the driver and net.core.tstamp_allow_data".into());
        }
        more
    }
}

impl AsFd for UdpPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
