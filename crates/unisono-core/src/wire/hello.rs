//! The records of a hello: one about the host, and one for each of its ports.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::record::{HELLO, RDMA_PORT, Reader, UDP_PORT, Writer};
use crate::base::flow::Flow;
use crate::base::route::{Offer, RDMA_ADDRESS_LEN, RdmaOffer, Stamps};
use crate::base::settings::Mode;

/// A host's side of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// Drawn when the daemon starts. It also names the CPU counter's scale.
    pub boot: u64,
    /// Counts this boot's hellos.
    pub count: u64,
    /// Names the adapter's counter, and changes when that jumps.
    pub adapter: u64,
    /// What the host can probe with.
    pub offer: Offer,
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
        if let Some(rdma) = self.offer.rdma {
            let port = RawRdmaPort {
                number: rdma.number,
                counter: self.adapter.into(),
                tick_ns: rdma.tick_ns.unwrap_or(0).into(),
                address: rdma.address,
                flows: rdma.flows,
            };
            out.put(RDMA_PORT, port.as_bytes());
        }
    }

    /// Reads one. Of several ports of one transport, it takes the first.
    pub fn read(records: &Reader<'_>) -> Option<Self> {
        let host: RawHost = records.all(HELLO).next()?;
        let rdma: Option<RawRdmaPort> = records.all(RDMA_PORT).next();
        let modes = [Mode::TwoWay, Mode::OneSided, Mode::Calibrate];
        let stamps = [Stamps::User, Stamps::Kernel, Stamps::Hardware];
        Some(Self {
            boot: host.boot.get(),
            count: host.count.get(),
            adapter: rdma.as_ref().map_or(0, |port| port.counter.get()),
            config: host.config.get(),
            machine: host.machine.get(),
            has_time: host.has_time != 0,
            // An unknown mode differs from this host's, so the peer falls back to two-way too.
            mode: *modes.get(usize::from(host.mode)).unwrap_or(&Mode::TwoWay),
            offer: Offer {
                udp: (records.all(UDP_PORT))
                    .find_map(|code: u8| stamps.get(usize::from(code)).copied()),
                rdma: rdma.map(|port| RdmaOffer {
                    number: port.number,
                    address: port.address,
                    tick_ns: Some(port.tick_ns.get()).filter(|&tick| tick != 0),
                    flows: port.flows.clamp(1, Flow::COUNT),
                }),
            },
        })
    }
}
