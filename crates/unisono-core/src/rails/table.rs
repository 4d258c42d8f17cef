//! The rails to every followed peer, and the choice of the one for each session.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::answers::Answers;
use super::pinger::{Pinger, Sample};
use crate::base::flow::Flow;
use crate::base::host::HostId;
use crate::base::route::{Offer, PortId, Rail};
use crate::base::stamp::LocalStamp;
use crate::base::time::{Cpu, MILLISECOND, SECOND, Time};
use crate::context::{Context, Standing};
use crate::link::{Arrival, LinkEvent, Transmit};
use crate::wire::{Amount, Batch, Header, Instant, Kind, Ping, Reader, Rejection};

/// After a change of ports, those with no answer yet are pinged this often, for this long. That tries all of 16 ports.
const SEARCH: (i64, i64) = (25 * MILLISECOND, 2 * SECOND);
/// The time between pings otherwise: to the parent, and to other peers.
const INTERVALS: [i64; 2] = [125 * MILLISECOND, 500 * MILLISECOND];
/// A move costs an edge its history. So one that is warm moves only to a rail with so many answers.
const PROOF: u32 = 16;
/// It leaves its rail once that has been silent for this long while another answered, and for as long
/// again. A peer that wakes from a stall may answer a ping before it sends a probe.
const OUTLIVED: i64 = 300 * MILLISECOND;

/// The rails to one peer.
#[derive(Debug)]
struct Peer {
    pingers: Vec<Pinger>,
    /// Both hosts' offers, and whether the link had a rail, when the search began.
    searched: ([Offer; 2], bool),
    search_ends: Option<Time<Cpu>>,
    outlived_since: Option<Time<Cpu>>,
    /// When the search pings next, and when the others do.
    next: [Time<Cpu>; 2],
}

#[derive(Debug, Default)]
pub(crate) struct Rails {
    peers: BTreeMap<HostId, Peer>,
    answers: Answers,
    unsent: VecDeque<(Header, Ping)>,
    /// What is new of the rails to the parent, by this host's ports.
    pub samples: Vec<(u8, Sample)>,
}

/// When a stamp was taken, if this host knows.
fn instant(stamp: Option<LocalStamp>, standing: Standing<'_>, context: &Context) -> Instant {
    let known = || {
        let (view, stamp) = (standing.view.filter(|_| standing.is_serving)?, stamp?);
        let (time, slack) = stamp.on(stamp.clock())?;
        let promise = view.corrected().on(stamp.clock(), &context.clocks)?;
        let (estimate, bound) = (
            promise.map.estimate_at(time).rounded(),
            promise.bound_at(time)?,
        );
        let error = (estimate - bound.earliest).max(bound.latest - estimate);
        Some(Instant {
            timeline: view.origin.timeline.into(),
            estimate: estimate.nanos().into(),
            bound: Amount::new(Some(error.saturating_add(slack.into()))),
        })
    };
    known().unwrap_or_default()
}

impl Rails {
    /// Call once a slice.
    pub fn refresh(&mut self, context: &mut Context, rng: &mut Rng, now: Time<Cpu>) {
        self.answers.forget_old(now);
        self.peers
            .retain(|&peer, _| context.links.get(peer).is_some());
        if context
            .links
            .own
            .hello
            .offer
            .rdma
            .iter()
            .any(Option::is_some)
            || !self.peers.is_empty()
        {
            for peer in Vec::from_iter(context.links.iter().map(|(peer, _)| peer)) {
                self.update(peer, context, rng, now);
            }
        }
    }

