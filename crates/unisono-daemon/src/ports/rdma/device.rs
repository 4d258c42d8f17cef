//! An RDMA port that is up, with its links.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fmt::Display;
use std::io;

use unisono_api::status::PathSource;
use unisono_core::link::{LinkEvent, Transmit};
use unisono_core::route::PortId;
use unisono_core::time::{Cpu, Time};
use unisono_core::wire::{Batch, Header};
use unisono_core::{HostId, LocalStamp};
use unisono_rdma::rate::Rate;
use unisono_rdma::verbs::{Completion, Endpoint, Error, Packet, Peer};

use super::clock::AdapterClock;
use super::link::Link;
use super::paths::Paths;
use super::pings::Pings;
use crate::ports::port::{Context, Notice, PortEvent};

#[derive(Debug)]
pub struct Device {
    number: u8,
    pub links: HashMap<HostId, Link>,
    pings: Pings,
    pub endpoint: Endpoint,
    /// When each datagram in flight was posted. They complete in that order.
    posted: VecDeque<Time<Cpu>>,
    /// What the log has been told of this port's paths.
    logged: HashSet<String>,
}

/// Posts a datagram. Without an adapter clock the instant before is its stamp, which can only be early.
fn post(
    (endpoint, posted): (&mut Endpoint, &mut VecDeque<Time<Cpu>>),
    (peer, packet): (&Peer, &[u8]),
    context: &mut Context<'_>,
) -> Result<(), Error> {
    let time = context.system.host().now();
    endpoint.send(peer, packet)?;
    posted.push_back(time);
    if let Some(header) = Header::of_own(packet).filter(|_| endpoint.clock().is_none()) {
        (context.emit)(PortEvent::Sent(
            header,
            context.system.host().stamp_at(time),
        ));
    }
    Ok(())
}

impl Device {
    pub fn new(number: u8, endpoint: Endpoint) -> Self {
        Self {
            number,
            links: HashMap::new(),
            pings: Pings::default(),
            endpoint,
            posted: VecDeque::new(),
            logged: HashSet::new(),
        }
    }

    pub fn send(
        &mut self,
        transmit: Transmit,
        batch: &Batch,
        paths: &Paths,
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        let (host, endpoint) = (*context.system.host(), &mut self.endpoint);
        for packet in batch.packets() {
            if let Some(address) = transmit.rdma_address {
                // Asking for the path to every port that is tried would swamp the administrator.
                let path = (address, paths.of(None).hints);
                if let Some(peer) = self.pings.route(path, packet, endpoint, host.now()) {
                    post((endpoint, &mut self.posted), (&peer, packet), context)?;
                }
            } else if let Some(link) = self.links.get_mut(&transmit.to) {
                link.finish_set_up(endpoint);
                // The wait for the path comes before the stamp, or it would count as delay.
                link.paced(&host, |link| match link.handles.of(transmit.flow) {
                    _ if transmit.reliable => {
                        link.send_reliable(endpoint, packet, &host);
                        Ok(())
                    }
                    Some(peer) => post((endpoint, &mut self.posted), (peer, packet), context),
                    None => Ok(()),
                })?;
            }
        }
        Ok(())
    }

    /// Reports completions. After an error the device must be opened anew.
    pub fn poll(
        &mut self,
        is_readable: bool,
        mut clock: Option<&mut AdapterClock>,
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        self.pings
            .release(context.system.host().now(), |peer, packet| {
                let _ = post(
                    (&mut self.endpoint, &mut self.posted),
                    (peer, packet),
                    context,
                );
            });
        if !is_readable {
            return Ok(());
        }
        let (host, emit, mut has_failed) = (context.system.host(), &mut context.emit, false);
        let mut on_adapter = |ticks: Option<u64>| {
            let (port, time, slack) = (self.number, clock.as_mut()?.time(ticks?), 0);
            Some(LocalStamp::Adapter { port, time, slack })
        };
        self.endpoint.poll(|completion| match completion {
            Completion::Sent(Packet { payload, ticks }) => {
                if let Some(header) = Header::of_own(payload)
                    && let Some(posted) = self.posted.pop_front()
                    && let Some(LocalStamp::Adapter { port, time, .. }) = on_adapter(ticks)
                {
                    emit(PortEvent::Completed(header, port, (posted, time)));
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
            Completion::Failed => has_failed = true,
        })?;
        match has_failed {
            true => Err(Error::Verb {
                action: "use the datagram queue pair",
                cause: io::ErrorKind::BrokenPipe.into(),
            }),
            false => Ok(()),
        }
    }

    pub fn notify(&mut self, notice: Notice, paths: &Paths, context: &mut Context<'_>) {
        let (endpoint, now) = (&mut self.endpoint, context.system.host().now());
        match notice {
            Notice::Link(peer, LinkEvent::Closed) => drop(self.links.remove(&peer)),
            Notice::Link(
                peer,
                LinkEvent::SessionBegan {
                    port,
                    rdma_address,
                    reliable,
                    ..
                },
            ) => {
                let known = self.links.remove(&peer);
                let Some(address) = rdma_address.filter(|_| port == PortId::Rdma(self.number))
                else {
                    return;
                };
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
        self.pings.forget_old(now);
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
