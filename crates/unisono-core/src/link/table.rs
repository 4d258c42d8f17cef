//! All of a host's links, and the order in which they are due.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use fastrand::Rng;

use super::boots::Boots;
use super::edge::Edge;
use super::endpoint::Endpoint;
use super::event::{Arrival, LinkEvent, Transmit};
use super::peer::Link;
use super::session::{Payload, Session};
use super::stamps::Stamped;
use super::timers::Timers;
use crate::base::host::HostId;
use crate::base::route::{Offer, PortId, RELIABLE_ENDPOINT_LEN, Rail};
use crate::base::settings::{Mode, Role};
use crate::base::stamp::{ClockId, LocalStamp};
use crate::base::time::{Cpu, SECOND, Time};
use crate::membership::roster::Roster;
use crate::membership::voters::Announcement;
use crate::wire::{Batch, Header, Hello, ProbeRecord, Reader, Rejection};

#[derive(Debug)]
struct Entry {
    link: Link,
    /// Its place among the timers. Others under its name are out of date.
    queued: Time<Cpu>,
}

impl Entry {
    fn requeue(&mut self, peer: HostId, timers: &mut Timers) {
        let due = self.link.due();
        if due < self.queued {
            self.queued = due;
            timers.add(due, peer, self.link.can_wait());
        }
    }
}

#[derive(Debug)]
pub(crate) struct Links {
    pub own: Endpoint,
    by_peer: BTreeMap<HostId, Box<Entry>>,
    timers: Timers,
    boots: Boots,
}

impl Links {
    /// `machine` is the hash of the machine's name. The host offers no port yet.
    pub fn new(id: HostId, roster: Arc<Roster>, machine: u64, rng: &mut Rng) -> Self {
        let hello = Hello {
            boot: rng.u64(1..),
            count: 0,
            counters: Default::default(),
            rail: None,
            offer: Offer::default(),
            mode: roster.settings().probes.mode,
            config: roster.fingerprint(),
            machine,
            has_time: false,
        };
        Self {
            own: Endpoint {
                id,
                roster,
                hello,
                announcement: Announcement::default(),
                is_recording: false,
                backoff: 0,
                has_namesake: false,
                events: VecDeque::new(),
            },
            by_peer: BTreeMap::new(),
            timers: Timers::default(),
            boots: Boots::default(),
        }
    }

    pub fn get(&self, peer: HostId) -> Option<&Link> {
        self.by_peer.get(&peer).map(|entry| &entry.link)
    }

    pub fn iter(&self) -> impl Iterator<Item = (HostId, &Link)> {
        (self.by_peer.iter()).map(|(&peer, entry)| (peer, &entry.link))
    }

    pub fn edge(&self, peer: HostId) -> Option<&Edge> {
        self.get(peer)?.edge.as_ref()
    }

    /// The links that have an edge.
    pub fn edges(&self) -> impl Iterator<Item = (HostId, &Link, &Edge)> {
        (self.iter()).filter_map(|(peer, link)| Some((peer, link, link.edge.as_ref()?)))
    }

    pub fn peers_with_time(&self) -> impl Iterator<Item = HostId> {
        (self.iter()).filter_map(|(peer, link)| link.peer_has_time().then_some(peer))
    }

    /// How far this host's clock has fallen behind, if most of the followers that were heard after
    /// `since` have said so.
    pub fn told_behind(&self, since: Time<Cpu>) -> Option<i64> {
        let sessions = || self.iter().filter_map(|(_, link)| link.session.as_ref());
        let followers = || sessions().filter(|session| session.has_follower(since));
        let told = || followers().filter_map(|it| it.told_behind.filter(|&(_, when)| when > since));
        let least = told().map(|(by_ns, _)| by_ns).min();
        least.filter(|_| 2 * told().count() > followers().count())
    }

    pub fn open(&mut self, peer: HostId, rng: &mut Rng, now: Time<Cpu>) -> &mut Link {
        let entry = self.by_peer.entry(peer).or_insert_with(|| {
            self.own.emit(peer, LinkEvent::Opened);
            let (link, queued) = (Link::new(peer, rng, now), Time::MAX);
            Box::new(Entry { link, queued })
        });
        &mut entry.link
    }

