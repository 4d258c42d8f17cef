//! The address handles and the reliable connection that lead to one peer.

use std::fmt::Display;

use unisono_api::status::{PathSource, RdmaLinkStatus};
use unisono_core::route::{RDMA_ADDRESS_LEN, RELIABLE_ENDPOINT_LEN};
use unisono_core::time::{Cpu, SECOND, Time};
use unisono_net::clock::HostClock;
use unisono_rdma::verbs::{Address, Endpoint, Error, PathHints, Reliable, ReliableId};

use super::handles::Handles;
use super::paths::{Path, Paths};

/// The least time between two restarts of a session.
const RETRY: i64 = SECOND;
/// A connection that takes no packet for this long is given up. With a subnet manager's default
/// packet lifetime, the adapter itself would keep trying for 15 s.
const STALL: i64 = SECOND;

#[derive(Debug)]
struct Connection {
    queue: Reliable,
    peer_end: Option<[u8; RELIABLE_ENDPOINT_LEN]>,
    joined_with: Option<PathHints>,
    full_since: Option<Time<Cpu>>,
}

#[derive(Debug)]
pub struct Link {
    pub address: [u8; RDMA_ADDRESS_LEN],
    pub lid: u16,
    pub path: Path,
    pub handles: Handles,
    /// Why the handle or the connection does not work.
    pub trouble: Option<String>,
    connection: Option<Connection>,
    wants_restart: bool,
    next_restart: Time<Cpu>,
    next_packet: Time<Cpu>,
}

impl Link {
    pub fn new(address: [u8; RDMA_ADDRESS_LEN], paths: &Paths) -> Result<Self, Error> {
        let lid = Address::decode(&address)?.lid;
        Ok(Self {
            address,
            lid,
            path: paths.to(lid),
            handles: Handles::default(),
            trouble: None,
            connection: None,
            wants_restart: false,
            next_restart: Time::MIN,
            next_packet: Time::MIN,
        })
    }

    /// Closes the last session's connection. Gives this host's end of a new one, if one is wanted.
    pub fn begin_session(
        &mut self,
        endpoint: &mut Endpoint,
        reliable: bool,
    ) -> Option<[u8; RELIABLE_ENDPOINT_LEN]> {
        (self.connection, self.wants_restart) = (None, false);
        let opened = reliable.then(|| endpoint.open_reliable())?;
        let queue = opened.map_err(|error| self.fail(error)).ok()?;
        let own_end = queue.endpoint();
        self.connection = Some(Connection {
            queue,
            peer_end: None,
            joined_with: None,
            full_since: None,
        });
        Some(own_end)
    }

    pub fn take_peer_end(&mut self, end: [u8; RELIABLE_ENDPOINT_LEN]) {
        if let Some(connection) = &mut self.connection {
            connection.peer_end = Some(end);
        }
    }

    /// The rate code that the driver would not put in the handle.
    pub fn refused_rate(&self) -> Option<u8> {
        let (handle, hints) = self.handles.first()?;
        hints.static_rate.filter(|_| handle.static_rate().is_none())
    }

    /// It leaves empty what only the node knows.
    pub fn status(&self, paths: &Paths) -> RdmaLinkStatus {
        let path_reason = (self.path.source == PathSource::Port).then(|| {
            let failure = paths.failure(self.lid);
            failure.unwrap_or_else(|| "waiting for the subnet administrator".into())
        });
        RdmaLinkStatus {
            port: String::new(),
            mode: None,
            path_source: self.path.source,
            path_reason,
            static_rate: self.handles.first().and_then(|made| made.0.static_rate()),
            refused_rate: self.refused_rate(),
            burst_gap_ns: self.path.gap_ns,
            measured_rc_compensation_ns: None,
            problem: self.trouble.clone(),
        }
    }

    pub fn uses(&self, id: ReliableId) -> bool {
        self.connection.as_ref().map(|own| own.queue.id()) == Some(id)
    }

    /// Gives up the reliable connection. Only a new session brings another.
    pub fn fail(&mut self, cause: impl Display) {
        self.trouble = Some(format!("no reliable connection: {cause}"));
        (self.connection, self.wants_restart) = (None, true);
    }

    /// Whether to begin a new session now.
    pub fn take_restart(&mut self, now: Time<Cpu>) -> bool {
        let due = self.wants_restart && now >= self.next_restart;
        if due {
            (self.wants_restart, self.next_restart) = (false, now + RETRY);
        }
        due
    }

    /// Brings the handle and the connection into line with what is known of the path.
    pub fn follow_path(&mut self, endpoint: &mut Endpoint, paths: &Paths, now: Time<Cpu>) {
        self.path = paths.to(self.lid);
        self.finish_set_up(endpoint);
        let hints = self.path.hints;
        if let Err(error) = self
            .handles
            .follow(endpoint, (self.address, usize::MAX), hints, now)
        {
            self.trouble = Some(format!("cannot start a thread: {error}"));
        }
        // A connection's path is fixed when it is joined.
        let joined_with = self.connection.as_ref().and_then(|own| own.joined_with);
        self.wants_restart |= joined_with.is_some_and(|old| old != hints);
    }

    /// Takes the handles that have been made, and then joins the connection. By then the kernel knows
    /// the peer's MAC address, so joining does not wait.
    pub fn finish_set_up(&mut self, endpoint: &mut Endpoint) {
        match self.handles.collect() {
            Some(Ok(())) => drop(self.trouble.take_if(|_| !self.wants_restart)),
            Some(Err(error)) => self.trouble = Some(error.to_string()),
            None => {}
        }
        if let Some(connection) = self
            .connection
            .as_mut()
            .filter(|_| self.handles.first().is_some())
            && let Some(end) = connection.peer_end.take()
        {
            let hints = self.path.hints;
            match endpoint.connect_reliable(&mut connection.queue, &self.address, &end, &hints) {
                Ok(()) => (connection.joined_with, self.trouble) = (Some(hints), None),
                Err(error) => self.fail(error),
            }
        }
    }

    /// Runs `post` once the path has room for another packet.
    pub fn paced<T>(&mut self, host: &HostClock, post: impl FnOnce(&mut Self) -> T) -> T {
        if self.path.gap_ns == 0 {
            return post(self);
        }
        // A gap is about a microsecond at most, which no sleep can keep.
        while host.now() < self.next_packet {
            std::hint::spin_loop();
        }
        let posted = post(self);
        // Counted from the end of the post, so that a slow one cannot use the gap up.
        self.next_packet = host.now() + self.path.gap_ns as i64;
        posted
    }

    /// A packet that the connection cannot take is lost, as any probe may be.
    pub fn send_reliable(&mut self, endpoint: &mut Endpoint, packet: &[u8], host: &HostClock) {
        let joined = |connection: &&mut Connection| connection.joined_with.is_some();
        let Some(connection) = self.connection.as_mut().filter(joined) else {
            return;
        };
        match endpoint.send_reliable(&connection.queue, packet) {
            Ok(()) => connection.full_since = None,
            Err(Error::QueueFull) => {
                let now = host.now();
                if now - *connection.full_since.get_or_insert(now) > STALL {
                    self.fail("nothing was acknowledged for a second");
                }
            }
            Err(error) => self.fail(error),
        }
    }
}
