//! The link to one peer: when its sessions begin and end, and how often it probes.

use fastrand::Rng;

use super::edge::Edge;
use super::endpoint::Endpoint;
use super::event::{Arrival, LinkEvent, Transmit};
use super::greeting::Greeting;
use super::handshake::Handshake;
use super::session::{Ends, Payload, QUIET, Session};
use super::stamps::Stamped;
use crate::base::host::HostId;
use crate::base::route::{Offer, PortId, Rail, Route, Stamps};
use crate::base::settings::{Mode, Pace, Role, Settings};
use crate::base::stamp::LocalStamp;
use crate::base::time::{Cpu, MILLISECOND, SECOND, Time};
use crate::wire::{
    Batch, Header, Hello, Introduction, Kind, ProbeRecord, Reader, Rejection, Tally,
};

/// A new session has this long to bring its first probe.
const FIRST_PROBE: i64 = 2 * SECOND;
/// A session ends after this much more silence, and a link that nobody needs with it.
const ABANDONED: i64 = 3 * SECOND;
/// A peer counts as alive for this long after a probe, or three bursts.
const LIVE: i64 = 50 * MILLISECOND;
/// A restart sends a few hellos while the old daemon still counts as alive. This many mean a second daemon.
const RIVAL_HELLOS: u32 = 8;

/// What is known of the probes that a link has lost.
pub(crate) enum Loss {
    /// None arrives, and one is expected this often. If hellos still do, only the way out is to blame.
    Silent { spacing: i64, is_one_way: bool },
    /// The counts of the way out and of the way back, in the session with this nonce.
    Counted(u64, [Option<Tally>; 2]),
}

/// This host's state toward one peer.
#[derive(Debug)]
pub struct Link {
    peer: HostId,
    /// Why this host follows the peer, if it does.
    role: Option<Role>,
    /// What this host asks for in that role, with the last session's stamps.
    pace: Option<Pace>,
    stamps: Option<Stamps>,
    handshake: Handshake,
    /// The nonces of the last handshake. There is no session on them if the hosts have no route yet.
    agreed: Option<[u64; 2]>,
    pub(super) session: Option<Session>,
    pub(super) edge: Option<Edge>,
    /// The hello that began the last session.
    peer_hello: Option<Hello>,
    config_differs: bool,
    is_used: bool,
    /// No reliable connection is set aside for a link that began only to measure delays.
    is_two_way_only: bool,
    rival_hellos: u32,
    /// When a hello last came, or the node needed the peer's address.
    pub(super) last_needed: Time<Cpu>,
    greeting: Greeting,
    /// Until when it sends hellos although it does not follow the peer.
    pub(super) calling_until: Time<Cpu>,
    next_relay: Time<Cpu>,
    /// The rail that this host has found to work.
    chosen_rail: Option<Rail>,
}

/// What a driver can show of it.
impl Link {
    /// Why this host probes the peer, unless it only answers.
    pub fn role(&self) -> Option<Role> {
        self.role
    }

    /// Whether either end has asked for probes. If not, the link only keeps the peer's address known.
    pub fn is_used(&self) -> bool {
        self.is_used
    }

    /// How it is probed, once probes flow.
    pub fn route(&self) -> Option<Route> {
        self.ends().map(|ends| ends.route)
    }

    /// How it is probed over RDMA, once probes flow.
    pub fn mode(&self) -> Option<Mode> {
        self.ends().map(|ends| ends.mode)
    }

    /// What the peer last said that it can probe with.
    pub fn peer_offer(&self) -> Option<&Offer> {
        self.peer_hello.as_ref().map(|hello| &hello.offer)
    }

    /// Whether the peer runs on another configuration.
    pub fn config_differs(&self) -> bool {
        self.config_differs
    }

    /// The rail of its session, if that is on one.
    pub fn rail(&self) -> Option<Rail> {
        self.session.as_ref()?.ends.rail
    }

    /// Whether a probe of a followed peer came within the last second.
    pub fn is_heard(&self, now: Time<Cpu>) -> bool {
        self.edge.as_ref().is_some_and(|edge| edge.is_heard(now))
    }

    /// Whether the peer's packets arrive, and this host's do not reach it.
    pub fn is_one_way(&self, now: Time<Cpu>) -> bool {
        self.greeting.is_one_way(now)
    }

    /// Whether the peer asks for fewer probes, because it is or lately was starved of CPU time.
    pub fn peer_backs_off(&self) -> bool {
        self.session.as_ref().is_some_and(Session::peer_backs_off)
    }