    /// Has the driver know the peer's address for a few seconds more, for packets outside any session.
    pub fn keep_address(&mut self, peer: HostId, rng: &mut Rng, now: Time<Cpu>) {
        self.open(peer, rng, now).last_needed = now;
    }

    /// Sends hellos to a peer that this host does not follow, until it answers or it is `until`.
    pub fn call(&mut self, peer: HostId, until: Time<Cpu>, rng: &mut Rng, now: Time<Cpu>) {
        self.keep_address(peer, rng, now);
        self.update(peer, |link, _| link.calling_until = until);
    }

    /// Gives every open link the role in which this host follows its peer, if any.
    pub fn set_roles(&mut self, role: impl Fn(HostId) -> Option<Role>) {
        self.retain(|peer, link, own| {
            link.set_role(role(peer), own.roster.settings());
            true
        });
    }

    /// Takes other ports, and tells every peer. The counters behind those that are `renewed` are other clocks than before.
    pub fn set_offer(&mut self, offer: Offer, renewed: &[u8], rng: &mut Rng, now: Time<Cpu>) {
        self.own.hello.offer = offer;
        for &port in renewed {
            self.own.hello.counters[usize::from(port)] = rng.u64(1..);
        }
        let is_renewed = |clock| renewed.iter().any(|&it| clock == ClockId::Adapter(it));
        self.retain(|_, link, _| {
            link.edge.take_if(|edge| is_renewed(edge.ends.clock));
            if link.session.is_some() {
                link.calling_until = link.calling_until.max(now + SECOND);
            }
            link.renegotiate(rng, now);
            true
        });
    }

    /// Moves the link to this rail, or else to UDP, unless the peer's choice counts first.
    pub fn choose_rail(&mut self, peer: HostId, rail: Option<Rail>, rng: &mut Rng, now: Time<Cpu>) {
        self.update(peer, |link, _| link.choose_rail(rail, rng, now));
    }

    /// Sessions go on unless the configuration was reloaded, or their peer has moved.
    pub fn set_roster(
        &mut self,
        roster: Arc<Roster>,
        is_reload: bool,
        rng: &mut Rng,
        now: Time<Cpu>,
    ) {
        self.boots.keep(|peer| roster.contains(peer));
        let old = self.own.roster.clone();
        (self.own.hello.config, self.own.roster) = (roster.fingerprint(), roster);
        self.retain(|peer, link, own| {
            if is_reload || old.joined_address(peer) != own.roster.joined_address(peer) {
                link.renegotiate(rng, now);
            }
            own.roster.contains(peer)
        });
    }

    /// Ends every session on `port`.
    pub fn restart_port(&mut self, port: PortId, rng: &mut Rng, now: Time<Cpu>) {
        self.retain(|_, link, _| {
            if link.session.as_ref().is_some_and(|it| it.ends.port == port) {
                link.renegotiate(rng, now);
            }
            true
        });
    }

    pub fn restart_session(&mut self, peer: HostId, rng: &mut Rng, now: Time<Cpu>) {
        self.update(peer, |link, _| link.renegotiate(rng, now));
    }

    /// Fits every edge, and closes the links that are of no more use.
    pub fn refresh(&mut self, rng: &mut Rng, now: Time<Cpu>) {
        self.retain(|_, link, own| link.refresh(own, rng, now));
    }

