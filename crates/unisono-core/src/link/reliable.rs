//! How far a session's reliable RDMA connection has come.

use crate::base::route::RELIABLE_ENDPOINT_LEN;
use crate::base::time::{Cpu, MILLISECOND, Time};
use crate::wire::ProbeRecord;

/// This host's end is repeated this often, in case it was lost.
const CONNECT_INTERVAL: i64 = 100 * MILLISECOND;

#[derive(Debug, Default)]
pub(super) struct Reliable {
    pub endpoint: Option<[u8; RELIABLE_ENDPOINT_LEN]>,
    has_peer_end: bool,
    pub peer_is_ready: bool,
    /// Whether reliable probes must follow the datagrams just sent.
    pub burst_owed: bool,
    announced: Option<Time<Cpu>>,
}

impl Reliable {
    /// This host's end, if it is time to tell it again.
    pub fn announcement(&mut self, now: Time<Cpu>) -> Option<ProbeRecord> {
        let is_due = (self.announced).is_none_or(|last| now - last >= CONNECT_INTERVAL);
        let (endpoint, ready) = (self.endpoint.filter(|_| is_due)?, self.has_peer_end);
        self.announced = Some(now);
        Some(ProbeRecord::Connect { endpoint, ready })
    }

    /// Notes that the peer's end came. Returns whether the driver must now join the two.
    pub fn connect(&mut self, peer_is_ready: bool) -> bool {
        if self.endpoint.is_none() {
            return false;
        }
        self.peer_is_ready |= peer_is_ready;
        !std::mem::replace(&mut self.has_peer_end, true)
    }
}