    /// Follows what has changed of `id`'s ports and this host's, and gives its link the best rail.
    pub fn update(&mut self, id: HostId, context: &mut Context, rng: &mut Rng, now: Time<Cpu>) {
        let link = context.links.get(id);
        let link = link.filter(|it| it.role().is_some() && it.is_alive(now));
        let own = &context.links.own.hello.offer;
        let theirs = link
            .and_then(|it| it.peer_offer())
            .filter(|it| it.ports().next().is_some());
        let Some((link, theirs)) = link.zip(theirs).filter(|_| own.ports().next().is_some()) else {
            self.peers.remove(&id);
            return;
        };
        let (offers, chosen) = ([*own, *theirs], link.chosen_rail());
        let peer = self.peers.entry(id).or_insert_with(|| Peer {
            pingers: Vec::new(),
            searched: Default::default(),
            search_ends: None,
            outlived_since: None,
            next: [now; 2],
        });
        let (old, had_rail) = std::mem::replace(&mut peer.searched, (offers, chosen.is_some()));
        if old != offers || had_rail && chosen.is_none() {
            (peer.search_ends, peer.next[0]) = (Some(now + SEARCH.1), now);
            for port in own.ports() {
                if peer.pingers.iter().all(|it| it.rail[0] != port) {
                    peer.pingers.push(Pinger::new(port, rng));
                }
            }
        }
        let edge = context.links.edge(id);
        let current = chosen.filter(|&rail| offers[0].can_use(&offers[1], rail));
        let best = peer.best(current, edge.map(|it| (it.heard, it.is_warm())), now);
        let is_over = peer.search_ends.take_if(|ends| now >= *ends).is_some();
        if is_over
            && best.or(link.rail()).is_none()
            && own.best_route(theirs) > own.route(theirs, None)
        {
            let falls_back = own.route(theirs, None).is_some();
            (context.links.own).emit(id, LinkEvent::RdmaSilent { falls_back });
        }
        peer.searched.1 = best.is_some();
        if best != chosen {
            context.links.choose_rail(id, best, rng, now);
        }
    }