    /// Half the shortest recent round trip to a followed peer, in nanoseconds.
    pub fn margin(&self) -> Option<f64> {
        self.edge.as_ref()?.tracker.estimator.margin()
    }

    /// In calibration, the `rc_compensation_ns` that the link to a followed peer calls for.
    pub fn measured_compensation(&self) -> Option<f64> {
        self.edge.as_ref()?.measured_compensation()
    }
}

impl Link {
    pub(super) fn new(peer: HostId, rng: &mut Rng, now: Time<Cpu>) -> Self {
        Self {
            peer,
            role: None,
            pace: None,
            stamps: None,
            handshake: Handshake::new(rng),
            agreed: None,
            session: None,
            edge: None,
            peer_hello: None,
            config_differs: false,
            is_used: false,
            is_two_way_only: false,
            rival_hellos: 0,
            last_needed: now,
            greeting: Greeting::new(now),
            calling_until: Time::MIN,
            next_relay: now,
            chosen_rail: None,
        }
    }

    fn ends(&self) -> Option<Ends> {
        let session = self.session.as_ref()?;
        session.is_confirmed.then_some(session.ends)
    }

    pub(crate) fn chosen_rail(&self) -> Option<Rail> {
        self.chosen_rail
    }

    pub(super) fn choose_rail(&mut self, rail: Option<Rail>, rng: &mut Rng, now: Time<Cpu>) {
        self.chosen_rail = rail;
        self.renegotiate(rng, now);
    }

    /// Whether a probe or a hello has lately come.
    pub(crate) fn is_alive(&self, now: Time<Cpu>) -> bool {
        self.session.is_some() || now - self.last_needed < ABANDONED
    }

    /// Whether the peer is alive, and served time when the session began.
    pub(super) fn peer_has_time(&self) -> bool {
        self.session.is_some() && self.peer_hello.as_ref().is_some_and(|hello| hello.has_time)
    }

    pub(crate) fn loss(&self, now: Time<Cpu>) -> Option<Loss> {
        let (pace, edge) = self.pace.zip(self.edge.as_ref())?;
        let interval = (self.session.as_ref().map_or(0, Session::interval)).max(pace.interval);
        if now - edge.heard > QUIET.max(4 * interval) {
            let spacing = pace.interval / i64::from(pace.burst);
            let is_one_way = self.is_one_way(now);
            return Some(Loss::Silent {
                spacing,
                is_one_way,
            });
        }
        let session = self.session.as_ref()?;
        Some(Loss::Counted(session.nonces[0], session.tallies()))
    }

    /// Follows the peer in this role, or stops following it.
    pub(super) fn set_role(&mut self, role: Option<Role>, settings: &Settings) {
        if self.role == role {
            return;
        }
        self.is_two_way_only |= !self.is_used && role.is_some_and(|role| !role.is_for_time());
        (self.role, self.is_used) = (role, true);
        self.edge.take_if(|_| role.is_none());
        let pace = role.map(|role| settings.pace(role, self.stamps));
        if std::mem::replace(&mut self.pace, pace) != pace
            && let Some(session) = &mut self.session
        {
            session.follow(pace, settings);
        }
    }

    /// Ends the session, and asks for a new one.
    pub(super) fn renegotiate(&mut self, rng: &mut Rng, now: Time<Cpu>) {
        (self.session, self.agreed) = (None, None);
        self.handshake.renew(rng);
        self.greeting.next = now;
    }

    /// Fits the edge, and acts on silence. Returns whether the link is still of use.
    pub(super) fn refresh(&mut self, own: &mut Endpoint, rng: &mut Rng, now: Time<Cpu>) -> bool {
        if let Some(edge) = &mut self.edge {
            edge.refresh(own.is_recording, now, |event| own.emit(self.peer, event));
            // A peer whose counter has paused may have no edge of its own to see that on.
            if let Some((by_ns, session)) = edge.tracker.behind().zip(self.session.as_mut()) {
                session.messages.post(ProbeRecord::FellBehind { by_ns });
            }
        }
        if let Some(session) = &mut self.session {
            let edge = self.edge.as_ref().filter(|edge| edge.ends == session.ends);
            let steady = self.role.filter(|_| edge.is_some_and(Edge::is_steady));
            let steady = steady.map(|role| own.roster.settings().steady_pace(role, self.stamps));
            session.own_pace = steady.or(self.pace);
            // An announcement would keep a session going that neither end needs.
            if session.is_confirmed && session.interval() > 0 {
                session.messages.announce(&own.announcement, now);
            }
            session.refresh(
                edge.map(|it| it.rankings.each_ref().map(|it| it.advice)),
                now,
            );
        }
        if let Some(session) = &self.session {
            let is_blocked = !session.is_confirmed && now - session.heard > FIRST_PROBE;
            // The hellos got through, so the rail is to blame.
            self.chosen_rail
                .take_if(|it| is_blocked && session.ends.rail == Some(*it));
            if is_blocked || now > session.quiet_from() + ABANDONED || session.is_exhausted() {
                self.renegotiate(rng, now);
            }
        }
        self.role.is_some() || self.is_alive(now)
    }

