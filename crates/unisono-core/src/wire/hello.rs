//! The records of a hello: one about the host, and one for each of its ports.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::record::{HELLO, RAIL, RDMA_PORT, Reader, UDP_PORT, Writer};
use crate::base::flow::Flow;
use crate::base::route::{MAX_RDMA_PORTS, Offer, RDMA_ADDRESS_LEN, Rail, RdmaOffer, Stamps};
use crate::base::settings::Mode;

/// A host's side of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// Drawn when the daemon starts. It also names the CPU counter's scale.
    pub boot: u64,
    /// Counts this boot's hellos.
    pub count: u64,
    /// Each names the counter behind an RDMA port, and changes when that jumps.
    pub counters: [u64; MAX_RDMA_PORTS],
    /// What the host can probe with. Ports that are down are not sent.
    pub offer: Offer,
    /// The rail that it has found to work, with its own port first.
    pub rail: Option<Rail>,
    /// How it wants RDMA links probed. Hosts that differ probe two-way.
    pub mode: Mode,
    /// A hash of its configuration.
    pub config: u64,
    /// A hash of its machine's name, or 0.
    pub machine: u64,
    /// Whether it serves time, which a host that has none may then take from it.
    pub has_time: bool,
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawHost {
    boot: U64,
    count: U64,
    config: U64,
    machine: U64,
    mode: u8,
    has_time: u8,
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawRdmaPort {
    number: u8,
    counter: U64,
    tick_ns: U32,
    address: [u8; RDMA_ADDRESS_LEN],
    flows: u8,
    rank: u8,
}

impl Hello {
    /// Writes its records.
    pub fn write(&self, out: &mut Writer<'_>) {
        let host = RawHost {
            boot: self.boot.into(),
            count: self.count.into(),
            config: self.config.into(),
            machine: self.machine.into(),
            mode: self.mode as u8,
            has_time: self.has_time.into(),
        };
        out.put(HELLO, host.as_bytes());
        if let Some(stamps) = self.offer.udp {
            out.put(UDP_PORT, &[stamps as u8]);
        }
        if let Some(rail) = &self.rail {
            out.put(RAIL, rail);
        }
        for (number, (rdma, counter)) in (0..).zip(self.offer.rdma.iter().zip(self.counters)) {
            if let Some((rdma, address)) = rdma.and_then(|it| Some((it, it.address?))) {
                let port = RawRdmaPort {
                    number,
                    counter: counter.into(),
                    tick_ns: rdma.tick_ns.unwrap_or(0).into(),
                    address,
                    flows: rdma.flows,
                    rank: rdma.rank,
                };
                out.put(RDMA_PORT, port.as_bytes());
            }
        }
    }

    /// Reads one.
    pub fn read(records: &Reader<'_>) -> Option<Self> {
        let host: RawHost = records.all(HELLO).next()?;
        let (mut rdma, mut counters) = ([None; MAX_RDMA_PORTS], [0; MAX_RDMA_PORTS]);
        let is_in_range = |port: &RawRdmaPort| usize::from(port.number) < MAX_RDMA_PORTS;
        for port in records.all(RDMA_PORT).filter(is_in_range) {
            counters[usize::from(port.number)] = port.counter.get();
            rdma[usize::from(port.number)] = Some(RdmaOffer {
                address: Some(port.address),
                tick_ns: Some(port.tick_ns.get()).filter(|&tick| tick != 0),
                flows: port.flows.clamp(1, Flow::COUNT),
                rank: port.rank,
            });
        }
        let modes = [Mode::TwoWay, Mode::OneSided, Mode::Calibrate];
        let stamps = [Stamps::User, Stamps::Kernel, Stamps::Hardware];
        Some(Self {
            boot: host.boot.get(),
            count: host.count.get(),
            counters,
            rail: records.all(RAIL).next(),
            config: host.config.get(),
            machine: host.machine.get(),
            has_time: host.has_time != 0,
            // An unknown mode differs from this host's, so the peer falls back to two-way too.
            mode: *modes.get(usize::from(host.mode)).unwrap_or(&Mode::TwoWay),
            offer: Offer {
                udp: (records.all(UDP_PORT))
                    .find_map(|code: u8| stamps.get(usize::from(code)).copied()),
                rdma,
            },
        })
    }
}