    pub fn receive_hello(
        &mut self,
        (header, records): (&Header, Reader<'_>),
        rng: &mut Rng,
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        let (peer, hello) = (
            header.sender,
            Hello::read(&records).ok_or(Rejection::Malformed)?,
        );
        if !self.boots.admit(peer, hello.boot, hello.count) {
            return Err(Rejection::Replayed);
        }
        self.open(peer, rng, now);
        self.update(peer, |link, own| {
            link.receive_hello((header, &hello), own, rng, now)
        })
        .ok_or(Rejection::NoSession)?
    }

    /// Takes a probe, and passes every record but its stamps on to `deliver`.
    pub fn receive_probe(
        &mut self,
        probe: (&Header, Reader<'_>),
        arrival: Arrival,
        now: Time<Cpu>,
        deliver: impl FnMut(ProbeRecord),
    ) -> Result<(), Rejection> {
        let peer = probe.0.sender;
        self.update(peer, |link, own| {
            link.receive_probe(probe, arrival, own, now, deliver)
        })
        .ok_or(Rejection::NoSession)?
    }

    /// Takes a stamp of one of this host's own probes.
    pub fn stamped(&mut self, what: Stamped, header: &Header, stamp: LocalStamp) {
        self.update(header.recipient, |link, _| {
            link.stamped(what, header, stamp)
        });
    }

    /// Sends a message at once. Without a session it is lost.
    pub fn post(&mut self, peer: HostId, message: ProbeRecord) {
        self.update_session(peer, |session| session.messages.post(message));
    }

    /// Sends `message` to each peer that follows this host, if it gives one for that peer.
    pub fn post_to_followers(
        &mut self,
        message: impl Fn(HostId) -> Option<ProbeRecord>,
        now: Time<Cpu>,
    ) {
        self.retain(|peer, link, _| {
            let session = link
                .session
                .as_mut()
                .filter(|it| it.has_follower(now - SECOND));
            if let Some((session, message)) = session.zip(message(peer)) {
                session.messages.post(message);
            }
            true
        });
    }

    /// Tells every peer at once, if the candidates or this host's nonce have changed. Each hears it again every second.
    pub fn announce(&mut self, announcement: Announcement, now: Time<Cpu>) {
        let old = std::mem::replace(&mut self.own.announcement, announcement);
        if (old.nonce, old.membership) != (announcement.nonce, announcement.membership) {
            self.retain(|_, link, _| {
                let session = link.session.iter_mut().filter(|it| it.is_confirmed);
                session.for_each(|it| it.messages.announce(&announcement, now));
                true
            });
        }
    }

    /// Sends a large record when stamps leave room, in place of any that still waits.
    pub fn attach(&mut self, peer: HostId, record: ProbeRecord) {
        self.update_session(peer, |session| session.attachment = Some(record));
    }

    pub fn set_reliable_endpoint(&mut self, peer: HostId, endpoint: [u8; RELIABLE_ENDPOINT_LEN]) {
        self.update_session(peer, |session| {
            session.reliable.endpoint = (session.ends.mode != Mode::TwoWay).then_some(endpoint);
        });
    }

    pub fn wake_up(&self) -> Time<Cpu> {
        self.timers.wake_up()
    }

    /// Appends the next hello or burst that is due to `out`.
    pub fn transmit(
        &mut self,
        payload: &mut impl Payload,
        rng: &mut Rng,
        now: Time<Cpu>,
        out: &mut Batch,
    ) -> Option<Transmit> {
        while let Some((due, peer)) = self.timers.take_due(now) {
            if let Some(entry) = self.by_peer.get_mut(&peer).filter(|it| it.queued == due) {
                entry.queued = Time::MAX;
                let transmit = entry.link.transmit(&mut self.own, payload, rng, now, out);
                entry.requeue(peer, &mut self.timers);
                if transmit.is_some() {
                    return transmit;
                }
            }
        }
        None
    }

    /// Changes one link, and queues it again if it is now due sooner.
    fn update<R>(
        &mut self,
        peer: HostId,
        change: impl FnOnce(&mut Link, &mut Endpoint) -> R,
    ) -> Option<R> {
        let entry = self.by_peer.get_mut(&peer)?;
        let result = change(&mut entry.link, &mut self.own);
        entry.requeue(peer, &mut self.timers);
        Some(result)
    }

    fn update_session(&mut self, peer: HostId, change: impl FnOnce(&mut Session)) {
        self.update(peer, |link, _| link.session.as_mut().map(change));
    }

    /// Changes every link, and closes those for which `keep` returns false.
    fn retain(&mut self, mut keep: impl FnMut(HostId, &mut Link, &mut Endpoint) -> bool) {
        self.by_peer.retain(|&peer, entry| {
            let is_kept = keep(peer, &mut entry.link, &mut self.own);
            entry.requeue(peer, &mut self.timers);
            if !is_kept {
                self.own.emit(peer, LinkEvent::Closed);
            }
            is_kept
        });
    }
}
