//! The RDMA port, its peers and its clock.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;

use unisono_client::writer::SLOPE_SHIFT;
use unisono_core::roster::HostId;
use unisono_core::route::{RDMA_ADDRESS_LEN, RdmaOffer, Transport};
use unisono_core::time::{Adapter, MILLISECOND, Time};
use unisono_core::wire::{Header, Packet};
use unisono_core::{LocalStamp, Node};
use unisono_net::clock::{HostClock, Ruler, Skew};
use unisono_rdma::verbs::{
    ClockSpec, Completion, Description, Endpoint, Error, Options, PathHints, Peer, TickUnwrapper,
};

/// The adapter's counter, in nominal nanoseconds.
#[derive(Debug)]
struct AdapterClock {
    spec: ClockSpec,
    line: TickUnwrapper,
    skew: Skew,
    last_read: u64,
}

impl AdapterClock {
    fn time(&mut self, ticks: u64) -> Time<Adapter> {
        Time::new(self.skew.apply(self.line.nanos(ticks)))
    }
}

#[derive(Debug)]
pub struct Rdma {
    peers: HashMap<HostId, ([u8; RDMA_ADDRESS_LEN], Peer)>,
    endpoint: Endpoint,
    clock: Option<AdapterClock>,
}

impl Rdma {
    pub fn open(options: &Options, skew: Skew) -> Result<Self, Error> {
        let endpoint = Endpoint::open(options)?;
        let clock = endpoint.clock().map(|spec| {
            let last_read = endpoint.read_clock()?;
            Ok::<_, Error>(AdapterClock {
                spec,
                line: TickUnwrapper::new(spec, last_read),
                skew,
                last_read,
            })
        });
        Ok(Self {
            peers: HashMap::new(),
            clock: clock.transpose()?,
            endpoint,
        })
    }

    pub fn describe(&self) -> &Description {
        self.endpoint.describe()
    }

    pub fn fds(&self) -> [BorrowedFd<'_>; 2] {
        self.endpoint.fds()
    }

    pub fn offer(&self) -> RdmaOffer {
        // A nanosecond more for the rounding of the skew.
        let tick_ns = self
            .clock
            .as_ref()
            .map(|clock| clock.line.tick_nanos() as u32 + 1);
        RdmaOffer {
            address: self.endpoint.address(),
            tick_ns,
        }
    }

    pub fn connect(&mut self, peer: HostId, address: [u8; RDMA_ADDRESS_LEN]) -> Result<(), Error> {
        if self
            .peers
            .get(&peer)
            .is_none_or(|(known, _)| *known != address)
        {
            self.disconnect(peer);
            self.peers.insert(
                peer,
                (
                    address,
                    self.endpoint.connect(&address, &PathHints::default())?,
                ),
            );
        }
        Ok(())
    }

    pub fn disconnect(&mut self, peer: HostId) {
        self.peers.remove(&peer);
    }

    /// Without an adapter clock a probe is stamped before it is posted, which can only be early.
    pub fn send(
        &mut self,
        to: HostId,
        packets: &[Packet],
        node: &mut Node,
        host: &HostClock,
    ) -> Result<(), Error> {
        let Some((_, peer)) = self.peers.get(&to) else {
            return Ok(());
        };
        for packet in packets {
            let stamp = host.user_stamp();
            self.endpoint.send(peer, packet)?;
            if let Some(header) = Header::of_own(packet).filter(|_| self.clock.is_none()) {
                node.handle_sent(&header, stamp);
            }
        }
        Ok(())
    }

    /// Passes completions to the node. Returns whether the port must be opened anew.
    pub fn poll(&mut self, node: &mut Node, host: &HostClock) -> Result<bool, Error> {
        let mut changed = false;
        let mut on_adapter =
            |ticks: Option<u64>| Some(LocalStamp::Adapter(self.clock.as_mut()?.time(ticks?)));
        self.endpoint.poll(|completion| match completion {
            Completion::Sent { payload, ticks } => {
                if let Some((header, stamp)) = Header::of_own(payload).zip(on_adapter(ticks)) {
                    node.handle_sent(&header, stamp);
                }
            }
            Completion::Received { payload, ticks } => {
                let stamp = on_adapter(ticks).unwrap_or_else(|| host.user_stamp());
                node.handle_packet(payload, Transport::Rdma, Some(stamp), host.now());
            }
            Completion::PortChanged => changed = true,
            _ => {}
        })?;
        Ok(changed)
    }

    pub fn has_clock(&self) -> bool {
        self.clock.is_some()
    }

    /// Ties the adapter's counter to the CPU's once more.
    pub fn read_clock(&mut self, node: &mut Node, host: &HostClock) -> Result<(), Error> {
        let Some(clock) = &mut self.clock else {
            return Ok(());
        };
        // The first read after a sleep spends most of its time on cache misses before the device.
        self.endpoint.read_clock()?;
        let read = host.bracket(|| self.endpoint.read_clock());
        let during = host.during(&read);
        clock.last_read = read.value?;
        node.handle_adapter_read(during, clock.time(clock.last_read));
        Ok(())
    }

    /// The adapter's scale at its last read, and its mask.
    pub fn ruler(&mut self) -> Option<(Ruler<Adapter>, u64)> {
        let clock = self.clock.as_mut()?;
        let slope =
            u64::try_from(((MILLISECOND as u128) << SLOPE_SHIFT) / u128::from(clock.spec.khz))
                .ok()?;
        let ruler = Ruler {
            ticks: clock.last_read,
            at: clock.time(clock.last_read),
            slope: clock.skew.apply_to_slope(slope),
        };
        Some((ruler, clock.spec.mask))
    }
}
