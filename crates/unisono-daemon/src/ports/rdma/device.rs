//! An open RDMA port, with its links and its clock.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use unisono_api::status::PathSource;
use unisono_core::link::{LinkEvent, Transmit};
use unisono_core::route::RdmaOffer;
use unisono_core::wire::{Batch, Header};
use unisono_core::{HostId, LocalStamp};
use unisono_net::clock::Skew;
use unisono_rdma::rate::Rate;
use unisono_rdma::verbs::{Completion, Endpoint, Error, Options, Packet};

use super::clock::AdapterClock;
use super::link::Link;
use super::paths::Paths;
use crate::ports::port::{Context, Notice, PortEvent};

#[derive(Debug)]
pub struct Device {
    number: u8,
    pub links: HashMap<HostId, Link>,
    pub endpoint: Endpoint,
    pub clock: Option<AdapterClock>,
    /// What the log has been told of this port's paths.
    logged: HashSet<String>,
}

impl Device {
    /// Opens the port, with room for so many reliable connections.
    pub fn open(
        number: u8,
        options: &Options,
        connections: usize,
        skew: Skew,
    ) -> Result<Self, Error> {
        let endpoint = Endpoint::open_with_room(options, connections)?;
        Ok(Self {
            number,
            links: HashMap::new(),
            clock: AdapterClock::of(&endpoint, skew)?,
            endpoint,
            logged: HashSet::new(),
        })
    }

    pub fn offer(&self) -> RdmaOffer {
        RdmaOffer {
            number: self.number,
            address: self.endpoint.address(),
            tick_ns: self.clock.as_ref().map(AdapterClock::tick_ns),
            flows: self.endpoint.flows(),
        }
    }

    pub fn send(
        &mut self,
        transmit: Transmit,
        batch: &Batch,
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        let host = context.system.host();
        let (endpoint, Some(link)) = (&mut self.endpoint, self.links.get_mut(&transmit.to)) else {
            return Ok(());
        };
        link.finish_set_up(endpoint);
        for packet in batch.packets() {
            if transmit.reliable {
                link.paced(host, |link| link.send_reliable(endpoint, packet, host));
                continue;
            }
            // Without an adapter clock a probe is stamped before it is posted, which can only be
            // early. The wait for the path comes first, or it would count as delay.
            let posted = link.paced(host, |link| {
                let handle = link.handles.of(transmit.flow)?;
                let stamp = self.clock.is_none().then(|| host.user_stamp());
                Some(endpoint.send(handle, packet).map(|()| stamp))
            });
            if let Some(stamp) = posted.transpose()?.flatten()
                && let Some(header) = Header::of_own(packet)
            {
                (context.emit)(PortEvent::Sent(header, stamp));
            }
        }
        Ok(())
    }

    /// Reports completions and reads of the clock. Returns whether the port must be opened anew.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Result<bool, Error> {
        let (host, emit, mut changed) = (context.system.host(), &mut context.emit, false);
        let mut on_adapter = |ticks: Option<u64>| {
            let time = self.clock.as_mut()?.time(ticks?);
            Some(LocalStamp::Adapter(self.number, time))
        };
        self.endpoint.poll(|completion| match completion {
            Completion::Sent(Packet { payload, ticks }) => {
                if let Some((header, stamp)) = Header::of_own(payload).zip(on_adapter(ticks)) {
                    emit(PortEvent::Sent(header, stamp));
                }
            }
            Completion::Acknowledged(Packet { payload, ticks }) => {
                if let Some((header, stamp)) = Header::of_own(payload).zip(on_adapter(ticks)) {
                    emit(PortEvent::Acknowledged(header, stamp));
                }
            }
            Completion::Received(Packet { payload, ticks }) => {
                let stamp = on_adapter(ticks).unwrap_or_else(|| host.user_stamp());
                emit(PortEvent::Received(payload, Some(stamp), None));
            }
            Completion::ReceivedReliable(Packet { payload, ticks }) => {
                emit(PortEvent::ReceivedReliable(payload, on_adapter(ticks)));
            }
            Completion::ReliableFailed(connection) => {
                if let Some(link) = self.links.values_mut().find(|link| link.uses(connection)) {
                    link.fail("the adapter gave up on it");
                }
            }
            Completion::PortChanged => changed = true,
        })?;
        if let Some(clock) = self.clock.as_mut().filter(|it| host.now() >= it.next_read) {
            let interval = context.config.roster.settings().adapter.read_interval;
            let (during, value) = clock.read(&self.endpoint, host, interval)?;
            emit(PortEvent::ClockRead(self.number, during, value));
        }
        Ok(changed)
    }

    pub fn notify(&mut self, notice: Notice, paths: &Paths, context: &mut Context<'_>) {
        let (endpoint, now) = (&mut self.endpoint, context.system.host().now());
        match notice {
            Notice::Link(peer, LinkEvent::Closed) => drop(self.links.remove(&peer)),
            Notice::Link(
                peer,
                LinkEvent::SessionBegan {
                    rdma_address,
                    reliable,
                    ..
                },
            ) => {
                let known = self.links.remove(&peer);
                let Some(address) = rdma_address else { return };
                let known = known.filter(|link| link.address == address);
                let mut link = match known.map_or_else(|| Link::new(address, paths), Ok) {
                    Ok(link) => link,
                    Err(error) => return warn_unreachable(peer, error, context),
                };
                if let Some(end) = link.begin_session(endpoint, reliable) {
                    (context.emit)(PortEvent::ReliableEndpoint(peer, end));
                }
                link.follow_path(endpoint, paths, now);
                self.links.insert(peer, link);
            }
            Notice::Link(peer, LinkEvent::ReliableOffered(end)) => {
                if let Some(link) = self.links.get_mut(&peer) {
                    link.take_peer_end(end);
                    link.follow_path(endpoint, paths, now);
                }
            }
            Notice::Refreshed => self.maintain(paths, context),
            Notice::Link(..) | Notice::SystemClockStepped => {}
        }
    }

    /// Takes up new path records, replaces failed connections, and logs what is new.
    fn maintain(&mut self, paths: &Paths, context: &mut Context<'_>) {
        let now = context.system.host().now();
        let mut say_once = |news: String| {
            if !self.logged.contains(&news) {
                tracing::info!("{news}");
                self.logged.insert(news);
            }
        };
        for (&peer, link) in &mut self.links {
            link.follow_path(&mut self.endpoint, paths, now);
            if link.take_restart(now) {
                (context.emit)(PortEvent::SessionFailed(peer));
            }
            if let Some(trouble) = &link.trouble {
                warn_unreachable(peer, trouble, context);
            }
            let (source, failure) = (link.path.source, paths.failure(link.lid));
            if source == PathSource::Administrator || failure.is_some() {
                let origin = source.describe(failure.as_deref());
                say_once(format!("paths come {origin}"));
            }
            if let Some(rate) = link.refused_rate().map(Rate::from_code) {
                say_once(format!(
                    "the driver refuses the rate {rate}, so handles carry none; `rdma.max_rate_enum` selects an older code"
                ));
            }
        }
    }
}

fn warn_unreachable(peer: HostId, cause: impl Display, context: &mut Context<'_>) {
    let name = context.config.roster.name(peer);
    let message = format_args!("cannot reach {name} over RDMA: {cause}");
    context.warnings.warn("connect", Some(peer), message);
}
