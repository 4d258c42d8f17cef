//! Everything between this host and one peer: the handshake, the probes and the edge's map.

mod edge;
mod handshake;
mod pairing;
mod replay;
mod session;

pub(crate) use edge::Edge;
pub(crate) use session::Ends;

use std::collections::VecDeque;

use fastrand::Rng;

use crate::estimator::Constraint;
use crate::node::{Event, LocalStamp, View};
use crate::roster::{HostId, Roster};
use crate::route::{Offer, Transport};
use crate::time::{Cpu, Local, MILLISECOND, Remote, SECOND, Time};
use crate::wire::{Body, Header, Hello, Packet, Rejection, StampedEvent};
use handshake::Handshake;
use session::Session;

/// The time between hellos while a follower hears nothing.
const HELLO_INTERVAL: i64 = 100 * MILLISECOND;
/// A follower asks for a new session after this much silence, or four missed bursts.
const QUIET: i64 = 400 * MILLISECOND;
/// A new session has this long to bring its first probe.
const FIRST_PROBE: i64 = 2 * SECOND;
/// A session ends after this much more silence, and an unwanted link with it.
const ABANDONED: i64 = 3 * SECOND;
/// How long an edge stays on UDP after RDMA carried nothing.
const RDMA_PAUSE: i64 = 600 * SECOND;
/// Cluster time is relayed this many times a slice, since every hop adds its wait to the age.
const RELAYS_PER_SLICE: i64 = 5;
/// No peer can ask for bursts closer than this.
const SHORTEST_INTERVAL: i64 = 50_000;

/// What all of a host's links share.
#[derive(Debug)]
pub(crate) struct Host {
    pub id: HostId,
    /// This host's hello, with the count of the last one sent.
    pub hello: Hello,
    pub rng: Rng,
    pub events: VecDeque<Event>,
    pub recording: bool,
}

#[derive(Debug)]
pub(crate) struct Link {
    peer: HostId,
    /// The time between bursts that this host wants, if it follows the peer.
    interval: Option<i64>,
    handshake: Handshake,
    session: Option<Session>,
    pub edge: Option<Edge>,
    pub peer_offer: Option<Offer>,
    last_hello_heard: Time<Cpu>,
    next_hello: Time<Cpu>,
    next_burst: Time<Cpu>,
    next_relay: Time<Cpu>,
    rdma_paused_until: Option<Time<Cpu>>,
    /// The wake-up under which the node has filed this link.
    pub filed: Time<Cpu>,
}

impl Link {
    pub fn new(peer: HostId, host: &mut Host, now: Time<Cpu>) -> Self {
        Self {
            peer,
            interval: None,
            handshake: Handshake::new(&mut host.rng),
            session: None,
            edge: None,
            peer_offer: None,
            last_hello_heard: now,
            next_hello: now,
            next_burst: now,
            next_relay: now,
            rdma_paused_until: None,
            filed: Time::MAX,
        }
    }

    /// Follows the peer with bursts `interval` apart, or stops following it.
    pub fn follow(&mut self, interval: Option<i64>, roster: &Roster) {
        if self.interval == interval {
            return;
        }
        self.interval = interval;
        self.edge = self.edge.take().filter(|_| interval.is_some());
        if let Some(session) = &mut self.session {
            session.follow(interval, &roster.settings().probes);
        }
    }

    /// Ends the session, because what this host offers has changed.
    pub fn renegotiate(&mut self, host: &mut Host, now: Time<Cpu>) {
        self.session = None;
        self.handshake.renew(&mut host.rng);
        self.next_hello = now;
    }

    /// The ends of the running session, once it has carried a probe.
    pub fn ends(&self) -> Option<Ends> {
        self.session
            .as_ref()
            .filter(|session| session.confirmed)
            .map(|session| session.ends)
    }

    pub fn transport(&self) -> Option<Transport> {
        self.session.as_ref().map(Session::transport)
    }

    pub fn rdma_is_paused(&self) -> bool {
        self.rdma_paused_until.is_some()
    }

