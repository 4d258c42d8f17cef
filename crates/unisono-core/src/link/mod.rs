//! Everything between this host and one peer: the handshake, the probes and the edge's map.

mod arrivals;
mod boots;
mod edge;
mod handshake;
mod measure;
mod notes;
mod pace;
mod pairing;
mod replay;
mod session;
mod stamps;
mod transmit;
mod watch;

pub(crate) use boots::Boots;
pub(crate) use edge::Edge;
pub(crate) use session::Ends;
pub(crate) use stamps::Stamped;

use std::collections::VecDeque;

use fastrand::Rng;

use crate::node::{Event, LocalStamp};
use crate::roster::{HostId, Roster};
use crate::route::{Offer, RELIABLE_ENDPOINT_LEN, Transport};
use crate::settings::Mode;
use crate::survey::Held;
use crate::time::{Cpu, MILLISECOND, SECOND, Time};
use crate::wire::{Body, Header, Hello, Rejection, StampedEvent};
use handshake::Handshake;
use session::Session;
use stamps::Paired;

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
/// A peer counts as alive for this long after a probe, or three bursts.
const LIVE: i64 = 50 * MILLISECOND;
/// So many hellos from a second daemon under a live peer's name are no restart.
const RIVAL_HELLOS: u32 = 8;
/// The most messages that wait for the peer.
const MAX_MESSAGES: usize = 8;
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
    /// Whether a peer's machine has had this one's name.
    pub has_namesake: bool,
    /// As of the last refresh.
    pub estimated_error: Option<i64>,
}

/// How a packet came.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub via: Transport,
    pub event: StampedEvent,
    pub stamp: Option<LocalStamp>,
}

#[derive(Debug)]
pub(crate) struct Link {
    peer: HostId,
    /// The probes a second that the node asks for, if it follows the peer.
    rate: Option<u32>,
    /// The time between bursts that comes of that, with the last session's stamps.
    interval: Option<i64>,
    has_kernel_stamps: bool,
    handshake: Handshake,
    session: Option<Session>,
    pub edge: Option<Edge>,
    pub peer_offer: Option<Offer>,
    pub config_differs: bool,
    /// The peer's last summary of this link.
    pub told: Option<Held>,
    /// Whether it was opened for a survey, and no probe has been asked for since.
    pub only_surveys: bool,
    /// Such a link is probed two-way, since no reliable connection is set aside for it.
    pub began_as_visit: bool,
    peer_has_time: bool,
    rival_hellos: u32,
    /// When a hello last came, or a survey needed the peer's address.
    pub last_needed: Time<Cpu>,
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
            rate: None,
            interval: None,
            has_kernel_stamps: false,
            handshake: Handshake::new(&mut host.rng),
            session: None,
            edge: None,
            peer_offer: None,
            config_differs: false,
            told: None,
            only_surveys: false,
            began_as_visit: false,
            peer_has_time: false,
            rival_hellos: 0,
            last_needed: now,
            next_hello: now,
            next_burst: now,
            next_relay: now,
            rdma_paused_until: None,
            filed: Time::MAX,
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

    /// Whether the peer is alive, and served time when the session began.
    pub fn peer_has_time(&self) -> bool {
        self.peer_has_time && self.session.is_some()
    }

    pub fn rdma_is_paused(&self) -> bool {
        self.rdma_paused_until.is_some()
    }

    /// Fits the edge. A peer whose counter has paused may have no edge of its own to see that on.
    pub fn refresh(&mut self, events: &mut VecDeque<Event>, now: Time<Cpu>) {
        let Some(edge) = &mut self.edge else { return };
        edge.refresh(self.peer, events, now);
        if let Some(by_ns) = edge.tracker.behind() {
            self.post(Body::FellBehind { by_ns });
        }
    }

    /// Whether the peer follows this host, and has been heard after `since`.
    pub fn is_follower(&self, since: Time<Cpu>) -> bool {
        (self.session.as_ref())
            .is_some_and(|session| session.peer_interval.is_some() && session.heard > since)
    }

