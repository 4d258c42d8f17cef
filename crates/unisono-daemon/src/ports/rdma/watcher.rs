//! Finds the RDMA ports, and opens them again when they change. All of that waits for firmware, so a
//! thread does it.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use unisono_core::route::MAX_RDMA_PORTS;
use unisono_rdma::verbs::{Attachment, Endpoint, Error, LinkLayer, News, Options, Port};

use super::device::Device;

/// The time between looks at the ports' events.
const LOOK: Duration = Duration::from_millis(50);
/// The time between searches for new devices, and between tries of the ports that are down.
const SEARCH: Duration = Duration::from_secs(2);

/// What has become of a port.
pub enum Update {
    /// With its rank.
    Up(Box<Endpoint>, u8),
    /// Its clock goes on.
    Down(Error),
    /// Its device must be opened anew.
    Lost,
    /// An event has changed nothing here, but may have changed paths.
    Same,
}

/// What a port asks of the watcher.
pub enum Order {
    /// Closing waits for firmware too.
    Close(Box<Device>),
    /// The port with this number has failed.
    Reopen(u8),
    Stop,
}

#[derive(Debug)]
pub struct Watched {
    pub device: String,
    pub port: u8,
    /// None after a failure.
    pub open: Option<Port>,
    /// That of its present endpoint.
    attachment: Option<Attachment>,
}

#[derive(Debug)]
pub struct Watcher {
    options: Options,
    /// How many reliable connections each endpoint must hold.
    room: usize,
    /// A port's number is its place here, for good.
    pub ports: Vec<Watched>,
}

impl Watcher {
    pub fn new(options: Options, room: usize) -> Self {
        let ports = Vec::new();
        Self {
            options,
            room,
            ports,
        }
    }

    /// Opens the devices that are new or have failed. The error is that of the first that would not open.
    pub fn search(&mut self) -> Result<(), Error> {
        let is_known = |name: &str| {
            let own = || self.ports.iter().filter(|it| it.device == name);
            own().all(|it| it.open.is_some())
                && (own().next().is_some() || self.ports.len() == MAX_RDMA_PORTS)
        };
        let (mut found, mut outcome) = (Vec::new(), Ok(()));
        for port in Port::open_all(&self.options, is_known)? {
            outcome = outcome.and(port.map(|it| found.push(it)));
        }
        if found.len() > MAX_RDMA_PORTS {
            tracing::warn!(
                "this host has {} RDMA ports, and only {MAX_RDMA_PORTS} are used: the active ones first",
                found.len()
            );
            found.sort_by_cached_key(|it| it.attachment().is_err());
        }
        for port in found {
            let is_same = |it: &Watched| (&*it.device, it.port) == (port.device(), port.number);
            match self.ports.iter().position(is_same) {
                Some(place) => _ = self.ports[place].open.get_or_insert(port),
                None if self.ports.len() < MAX_RDMA_PORTS => self.ports.push(Watched {
                    device: port.device().into(),
                    port: port.number,
                    open: Some(port),
                    attachment: None,
                }),
                None => {}
            }
        }
        outcome
    }

    /// Looks at the ports that have had events, and with `retry` at those that are down.
    pub fn examine(&mut self, retry: bool) -> Vec<(u8, Update)> {
        let (mut updates, mut changed) = (Vec::new(), Vec::new());
        for (number, watched) in (0..).zip(&mut self.ports) {
            let Some(port) = &watched.open else { continue };
            match port.take_news() {
                None if !(retry && watched.attachment.is_none()) => {}
                Some(News::Lost) => {
                    (watched.open, watched.attachment) = (None, None);
                    updates.push((number, Update::Lost));
                }
                _ => match port.attachment() {
                    Ok(new) if watched.attachment.replace(new) == Some(new) => {
                        updates.push((number, Update::Same));
                    }
                    Ok(new) => changed.push((number, new)),
                    Err(error) => {
                        watched.attachment = None;
                        updates.push((number, Update::Down(error)));
                    }
                },
            }
        }
        for (number, attachment) in changed {
            let rank = self.rank(number, &attachment);
            let watched = &mut self.ports[usize::from(number)];
            let open = |port| Endpoint::open(port, &attachment, self.room);
            updates.extend(watched.open.as_ref().map(open).map(|opened| match opened {
                Ok(endpoint) => (number, Update::Up(endpoint.into(), rank)),
                Err(error) => {
                    watched.attachment = None;
                    (number, Update::Down(error))
                }
            }));
        }
        updates
    }

    /// InfiniBand comes first, then the RoCE port that the cluster lists, then other RoCE ports. A bond
    /// comes last: it is usually the management network, and a packet may come to either of its cards.
    fn rank(&self, number: u8, attachment: &Attachment) -> u8 {
        let all = self.ports.iter().filter_map(|it| it.attachment);
        let is_bond = self.ports[usize::from(number)].device.contains("bond")
            || all.filter(|it| it.ip() == attachment.ip()).count() > 1;
        match attachment.link_layer() {
            LinkLayer::InfiniBand => 0,
            _ if is_bond => 3,
            _ if self.options.ip.map(|it| it.to_canonical()) == Some(attachment.ip()) => 1,
            _ => 2,
        }
    }

    /// Runs until it is told to stop.
    pub fn run(mut self, orders: &Receiver<Order>, mut report: impl FnMut(&Watched, u8, Update)) {
        let mut searched = Instant::now();
        loop {
            match orders.recv_timeout(if self.ports.is_empty() { SEARCH } else { LOOK }) {
                Ok(Order::Close(device)) => drop(device),
                Ok(Order::Reopen(number)) => {
                    let watched = &mut self.ports[usize::from(number)];
                    (watched.open, watched.attachment) = (None, None);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Ok(Order::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            }
            let is_due = searched.elapsed() >= SEARCH;
            if is_due {
                searched = Instant::now();
                let _ = self.search();
            }
            for (number, update) in self.examine(is_due) {
                report(&self.ports[usize::from(number)], number, update);
            }
        }
    }
}