    /// Acts on silence. Returns whether the link is still of use.
    pub fn expire(&mut self, host: &mut Host, now: Time<Cpu>) -> bool {
        let mut over = self
            .rdma_paused_until
            .take_if(|until| *until <= now)
            .is_some();
        if let Some(session) = &self.session {
            let blocked = !session.confirmed && now - session.heard > FIRST_PROBE;
            if blocked && self.interval.is_some() && session.transport() == Transport::Rdma {
                let falls_back = host
                    .hello
                    .offer
                    .udp
                    .and(self.peer_offer.and_then(|offer| offer.udp))
                    .is_some();
                self.rdma_paused_until = falls_back.then_some(now + RDMA_PAUSE);
                host.events.push_back(Event::RdmaSilent {
                    peer: self.peer,
                    falls_back,
                });
            }
            over |= blocked || now - session.heard > self.patience(session) + ABANDONED;
            // Probe numbers must never repeat within a session.
            over |= session.last_sequence > u32::MAX / 2;
        }
        if over {
            self.renegotiate(host, now);
        }
        self.interval.is_some() || self.session.is_some() || now - self.last_hello_heard < ABANDONED
    }

    fn offer(&self, host: &Host) -> Offer {
        Offer {
            rdma: host.hello.offer.rdma.filter(|_| !self.rdma_is_paused()),
            ..host.hello.offer
        }
    }

    fn burst_interval(&self, session: &Session) -> Option<i64> {
        [self.interval, session.peer_interval]
            .into_iter()
            .flatten()
            .min()
    }

    fn patience(&self, session: &Session) -> i64 {
        QUIET.max(4 * self.burst_interval(session).unwrap_or(0))
    }

    pub fn receive_hello(
        &mut self,
        header: &Header,
        hello: &Hello,
        host: &mut Host,
        roster: &Roster,
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        let running = self
            .session
            .as_ref()
            .map(|session| [session.nonce, session.peer_nonce]);
        let bound = self
            .handshake
            .receive(header, hello, running, &mut host.rng)?;
        self.last_hello_heard = now;
        let Some(nonces) = bound else { return Ok(()) };

        let probes = &roster.settings().probes;
        let changed = self.peer_offer.replace(hello.offer) != Some(hello.offer);
        self.session = Session::new(nonces, &self.offer(host), hello, probes, now);
        match &mut self.session {
            Some(session) => {
                session.follow(self.interval, probes);
                let rdma = hello
                    .offer
                    .rdma
                    .filter(|_| session.transport() == Transport::Rdma);
                host.events.push_back(Event::SessionBegan {
                    peer: self.peer,
                    route: session.ends.route,
                    rdma_address: rdma.map(|rdma| rdma.address),
                });
                self.next_burst = now + MILLISECOND;
            }
            None if changed => host
                .events
                .push_back(Event::NoCommonRoute { peer: self.peer }),
            None => {}
        }
        self.next_hello = now
            + if self.session.is_some() {
                HELLO_INTERVAL
            } else {
                SECOND
            };
        Ok(())
    }

