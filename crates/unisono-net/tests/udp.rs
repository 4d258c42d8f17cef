//! The sockets of the UDP port, as a peer sees them.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use socket2::SockRef;
use unisono_client::counter::Counter;
use unisono_core::route::Stamps;
use unisono_core::wire::{Batch, Header, Kind};
use unisono_core::{Flow, HostId, Key};
use unisono_net::clock::{Calibration, HostClock, Skew};
use unisono_net::system::SystemClock;
use unisono_net::udp::{FLOW_PORT_BASE, Traffic, UdpOptions, UdpPort};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const RESERVED_FLOW: u16 = 5;
const PATIENCE: Duration = Duration::from_secs(20);

fn open(ip: Option<IpAddr>, port: u16) -> std::io::Result<UdpPort> {
    UdpPort::open(&UdpOptions {
        ip,
        known_as: Vec::new(),
        port,
        reserved_ports: vec![FLOW_PORT_BASE + RESERVED_FLOW],
        interface: Some("lo".into()),
        stamps: Stamps::Kernel,
    })
}

fn address_of(port: &UdpPort) -> SocketAddr {
    let bound = SockRef::from(port).local_addr().unwrap();
    (LOOPBACK, bound.as_socket().unwrap().port()).into()
}

fn system_clock() -> SystemClock {
    let counter = Counter::MONOTONIC_RAW;
    SystemClock::new(HostClock::new(
        counter,
        Calibration::measure(counter),
        Skew::default(),
    ))
}

#[test]
fn hellos_leave_from_the_same_port_but_not_by_the_probes_socket() {
    for ip in [Some(LOOPBACK), None] {
        let (mut port, clock) = (open(ip, 0).unwrap(), *system_clock().host());
        let peer = UdpSocket::bind((LOOPBACK, 0)).unwrap();
        peer.set_read_timeout(Some(PATIENCE)).unwrap();
        let to = port.reachable(peer.local_addr().unwrap()).unwrap();
        for (kind, is_stamped) in [(Kind::HELLO, false), (Kind::PROBE, true)] {
            let (header, mut batch) = (
                Header::new(kind, HostId(1), HostId(2), [0; 2]),
                Batch::default(),
            );
            batch.push(&Key::new("c", &[0; 32]), &header, |_| {});
            port.send((to, Flow::FIRST), &batch, &clock, |_| {})
                .unwrap();
            assert_eq!(peer.recv_from(&mut [0]).unwrap().1, address_of(&port));
            let stamp = SockRef::from(&port).recv_with_flags(&mut [], libc::MSG_ERRQUEUE);
            assert_eq!(stamp.is_ok(), is_stamped);
        }
    }
}

#[test]
fn each_flow_leaves_from_a_port_of_its_own_and_brings_its_stamps() {
    let _neighbor = open(Some(LOOPBACK), 0).unwrap();
    for ip in [Some(LOOPBACK), None] {
        let (mut port, mut system) = (open(ip, 0).unwrap(), system_clock());
        let peer = UdpSocket::bind((LOOPBACK, 0)).unwrap();
        peer.set_read_timeout(Some(PATIENCE)).unwrap();
        let to = port.reachable(peer.local_addr().unwrap()).unwrap();
        // A stall of this thread leaves stamps unplaced, so their flows are sent again.
        let mut unstamped = Vec::from_iter((1..Flow::COUNT).map(Flow::new));
        let began = Instant::now();
        while !unstamped.is_empty() {
            assert!(began.elapsed() < PATIENCE, "{unstamped:?}");
            system.read();
            for &flow in &unstamped {
                let mut header = Header::new(Kind::PROBE, HostId(1), HostId(2), [0; 2]);
                header.flow = flow;
                let mut batch = Batch::default();
                batch.push(&Key::new("c", &[0; 32]), &header, |_| {});
                (port.send((to, flow), &batch, system.host(), |_| {})).unwrap();
                let (source, number) = (
                    peer.recv_from(&mut [0]).unwrap().1,
                    u16::from(flow.number()),
                );
                assert_eq!(
                    source.port() == FLOW_PORT_BASE + number,
                    number != RESERVED_FLOW
                );
            }
            port.drain(&mut system, |traffic| {
                unstamped
                    .retain(|&flow| !matches!(traffic, Traffic::Sent(it, _) if it.flow == flow));
            });
        }
    }
}

#[test]
fn every_flow_is_received() {
    // Left to itself, the kernel would give about half of the flows to the socket that only sends.
    const FLOWS: usize = 64;
    for ip in [Some(LOOPBACK), None] {
        let (mut port, mut system) = (open(ip, 0).unwrap(), system_clock());
        for _ in 0..FLOWS {
            let peer = UdpSocket::bind((LOOPBACK, 0)).unwrap();
            peer.send_to(b"x", address_of(&port)).unwrap();
        }
        let (began, mut received) = (Instant::now(), 0);
        while received < FLOWS && began.elapsed() < PATIENCE {
            port.drain(&mut system, |traffic| {
                received += usize::from(matches!(traffic, Traffic::Received(..)));
            });
        }
        assert_eq!(received, FLOWS);
    }
}

#[test]
fn a_port_in_use_is_refused() {
    for first in [Some(LOOPBACK), None] {
        let port = open(first, 0).unwrap();
        for second in [Some(LOOPBACK), None] {
            let refusal = open(second, address_of(&port).port()).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::AddrInUse);
        }
    }
}