    /// How far this host's clock has fallen behind, if the peer has said so after `since`.
    pub fn told_behind(&self, since: Time<Cpu>) -> Option<i64> {
        let (by_ns, told) = self.session.as_ref()?.told_behind?;
        (told > since).then_some(by_ns)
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
        self.interval.is_some() || self.session.is_some() || now - self.last_needed < ABANDONED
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
        // While its probes still come, the peer has not restarted: this is another daemon, or a replay.
        let is_live = |session: &&Session| {
            let interval = self.burst_interval(session).unwrap_or(0);
            session.confirmed && now - session.heard < LIVE.max(3 * interval)
        };
        if self
            .session
            .as_ref()
            .filter(is_live)
            .is_some_and(|session| session.peer_boot != hello.boot)
        {
            self.rival_hellos = self.rival_hellos.wrapping_add(1);
            let reported = self.rival_hellos.is_multiple_of(RIVAL_HELLOS);
            host.events
                .extend(reported.then_some(Event::DuplicateName { peer: self.peer }));
            return Err(Rejection::NoSession);
        }
        (self.last_needed, self.only_surveys) = (now, false);
        let running = self.session.as_ref().map(Session::nonces);
        let Some(nonces) = self.handshake.receive(header, running, &mut host.rng) else {
            return Ok(());
        };
        self.rival_hellos = 0;
        self.peer_has_time = hello.has_time;
        host.has_namesake |= hello.machine != 0 && hello.machine == host.hello.machine;
        self.config_differs = hello.config != host.hello.config;
        host.events.extend(
            self.config_differs
                .then_some(Event::ConfigDiffers { peer: self.peer }),
        );

        let probes = &roster.settings().probes;
        let changed = self.peer_offer.replace(hello.offer) != Some(hello.offer);
        self.session = Session::new(nonces, &self.own_hello(host), hello, probes, now);
        self.set_pace(probes);
        match &self.session {
            Some(session) => {
                let rdma = hello
                    .offer
                    .rdma
                    .filter(|_| session.transport() == Transport::Rdma);
                host.events.push_back(Event::SessionBegan {
                    peer: self.peer,
                    route: session.ends.route,
                    rdma_address: rdma.map(|rdma| rdma.address),
                    reliable: session.ends.mode != Mode::TwoWay,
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

    /// Takes a probe that came over the session's datagrams, or over its reliable connection.
    pub fn receive_probe(
        &mut self,
        (header, body): &(Header, Body),
        Arrival { via, event, stamp }: Arrival,
        host: &mut Host,
        roster: &Roster,
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        let current = |session: &&mut Session| {
            session.nonces() == [header.echo, header.nonce] && session.transport() == via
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
        let is_reliable = event == StampedEvent::ReceivedReliable;
        session.arrivals.add(header.sequence, is_reliable);
        let wanted = i64::from(header.wanted_interval_us) * 1000;
        session.peer_interval = (wanted > 0).then_some(wanted.max(SHORTEST_INTERVAL));

        let ends = session.ends;
        if self.interval.is_some() && self.edge.as_ref().is_none_or(|edge| edge.ends != ends) {
            self.edge = Some(Edge::new(ends, roster.settings(), host.recording));
            session.peer_tally = None;
        }
        self.edge.iter_mut().for_each(|edge| edge.heard = now);
        let own = stamp
            .and_then(|stamp| session.stamped(Stamped::Reportable(event), header.sequence, stamp));
        learn(&mut self.edge, ends, own);
        match *body {
            Body::Reports(ref reports) => {
                let tallies = session.peer_tally.into_iter().chain(reports.tally);
                session.peer_tally = tallies.max_by_key(|tally| tally.received);
                reports.as_slice().iter().for_each(|report| {
                    learn(&mut self.edge, ends, session.stamps.reported(report))
                });
            }
            Body::Relay(relay) => {
                self.edge.iter_mut().for_each(|edge| {
                    edge.relayed(relay, header.sequence, &mut session.newest_relay, now)
                });
            }
            Body::FellBehind { by_ns } => session.told_behind = Some((by_ns, now)),
            Body::Connect { endpoint, ready } if session.reliable.endpoint.is_some() => {
                session.reliable.peer_is_ready |= ready;
                if !std::mem::replace(&mut session.reliable.has_peer_end, true) {
                    host.events.push_back(Event::ReliableOffered {
                        peer: self.peer,
                        endpoint,
                    });
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes a stamp of one of this host's own probes.
    pub fn stamped(&mut self, what: Stamped, header: &Header, stamp: LocalStamp) {
        let current =
            |session: &&mut Session| session.nonce == header.nonce && header.sequence != 0;
        if let Some(session) = self.session.as_mut().filter(current) {
            learn(
                &mut self.edge,
                session.ends,
                session.stamped(what, header.sequence, stamp),
            );
        }
    }

    /// Sends a message at once. Without a session it is lost.
    pub fn post(&mut self, message: Body) {
        if let Some(session) = self
            .session
            .as_mut()
            .filter(|session| session.messages.len() < MAX_MESSAGES)
        {
            session.messages.push_back(message);
        }
    }

    pub fn set_reliable_endpoint(&mut self, endpoint: [u8; RELIABLE_ENDPOINT_LEN]) {
        if let Some(session) = self
            .session
            .as_mut()
            .filter(|session| session.ends.mode != Mode::TwoWay)
        {
            session.reliable.endpoint = Some(endpoint);
        }
    }
}

fn learn(edge: &mut Option<Edge>, ends: Ends, paired: Option<Paired>) {
    if let Some((edge, paired)) = edge.as_mut().filter(|edge| edge.ends == ends).zip(paired) {
        edge.add(paired);
    }
}
