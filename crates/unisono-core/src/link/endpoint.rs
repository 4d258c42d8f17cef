//! This host's end of all its links.

use std::collections::VecDeque;
use std::sync::Arc;

use super::event::LinkEvent;
use crate::base::host::HostId;
use crate::membership::roster::Roster;
use crate::membership::voters::Announcement;
use crate::wire::Hello;

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub id: HostId,
    pub roster: Arc<Roster>,
    /// This host's hello, with the count of the last one sent.
    pub hello: Hello,
    pub announcement: Announcement,
    pub is_recording: bool,
    /// How many times every link halves its rate, because this host is starved.
    pub backoff: u8,
    /// Whether a peer's machine has had this one's name.
    pub has_namesake: bool,
    pub events: VecDeque<(HostId, LinkEvent)>,
}

impl Endpoint {
    pub fn emit(&mut self, peer: HostId, event: LinkEvent) {
        self.events.push_back((peer, event));
    }
}
