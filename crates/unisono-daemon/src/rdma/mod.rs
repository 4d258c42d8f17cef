//! The RDMA port, its peers and its clock.

mod clock;
mod link;
mod paths;
mod upkeep;

pub use paths::Paths;

use std::collections::{HashMap, HashSet};
use std::os::fd::BorrowedFd;

use unisono_core::roster::HostId;
use unisono_core::route::{RdmaOffer, Transport};
use unisono_core::time::Adapter;
use unisono_core::wire::{Header, Packet};
use unisono_core::{LocalStamp, Node, Transmit};
use unisono_net::clock::{HostClock, Ruler, Skew};
use unisono_rdma::verbs::{Completion, Description, Endpoint, Error, Options};

use clock::AdapterClock;
use link::Link;

#[derive(Debug)]
pub struct Rdma {
    links: HashMap<HostId, Link>,
    endpoint: Endpoint,
    clock: Option<AdapterClock>,
    /// What the log has been told of this port's paths.
    logged: HashSet<String>,
}

impl Rdma {
    /// Opens the port, with room for so many reliable connections.
    pub fn open(options: &Options, connections: usize, skew: Skew) -> Result<Self, Error> {
        let endpoint = Endpoint::open_with_room(options, connections)?;
        Ok(Self {
            links: HashMap::new(),
            clock: AdapterClock::of(&endpoint, skew)?,
            endpoint,
            logged: HashSet::new(),
        })
    }

    pub fn describe(&self) -> &Description {
        self.endpoint.describe()
    }

    pub fn fds(&self) -> [BorrowedFd<'_>; 2] {
        self.endpoint.fds()
    }

    pub fn offer(&self) -> RdmaOffer {
        RdmaOffer {
            address: self.endpoint.address(),
            tick_ns: self.clock.as_ref().map(AdapterClock::tick_ns),
        }
    }

    pub fn disconnect(&mut self, peer: HostId) {
        self.links.remove(&peer);
    }

    /// Posts a burst. It is lost if the way to the peer is not ready.
    pub fn send(
        &mut self,
        transmit: Transmit,
        packets: &[Packet],
        node: &mut Node,
        host: &HostClock,
    ) -> Result<(), Error> {
        let (endpoint, Some(link)) = (&mut self.endpoint, self.links.get_mut(&transmit.to)) else {
            return Ok(());
        };
        link.finish_set_up(endpoint);
        for packet in packets {
            if transmit.reliable {
                link.paced(host, |link| link.send_reliable(endpoint, packet, host));
                continue;
            }
            // Without an adapter clock a probe is stamped before it is posted, which can only be
            // early. The wait for the path comes first, or it would count as delay.
            let posted = link.paced(host, |link| {
                let (handle, _) = link.handle.as_ref()?;
                let stamp = self.clock.is_none().then(|| host.user_stamp());
                Some(endpoint.send(handle, packet).map(|()| stamp))
            });
            if let Some(stamp) = posted.transpose()?.flatten()
                && let Some(header) = Header::of_own(packet)
            {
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
            Completion::Acknowledged { payload, ticks } => {
                if let Some((header, stamp)) = Header::of_own(payload).zip(on_adapter(ticks)) {
                    node.handle_acknowledged(&header, stamp);
                }
            }
            Completion::Received { payload, ticks } => {
                let stamp = on_adapter(ticks).unwrap_or_else(|| host.user_stamp());
                node.handle_packet(payload, Transport::Rdma, Some(stamp), host.now());
            }
            Completion::ReceivedReliable { payload, ticks } => {
                node.handle_reliable_packet(payload, on_adapter(ticks), host.now());
            }
            Completion::ReliableFailed { connection } => {
                if let Some(link) = self.links.values_mut().find(|link| link.uses(connection)) {
                    link.fail("the adapter gave up on it");
                }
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
        let clock = self.clock.as_mut();
        clock.map_or(Ok(()), |clock| clock.read(&self.endpoint, node, host))
    }

    /// The adapter's scale at its last read, and its mask.
    pub fn ruler(&mut self) -> Option<(Ruler<Adapter>, u64)> {
        self.clock.as_mut()?.ruler()
    }
}