    pub fn receive_probe(
        &mut self,
        (header, body): &(Header, Body),
        via: Transport,
        stamp: Option<LocalStamp>,
        host: &Host,
        roster: &Roster,
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        let current = |session: &&mut Session| {
            (session.peer_nonce, session.nonce, session.transport())
                == (header.nonce, header.echo, via)
        };
        let session = self
            .session
            .as_mut()
            .filter(current)
            .ok_or(Rejection::NoSession)?;
        if !session.window.admit(header.sequence) {
            return Err(Rejection::Replayed);
        }
        (session.heard, session.confirmed) = (now, true);
        let wanted = i64::from(header.wanted_interval_us) * 1000;
        session.peer_interval = (wanted > 0).then_some(wanted.max(SHORTEST_INTERVAL));

        if self.interval.is_some()
            && self
                .edge
                .as_ref()
                .is_none_or(|edge| edge.ends != session.ends)
        {
            self.edge = Some(Edge::new(session.ends, roster.settings(), host.recording));
        }
        let ends = session.ends;
        let own =
            stamp.and_then(|stamp| session.stamped(StampedEvent::Received, header.sequence, stamp));
        learn(&mut self.edge, ends, own);
        match (body, &mut self.edge) {
            (Body::Reports(reports), edge) => {
                reports
                    .as_slice()
                    .iter()
                    .for_each(|report| learn(edge, ends, session.reported(report)));
            }
            (Body::Relay(relay), Some(edge)) => {
                // Reordering must not put an older statement in place of a newer one.
                if edge
                    .relay
                    .is_none_or(|known| known.confirmed <= relay.confirmed)
                {
                    edge.relay = Some(*relay);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes the transmit stamp of one of this host's probes.
    pub fn sent(&mut self, header: &Header, stamp: LocalStamp) {
        let current =
            |session: &&mut Session| session.nonce == header.nonce && header.sequence != 0;
        if let Some(session) = self.session.as_mut().filter(current) {
            learn(
                &mut self.edge,
                session.ends,
                session.stamped(StampedEvent::Sent, header.sequence, stamp),
            );
        }
    }

    fn hello_due(&self) -> Time<Cpu> {
        match (&self.session, self.interval) {
            _ if self.handshake.owed.is_some() => Time::MIN,
            (_, None) => Time::MAX,
            (Some(session), _) if session.confirmed => {
                self.next_hello.max(session.heard + self.patience(session))
            }
            _ => self.next_hello,
        }
    }

    fn burst_due(&self) -> Time<Cpu> {
        let wanted = self
            .session
            .as_ref()
            .and_then(|session| self.burst_interval(session));
        wanted.map_or(Time::MAX, |_| self.next_burst)
    }

    /// When [`transmit`](Self::transmit) next has something to send.
    pub fn due(&self) -> Time<Cpu> {
        self.hello_due().min(self.burst_due())
    }

    /// Appends a hello or a burst to `out` if one is due, and says what must carry it.
    pub fn transmit(
        &mut self,
        host: &mut Host,
        roster: &Roster,
        view: Option<&View>,
        now: Time<Cpu>,
        out: &mut Vec<Packet>,
    ) -> Option<Transport> {
        let wanted_interval_us = self.interval.map_or(0, |interval| (interval / 1000) as u32);
        let mut header = Header {
            sender: host.id,
            recipient: self.peer,
            nonce: 0,
            echo: 0,
            sequence: 0,
            wanted_interval_us,
        };
        if self.hello_due() <= now {
            let unconfirmed = self.session.as_ref().filter(|session| !session.confirmed);
            [header.nonce, header.echo] = (self.handshake.owed.take())
                .or(unconfirmed.map(|session| [session.nonce, session.peer_nonce]))
                .unwrap_or(self.handshake.opening());
            self.next_hello = self
                .next_hello
                .max(now + jittered(HELLO_INTERVAL, &mut host.rng));
            host.hello.count += 1;
            out.push(roster.key().seal(
                &header,
                &Body::Hello(Hello {
                    offer: self.offer(host),
                    ..host.hello
                }),
            ));
            return Some(Transport::Udp);
        }
        if self.burst_due() > now {
            return None;
        }
        let interval = self.burst_interval(self.session.as_ref()?)?;
        let session = self.session.as_mut()?;
        self.next_burst = now + jittered(interval, &mut host.rng);
        (header.nonce, header.echo) = (session.nonce, session.peer_nonce);

        let settings = roster.settings();
        let mut relay = None;
        if session.peer_interval.is_some() && self.next_relay <= now {
            relay = view.and_then(|view| view.relay(session.ends.on_adapter));
            // Even bursts of one must leave room for stamps between two relays.
            let room = if settings.probes.burst == 1 {
                2 * interval
            } else {
                0
            };
            self.next_relay = now + room.max(settings.estimator.slice() / RELAYS_PER_SLICE);
        }
        for _ in 0..settings.probes.burst {
            session.last_sequence += 1;
            header.sequence = session.last_sequence;
            let body = relay
                .take()
                .map_or_else(|| Body::Reports(session.take_reports()), Body::Relay);
            out.push(roster.key().seal(&header, &body));
        }
        Some(session.transport())
    }
}

fn learn(edge: &mut Option<Edge>, ends: Ends, constraint: Option<Constraint<Local, Remote>>) {
    if let Some((edge, constraint)) = edge
        .as_mut()
        .filter(|edge| edge.ends == ends)
        .zip(constraint)
    {
        edge.add(constraint);
    }
}

/// From half to one and a half times `interval`, so that no two timers stay in step.
fn jittered(interval: i64, rng: &mut Rng) -> i64 {
    interval / 2 + rng.i64(0..=interval)
}