    pub(super) fn receive_hello(
        &mut self,
        (header, hello): (&Header, &Hello),
        own: &mut Endpoint,
        rng: &mut Rng,
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        // While its probes still come, the peer has not restarted: this is another daemon, or a replay.
        let is_live = |session: &Session| {
            session.is_confirmed && now - session.heard < LIVE.max(3 * session.interval())
        };
        if self.session.as_ref().is_some_and(is_live)
            && self
                .peer_hello
                .as_ref()
                .is_some_and(|last| last.boot != hello.boot)
        {
            self.rival_hellos = self.rival_hellos.wrapping_add(1);
            if self.rival_hellos.is_multiple_of(RIVAL_HELLOS) {
                own.emit(self.peer, LinkEvent::DuplicateName);
            }
            return Err(Rejection::NoSession);
        }
        (self.last_needed, self.is_used) = (now, true);
        self.greeting.hello_came(header.flow, header.echo != 0, now);
        if let Some(nonces) = self.handshake.receive(header, self.agreed, rng) {
            self.begin_session(nonces, hello, own, now);
        }
        Ok(())
    }

    fn begin_session(
        &mut self,
        nonces: [u64; 2],
        hello: &Hello,
        own: &mut Endpoint,
        now: Time<Cpu>,
    ) {
        self.rival_hellos = 0;
        own.has_namesake |= hello.machine != 0 && hello.machine == own.hello.machine;
        self.config_differs = hello.config != own.hello.config;
        if self.config_differs {
            own.emit(self.peer, LinkEvent::ConfigDiffers);
        }
        let is_new_offer = self.peer_offer() != Some(&hello.offer);
        (self.peer_hello, self.agreed) = (Some(*hello), Some(nonces));

        let settings = own.roster.settings();
        let offer = &own.hello.offer;
        // Both ends must come to the same rail, so the choice of the lower id counts first.
        let mut rails = [
            self.chosen_rail,
            hello.rail.map(|[one, other]| [other, one]),
        ];
        rails.rotate_left(usize::from(self.peer < own.id));
        let rail = (rails.into_iter().flatten()).find(|&it| offer.can_use(&hello.offer, it));
        self.session = Session::new((nonces, rail), &self.own_hello(own), hello, settings, now);
        let Some(session) = &mut self.session else {
            self.greeting.next = now + SECOND / 4;
            if is_new_offer && offer.best_route(&hello.offer).is_none() {
                own.emit(self.peer, LinkEvent::NoCommonRoute);
            }
            return;
        };
        let Ends {
            route, mode, port, ..
        } = session.ends;
        self.greeting.session_began(now);
        self.calling_until = Time::MIN;
        self.stamps = Some(route.stamps);
        self.pace = self.role.map(|role| settings.pace(role, self.stamps));
        session.follow(self.pace, settings);
        let began = LinkEvent::SessionBegan {
            route,
            port,
            rdma_address: rail.and_then(|[_, port]| hello.offer.address(port)),
            reliable: mode != Mode::TwoWay,
        };
        own.emit(self.peer, began);
    }

