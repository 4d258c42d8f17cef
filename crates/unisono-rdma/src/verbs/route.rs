//! Routes to peers, and their address handles.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::{fmt, io};

use super::device::Device;
use super::error::in_range;
use super::library::{Owned, Zeroed};
use super::sys::*;
use super::{ADDRESS_LEN, Address, Error, LinkLayer, PathHints};

const HOP_LIMIT: u8 = 64;

/// The local half of every route. It makes an endpoint's peers, on any thread.
#[derive(Clone)]
pub struct Connector {
    pub(super) device: Arc<Device>,
    pub(super) address: Address,
    pub(super) port: u8,
    pub(super) gid_index: u8,
    pub(super) partition_index: u16,
    pub(super) service_level: u8,
    pub(super) traffic_class: u8,
}

impl Connector {
    /// Prepares to send datagrams to a peer. Receiving needs no preparation.
    ///
    /// On RoCE the kernel looks up the peer's MAC address here, and waits a second if nobody answers.
    pub fn connect(&self, address: &[u8; ADDRESS_LEN], path: &PathHints) -> Result<Peer, Error> {
        self.connect_flow(Address::decode(address)?, path, 0)
    }

    /// The same for each of the peer's [flows](Address::flows) after the first. It ends early if a
    /// handle is refused, or half of the device's are taken: other peers need theirs more.
    pub fn connect_other_flows(
        &self,
        first: &Peer,
        path: &PathHints,
    ) -> impl Iterator<Item = Peer> {
        let most = self.device.attributes().map_or(0, |it| it.max_ah);
        // Every handle holds the device.
        let has_room = move || most <= 0 || Arc::strong_count(&self.device) < most as usize / 2;
        let address = first.0.address;
        let flows = (1..address.flows()).take_while(move |_| has_room());
        flows.map_while(move |flow| self.connect_flow(address, path, flow).ok())
    }

    fn connect_flow(&self, address: Address, path: &PathHints, flow: u8) -> Result<Peer, Error> {
        let (device, mut route) = (self.device.clone(), self.route(&address, path)?);
        match address.link_layer {
            // Switches forward by the destination's LID alone.
            LinkLayer::InfiniBand => route.dlid |= u16::from(flow),
            LinkLayer::RoceV1 => {}
            // mlx5 takes the UDP source port from the label, and draws one at random for label 0.
            LinkLayer::RoceV2 => route.grh.flow_label = u32::from(flow) + 1,
        }
        let (handle, static_rate) = with_rate_fallback(route, |mut route| {
            // SAFETY: the domain is alive, and the fields' order drops the handle before the device.
            unsafe {
                let handle = (device.library.ibv_create_ah)(device.domain.as_ptr(), &mut route);
                Owned::new(handle, device.library.ibv_destroy_ah)
            }
        })
        .map_err(Error::verb("find a route to the peer's RDMA address"))?;
        Ok(Peer(Arc::new(Destination {
            handle,
            device,
            address,
            static_rate,
        })))
    }

    pub(super) fn route(&self, peer: &Address, hints: &PathHints) -> Result<ibv_ah_attr, Error> {
        self.address.check_reaches(peer)?;
        let service_level = hints.service_level.unwrap_or(self.service_level);
        let mut route = ibv_ah_attr {
            dlid: peer.lid,
            sl: in_range("the service level", service_level, 0, 15)?,
            static_rate: hints.static_rate.unwrap_or(0),
            port_num: self.port,
            ..Zeroed::zeroed()
        };
        if peer.link_layer != LinkLayer::InfiniBand
            || peer.needs_global_route
            || self.address.needs_global_route
        {
            route.is_global = 1;
            route.grh = ibv_global_route {
                dgid: ibv_gid { raw: peer.gid },
                flow_label: 0,
                sgid_index: self.gid_index,
                hop_limit: HOP_LIMIT,
                traffic_class: self.traffic_class,
            };
        }
        Ok(route)
    }
}

/// Tries the route with its rate and then without, since drivers refuse rates newer than they are.
/// Also gives the rate that was accepted.
pub fn with_rate_fallback<T>(
    mut route: ibv_ah_attr,
    mut attempt: impl FnMut(ibv_ah_attr) -> io::Result<T>,
) -> io::Result<(T, Option<u8>)> {
    if route.static_rate != 0 {
        match attempt(route) {
            Ok(made) => return Ok((made, Some(route.static_rate))),
            // Nobody answered for the peer's address, and asking again would only double the wait.
            Err(cause) if cause.kind() == io::ErrorKind::TimedOut => return Err(cause),
            Err(_) => {}
        }
    }
    route.static_rate = 0;
    Ok((attempt(route)?, None))
}

/// Where datagrams go. Each send in flight holds a clone, so a peer can be dropped at any time.
#[derive(Clone)]
pub struct Peer(Arc<Destination>);

struct Destination {
    handle: Owned<ibv_ah>,
    device: Arc<Device>,
    address: Address,
    static_rate: Option<u8>,
}

impl Peer {
    /// The rate code that the driver accepted, if it was given one and did.
    pub fn static_rate(&self) -> Option<u8> {
        self.0.static_rate
    }

    pub(super) fn is_on(&self, device: &Arc<Device>) -> bool {
        Arc::ptr_eq(&self.0.device, device)
    }

    pub(super) fn address_request(&self, request: &mut ibv_send_wr) {
        request.wr.ud.ah = self.0.handle.as_ptr();
        request.wr.ud.remote_qpn = self.0.address.queue_pair;
        request.wr.ud.remote_qkey = self.0.address.queue_key;
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.0.address).finish()
    }
}
