//! The routes of pings, which may go to any port of a peer.

use std::collections::HashMap;

use unisono_core::route::RDMA_ADDRESS_LEN;
use unisono_core::time::{Cpu, MILLISECOND, SECOND, Time};
use unisono_rdma::verbs::{Endpoint, PathHints, Peer};

use super::handles::Handles;

/// A route is kept for this long after its last ping, which covers a slow search of all ports.
const LIFE: i64 = 60 * SECOND;
/// A ping waits this long for its route.
const PATIENCE: i64 = 100 * MILLISECOND;

type Address = [u8; RDMA_ADDRESS_LEN];

#[derive(Debug, Default)]
pub struct Pings {
    /// Each with the time of its last use.
    routes: HashMap<Address, (Handles, Time<Cpu>)>,
    waiting: Vec<(Address, Vec<u8>, Time<Cpu>)>,
}

impl Pings {
    /// The route for `packet`. If there is none yet, the packet waits for [`release`](Self::release).
    pub fn route(
        &mut self,
        (address, hints): (Address, PathHints),
        packet: &[u8],
        endpoint: &Endpoint,
        now: Time<Cpu>,
    ) -> Option<Peer> {
        let (handles, used) = self.routes.entry(address).or_default();
        *used = now;
        handles.collect();
        // Most addresses are of other fabrics, so a failure is no news.
        let _ = handles.follow(endpoint, (address, 1), hints, now);
        let route = handles.first().map(|(peer, _)| peer.clone());
        if route.is_none() {
            self.waiting.push((address, packet.into(), now));
        }
        route
    }

    /// Sends the packets whose routes have been made.
    pub fn release(&mut self, now: Time<Cpu>, mut send: impl FnMut(&Peer, &[u8])) {
        self.waiting.retain(|(address, packet, since)| {
            let route = self.routes.get_mut(address).and_then(|(handles, _)| {
                handles.collect();
                handles.first()
            });
            route.inspect(|(peer, _)| send(peer, packet));
            route.is_none() && now - *since < PATIENCE
        });
    }

    pub fn forget_old(&mut self, now: Time<Cpu>) {
        self.routes.retain(|_, (_, used)| now - *used < LIFE);
    }
}