    /// Takes a ping or an answer.
    pub fn receive(
        &mut self,
        (header, records): (&Header, Reader<'_>),
        (arrival, standing): (Arrival, Standing<'_>),
        context: &mut Context,
        rng: &mut Rng,
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        let ping = Ping::read(&records).ok_or(Rejection::Malformed)?;
        let ([theirs, own], id) = (ping.ports, header.sender);
        let offer = context.links.get(id).and_then(|it| it.peer_offer());
        let is_known = offer.is_some_and(|it| it.address(theirs).is_some());
        if !is_known || arrival.port != PortId::Rdma(own) {
            return Err(Rejection::NoSession);
        }
        let arrived = instant(arrival.stamp, standing, context);
        if header.echo == 0 {
            self.answers.receive((header, &ping), arrived, now)?;
            context.links.keep_address(id, rng, now);
            return Ok(());
        }
        let pinger = self.pinger(id, header.echo).filter(|it| it.rail[0] == own);
        let sample = pinger.and_then(|it| it.answered((header.sequence, &ping), arrived, now));
        let sample = sample.ok_or(Rejection::NoSession)?;
        self.samples
            .extend((standing.parent == Some(id)).then_some((own, sample)));
        self.update(id, context, rng, now);
        Ok(())
    }

    fn pinger(&mut self, peer: HostId, nonce: u64) -> Option<&mut Pinger> {
        let pingers = &mut self.peers.get_mut(&peer)?.pingers;
        pingers.iter_mut().find(|it| it.nonce == nonce)
    }

    /// Takes the send stamp of a ping or an answer.
    pub fn sent(
        &mut self,
        header: &Header,
        stamp: LocalStamp,
        standing: Standing<'_>,
        context: &Context,
    ) {
        let left = instant(Some(stamp), standing, context);
        match self.pinger(header.recipient, header.nonce) {
            Some(pinger) => pinger.sent(header.sequence, left),
            None => self.answers.sent(header, left),
        }
    }

    /// Whether `port` has lately had an answer. On a host that pings nobody, a ping will do.
    pub fn reach(&self, port: u8, now: Time<Cpu>) -> bool {
        let mut pingers = self.peers.values().flat_map(|it| &it.pingers);
        self.peers.is_empty() && self.answers.come_to(port)
            || pingers.any(|it| it.rail[0] == port && !it.is_silent(now))
    }

    /// Only a search needs a wake-up of its own.
    pub fn due(&self) -> Time<Cpu> {
        let searches = self.peers.values().filter(|it| it.search_ends.is_some());
        match self.answers.is_due() || !self.unsent.is_empty() {
            true => Time::MIN,
            false => searches.fold(Time::MAX, |due, it| due.min(it.next[0])),
        }
    }

    /// Appends the next ping or answer that is due to `out`.
    pub fn transmit(
        &mut self,
        parent: Option<HostId>,
        context: &Context,
        now: Time<Cpu>,
        out: &mut Batch,
    ) -> Option<Transmit> {
        let header = |peer, nonces, sequence| Header {
            sequence,
            ..Header::new(Kind::PING, context.id, peer, nonces)
        };
        while let Some((peer, nonce, sequence, answer)) = self.answers.next() {
            (self.unsent).push_back((header(peer, [0, nonce], sequence), answer));
        }
        for (&id, peer) in &mut self.peers {
            let is_parent = parent == Some(id);
            let in_use = || context.links.get(id)?.rail();
            peer.ping(is_parent, in_use, now, |pinger| {
                let ((sequence, lost), ports) = (pinger.next(now), pinger.rail);
                (self.samples).extend(lost.filter(|_| is_parent).map(|it| (ports[0], it)));
                let ping = Ping {
                    ports,
                    ..Ping::default()
                };
                (self.unsent).push_back((header(id, [pinger.nonce, 0], sequence), ping));
            });
        }
        std::iter::from_fn(|| self.unsent.pop_front()).find_map(|(header, ping)| {
            let ([own, theirs], peer) = (ping.ports, header.recipient);
            let address = context.links.get(peer)?.peer_offer()?.address(theirs)?;
            out.push(context.roster.key(), &header, |records| ping.write(records));
            Some(Transmit {
                rdma_address: Some(address),
                ..Transmit::datagrams(peer, PortId::Rdma(own), Flow::FIRST)
            })
        })
    }
}

impl Peer {
    /// The rail that the link should have. `edge` tells when a probe last came, and whether it is warm.
    fn best(
        &mut self,
        current: Option<Rail>,
        edge: Option<(Time<Cpu>, bool)>,
        now: Time<Cpu>,
    ) -> Option<Rail> {
        let offers @ [own, theirs] = &self.searched.0;
        let (heard, is_warm) = edge.unwrap_or((now, false));
        let merit = |rail: Rail| {
            let rank = |offer: &Offer, port| offer.rdma[usize::from(port)].map_or(0, |it| it.rank);
            let rank = rank(own, rail[0]).max(rank(theirs, rail[1]));
            (own.route(theirs, Some(rail)), Reverse((rank, rail)))
        };
        let working = || {
            let answering = self.pingers.iter().filter(|it| !it.is_silent(now));
            answering.filter(|it| it.answers > 0 && offers[0].can_use(&offers[1], it.rail))
        };
        let others = || working().filter(|it| Some(it.rail) != current);
        let outlives = |it: &&Pinger| it.heard > Some(heard + OUTLIVED);
        let is_outlived = current.is_some() && others().any(|it| outlives(&it));
        let since = self.outlived_since.or(Some(now)).filter(|_| is_outlived);
        let is_dead = since.is_some_and(|since| now - since >= OUTLIVED);
        let is_down = current.is_none() && (self.searched.1 || own.route(theirs, None).is_none());
        let is_proven = |it: &&Pinger| match is_dead {
            true => outlives(it),
            false => !is_warm || is_down || it.answers >= PROOF,
        };
        let rails = others().filter(is_proven).map(|it| it.rail);
        let best = (rails.chain(current.filter(|_| !is_dead))).max_by_key(|&rail| merit(rail));
        self.outlived_since = since.filter(|_| best == current);
        // A rail that has just died must answer anew before it counts again.
        let dead = self
            .pingers
            .iter_mut()
            .filter(|it| is_dead && Some(it.rail) == current);
        dead.for_each(|it| it.answers = 0);
        best
    }

    /// Calls `send` for each rail whose ping is due.
    fn ping(
        &mut self,
        is_parent: bool,
        in_use: impl Fn() -> Option<Rail>,
        now: Time<Cpu>,
        mut send: impl FnMut(&mut Pinger),
    ) {
        let searches = self.search_ends.is_some() && now >= self.next[0];
        let is_due = now >= self.next[1];
        if !(searches || is_due) {
            return;
        }
        if is_due {
            self.next[1] = now + INTERVALS[usize::from(!is_parent)];
        }
        self.next[0] = now + SEARCH.0;
        let (offers, in_use) = (&self.searched.0, in_use());
        let is_alone = self.pingers.len() == 1;
        let are_all_silent = in_use.is_none() && self.pingers.iter().all(|it| it.is_silent(now));
        for pinger in &mut self.pingers {
            // A rail that has failed stays, so that it shows, for as long as another serves.
            let is_open = pinger.heard.is_none() || are_all_silent;
            // The session measures its own rail, and there is no other to compare that with.
            if !(is_due || is_open) || is_alone && in_use == Some(pinger.rail) {
                continue;
            }
            if !is_open || pinger.search(|rail| offers[0].can_use(&offers[1], rail)) {
                send(pinger);
            }
        }
    }
}