    /// Takes a probe, and passes every record but its stamps on to `deliver`.
    pub(super) fn receive_probe(
        &mut self,
        (header, records): (&Header, Reader<'_>),
        arrival: Arrival,
        own: &mut Endpoint,
        now: Time<Cpu>,
        mut deliver: impl FnMut(ProbeRecord),
    ) -> Result<(), Rejection> {
        let session = self.session.as_mut().ok_or(Rejection::NoSession)?;
        let is_first = !session.is_confirmed;
        let paired = session.admit(header, arrival, now)?;
        if is_first {
            session.messages.announce(&own.announcement, now);
        }
        let ends = session.ends;
        self.greeting.probe_came();
        if self.role.is_some() && self.edge.as_ref().is_none_or(|edge| edge.ends != ends) {
            self.edge = Some(Edge::new(ends, own.roster.settings(), now));
            session.peer_tally = None;
        }
        if let Some(edge) = &mut self.edge {
            edge.hear(now);
            paired.into_iter().for_each(|paired| edge.add(paired));
        }
        ProbeRecord::read_each(records, |record| {
            match (record, &mut self.edge) {
                (ProbeRecord::Stamp(report), edge) => {
                    if let Some((paired, edge)) =
                        session.stamps.reported(&report).zip(edge.as_mut())
                    {
                        edge.add(paired);
                    }
                    return;
                }
                // Reordering must not put an older promise in place of a newer one.
                (ProbeRecord::Relay(relay), Some(edge))
                    if header.sequence > session.newest_relay =>
                {
                    session.newest_relay = header.sequence;
                    (edge.relay, edge.relay_heard) = (Some(relay), now);
                }
                (ProbeRecord::Election(message), _) if session.messages.is_copy(message, now) => {
                    return;
                }
                (ProbeRecord::BackOff(times), _) => session.peer_backoff = (times, now),
                (ProbeRecord::Receipt(receipt), _) => session.take_receipt(receipt),
                (ProbeRecord::Retry(flow), _) => session.take_retry(flow),
                (ProbeRecord::Tally(tally), _) => session.take_tally(tally),
                (ProbeRecord::FellBehind { by_ns }, _) => session.told_behind = Some((by_ns, now)),
                (ProbeRecord::Connect { endpoint, ready }, _)
                    if session.reliable.connect(ready) =>
                {
                    own.emit(self.peer, LinkEvent::ReliableOffered(endpoint));
                }
                _ => {}
            }
            deliver(record);
        });
        Ok(())
    }

    /// Takes a stamp of one of this host's own probes.
    pub(super) fn stamped(&mut self, what: Stamped, header: &Header, stamp: LocalStamp) {
        if let Some(session) = &mut self.session
            && (header.kind, header.nonce) == (Kind::PROBE, session.nonces[0])
            && let Some(paired) = session.stamped(what, header, stamp)
            && let Some(edge) = self.edge.as_mut().filter(|edge| edge.ends == session.ends)
        {
            edge.add(paired);
        }
    }

    /// When [`transmit`](Self::transmit) next has something to send.
    pub(super) fn due(&self) -> Time<Cpu> {
        let probes = self.session.as_ref().map_or(Time::MAX, Session::due);
        self.hello_due().min(probes)
    }

    /// Whether that is a burst which may be [a little late](crate::base::pace::TIMER_SLACK).
    pub(super) fn can_wait(&self) -> bool {
        let is_next = |session: &Session| session.can_wait() && session.due() < self.hello_due();
        self.session.as_ref().is_some_and(is_next)
    }

    fn hello_due(&self) -> Time<Cpu> {
        match (&self.session, self.role) {
            _ if self.handshake.owed.is_some() => Time::MIN,
            (_, None) if self.greeting.next >= self.calling_until => Time::MAX,
            (Some(session), _) if session.is_confirmed => {
                self.greeting.next.max(session.quiet_from())
            }
            _ => self.greeting.next,
        }
    }

    /// Appends a hello or probes to `out`, if they are due.
    pub(super) fn transmit(
        &mut self,
        own: &mut Endpoint,
        payload: &mut impl Payload,
        rng: &mut Rng,
        now: Time<Cpu>,
        out: &mut Batch,
    ) -> Option<Transmit> {
        if self.hello_due() > now {
            let session = self
                .session
                .as_mut()
                .filter(|session| session.due() <= now)?;
            let next_relay = &mut self.next_relay;
            return session.transmit((own, self.peer), next_relay, payload, rng, now, out);
        }
        let unconfirmed = self
            .session
            .as_ref()
            .filter(|session| !session.is_confirmed);
        let flow = self.greeting.send(self.handshake.owed.is_some(), rng, now);
        let nonces = (self.handshake.owed.take())
            .or(unconfirmed.map(|session| session.nonces))
            .unwrap_or(self.handshake.opening());
        own.hello.count += 1;
        let header = Header {
            flow,
            ..Header::new(Kind::HELLO, own.id, self.peer, nonces)
        };
        let hello = self.own_hello(own);
        out.push(own.roster.key(), &header, |records| {
            if let Some(address) = own.roster.joined_address(own.id) {
                let name = own.roster.name(own.id);
                Introduction { name, address }.write(records);
            }
            hello.write(records);
        });
        Some(Transmit::datagrams(self.peer, PortId::Udp, flow))
    }

    /// This host's hello, as this peer gets it.
    fn own_hello(&self, own: &Endpoint) -> Hello {
        let mut hello = own.hello;
        hello.rail = self.chosen_rail;
        if self.is_two_way_only {
            hello.mode = Mode::TwoWay;
        }
        hello
    }
}
