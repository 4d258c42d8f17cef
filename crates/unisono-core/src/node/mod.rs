//! One host's state machine.

mod diagnosis;
mod event;
mod inquiry;
mod lifecycle;
mod links;
mod mesh;
mod observation;
mod plan;
mod reign;
mod source;
mod summaries;
mod view;
mod visits;

pub use diagnosis::BoundParts;
pub use event::{Counters, EdgeRecord, Event, LocalStamp, Transmit};
pub use observation::{Allowance, Observation};
pub use view::{Origin, State, View};
pub use visits::MAX_VISITS;

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;

use crate::bridge::Bridge;
use crate::link::{Arrival, Boots, Host, Link, Stamped};
use crate::root::{Ballot, Council};
use crate::roster::{HostId, Roster};
use crate::route::{Offer, RELIABLE_ENDPOINT_LEN, Route, Transport};
use crate::settings::Mode;
use crate::time::{Adapter, Cpu, Interval, System, Time};
use crate::wire::{Body, Header, Hello, Inquiry, Packet, Rejection, StampedEvent};
use inquiry::Inquiries;
use links::Links;
use source::{Laggard, Source, Surroundings};
use summaries::Summaries;
use visits::Visits;

/// One host's state machine.
///
/// The driver passes in packets, stamps and clock reads. After that, and at
/// [`next_wake_up`](Self::next_wake_up), it calls [`refresh`](Self::refresh), then drains
/// [`poll_event`](Self::poll_event) and [`poll_transmit`](Self::poll_transmit).
#[derive(Debug)]
pub struct Node {
    roster: Arc<Roster>,
    host: Host,
    links: Links,
    bridge: Option<Bridge>,
    boots: Boots,
    council: Option<Council>,
    /// What it goes on from if it becomes a candidate again.
    last_ballot: Ballot,
    source: Source,
    summaries: Summaries,
    inquiries: Inquiries,
    visits: Visits,
    next_refresh: Time<Cpu>,
    counters: Counters,
}

impl Node {
    /// The host at `place` in the roster. `seed` must differ from every earlier start's.
    ///
    /// # Panics
    /// If the roster has no such place.
    pub fn new(roster: Arc<Roster>, place: usize, offer: Offer, seed: u64, now: Time<Cpu>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let hello = Hello {
            boot: rng.u64(1..),
            count: 0,
            adapter: 0,
            offer: Offer::default(),
            mode: roster.settings().probes.mode,
            config: roster.fingerprint(),
            machine: 0,
            has_time: false,
        };
        let mut node = Self {
            host: Host {
                id: roster.members()[place].id,
                hello,
                rng,
                events: VecDeque::new(),
                recording: false,
                has_namesake: false,
                estimated_error: None,
            },
            links: Links::default(),
            bridge: None,
            boots: Boots::default(),
            council: Council::new(&roster, roster.members()[place].id, Ballot::default(), now),
            last_ballot: Ballot::default(),
            source: Source::default(),
            summaries: Summaries::new(hello.boot, now),
            inquiries: Inquiries::default(),
            visits: Visits::default(),
            next_refresh: now,
            counters: Counters::default(),
            roster,
        };
        node.set_offer(offer, now);
        node.source.replan(&node.roster, node.host.id);
        node.follow_plan(now);
        node
    }

    fn follow_plan(&mut self, now: Time<Cpu>) {
        self.plan_visits(now);
        let (plan, in_use, probes) = (
            &self.source.plan,
            self.source.in_use(),
            &self.roster.settings().probes,
        );
        plan.sources
            .iter()
            .chain(&plan.neighbors)
            .for_each(|&peer| self.links.open(peer, &mut self.host, now));
        for peer in self.visits.peers() {
            self.links.open_for_visit(peer, &mut self.host, now);
        }
        self.links.retain(|peer, link| {
            let rate = plan.rate(peer, in_use, &self.roster);
            link.follow(rate.or_else(|| self.visits.rate(peer, probes)), probes);
            true
        });
    }

    fn serve_council(&mut self) {
        let Some(council) = &mut self.council else {
            return;
        };
        // A lone candidate has nobody to give its vote to twice.
        let must_store = self.roster.candidates().len() > 1;
        self.host.events.extend(
            council
                .take_unstored()
                .filter(|_| must_store)
                .map(Event::StoreBallot),
        );
        for (peer, motion) in council.take_motions() {
            self.links
                .update(peer, |link| link.post(Body::Motion(motion)));
        }
    }

    /// Reports every probe and fit as an [`Event::Recorded`]. Call it before the first packet.
    pub fn start_recording(&mut self) {
        self.host.recording = true;
    }

    /// Changes what this host can probe with. Call it too when the RDMA port was opened anew: the
    /// adapter's counter is then taken for another clock.
    pub fn set_offer(&mut self, offer: Offer, now: Time<Cpu>) {
        self.host.hello.offer = offer;
        self.host.hello.adapter = self.host.rng.u64(1..);
        let tick_ns = offer.rdma.and_then(|rdma| rdma.tick_ns);
        self.bridge = tick_ns.map(|tick_ns| Bridge::new(self.roster.settings(), tick_ns));
        self.source.forget_adapter();
        self.links.retain(|_, link| {
            link.edge.take_if(|edge| edge.ends.on_adapter);
            link.renegotiate(&mut self.host, now);
            true
        });
    }

    /// Makes all probes in flight over `via` count for nothing, because their stamps cannot be trusted.
    pub fn discard_probes(&mut self, via: Transport, now: Time<Cpu>) {
        self.links.retain(|_, link| {
            if link.transport() == Some(via) {
                link.renegotiate(&mut self.host, now);
            }
            true
        });
    }

    /// Takes a packet from the network, with its receive stamp if it has one.
    pub fn handle_packet(
        &mut self,
        packet: &[u8],
        via: Transport,
        stamp: Option<LocalStamp>,
        now: Time<Cpu>,
    ) {
        self.receive(
            packet,
            Arrival {
                via,
                event: StampedEvent::Received,
                stamp,
            },
            now,
        );
    }

    /// Takes a packet that came over a reliable connection.
    pub fn handle_reliable_packet(
        &mut self,
        packet: &[u8],
        stamp: Option<LocalStamp>,
        now: Time<Cpu>,
    ) {
        self.receive(
            packet,
            Arrival {
                via: Transport::Rdma,
                event: StampedEvent::ReceivedReliable,
                stamp,
            },
            now,
        );
    }

    fn receive(&mut self, packet: &[u8], arrival: Arrival, now: Time<Cpu>) {
        match self.accept(packet, arrival, now) {
            Ok(()) => self.counters.received += 1,
            Err(cause) => *self.counters.rejected.entry(cause).or_default() += 1,
        }
    }

    /// The peer that sent a packet to this host.
    fn sender(&self, header: &Header) -> Result<HostId, Rejection> {
        let is_ours = header.recipient == self.host.id && header.sender != self.host.id;
        is_ours
            .then_some(header.sender)
            .ok_or(Rejection::Misaddressed)
    }

    fn accept(&mut self, packet: &[u8], arrival: Arrival, now: Time<Cpu>) -> Result<(), Rejection> {
        if Inquiry::is_in(packet) {
            return self.take_inquiry(packet, now);
        }
        let opened @ (header, body) = &self.roster.key().open(packet)?;
        let peer = self.sender(header)?;
        let handled = if let Body::Hello(hello) = body {
            self.roster.place(peer).ok_or(Rejection::Stranger)?;
            if !self.boots.admit(peer, hello.boot, hello.count) {
                return Err(Rejection::Replayed);
            }
            self.links.open(peer, &mut self.host, now);
            self.links.update(peer, |link| {
                link.receive_hello(header, hello, &mut self.host, &self.roster, now)
            })
        } else {
            self.links.update(peer, |link| {
                link.receive_probe(opened, arrival, &mut self.host, &self.roster, now)
            })
        };
        handled.ok_or(Rejection::NoSession)??;
        match (body, &mut self.council) {
            (Body::Relay(_), _) => self.source.relayed(peer, &self.links, self.bridge.as_ref()),
            (Body::Reports(reports), _) => {
                if let Some(summary) = reports.summary {
                    self.take_summary(peer, summary, now);
                }
            }
            (Body::Motion(motion), Some(council)) => {
                council.receive(peer, motion, now);
                self.serve_council();
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes the transmit stamp of a packet from [`poll_transmit`](Self::poll_transmit).
    pub fn handle_sent(&mut self, header: &Header, stamp: LocalStamp) {
        self.links.update(header.recipient, |link| {
            link.stamped(Stamped::Reportable(StampedEvent::Sent), header, stamp)
        });
    }

    /// Takes the stamp of a reliable probe's acknowledgement.
    pub fn handle_acknowledged(&mut self, header: &Header, stamp: LocalStamp) {
        self.links.update(header.recipient, |link| {
            link.stamped(Stamped::Acknowledged, header, stamp)
        });
    }

    /// Takes this host's end of the connection that an [`Event::SessionBegan`] asked for.
    pub fn set_reliable_endpoint(&mut self, peer: HostId, endpoint: [u8; RELIABLE_ENDPOINT_LEN]) {
        self.links
            .update(peer, |link| link.set_reliable_endpoint(endpoint));
    }

    /// Begins a new session with `peer`, as when their reliable connection has failed.
    pub fn restart_session(&mut self, peer: HostId, now: Time<Cpu>) {
        self.links
            .update(peer, |link| link.renegotiate(&mut self.host, now));
    }

    /// Takes a read of the adapter's counter, made between two reads of the CPU's.
    pub fn handle_adapter_read(&mut self, during: Interval<Cpu>, value: Time<Adapter>) {
        if let Some(bridge) = &mut self.bridge {
            bridge.add_read(during, value);
        }
    }

    /// When the driver must next call [`refresh`](Self::refresh) and poll.
    pub fn next_wake_up(&self) -> Time<Cpu> {
        self.next_refresh
            .min(self.links.next_due())
            .min(self.inquiries.due())
    }

    /// Fits every edge if a slice has passed, and returns whether it did.
    /// `system` is what the system clock read at `now`.
    pub fn refresh(&mut self, now: Time<Cpu>, system: Time<System>) -> bool {
        if now < self.next_refresh {
            return false;
        }
        self.next_refresh = now + self.roster.settings().estimator.slice();
        if let Some(by_ns) = self.bridge.as_mut().and_then(Bridge::refresh) {
            self.host.events.push_back(Event::AdapterJumped { by_ns });
            self.set_offer(self.host.hello.offer, now);
        }
        self.links.retain(|peer, link| {
            link.refresh(&mut self.host.events, now);
            let kept = link.expire(&mut self.host, now);
            self.host
                .events
                .extend((!kept).then_some(Event::LinkClosed { peer }));
            kept
        });
        if let Some(council) = &mut self.council {
            if council
                .mandate()
                .is_some_and(|mandate| self.source.has_spent(&mandate))
            {
                council.stand_again();
            }
            council.tick(now);
        }
        self.serve_council();
        let around = Surroundings {
            roster: &self.roster,
            links: &self.links,
            bridge: self.bridge.as_ref(),
            now,
            system,
        };
        self.source.refresh(
            self.council.as_ref().and_then(Council::mandate),
            &mut self.host,
            &around,
        );
        if let Some(Laggard { peer, by_ns, .. }) = self.source.laggard {
            let message = Body::FellBehind { by_ns };
            self.links.update(peer, |link| link.post(message));
        }
        self.summarize(now);
        self.follow_plan(now);
        true
    }

    /// Fills `out` with the next hello or burst that is due. Send it back to back.
    pub fn poll_transmit(&mut self, now: Time<Cpu>, out: &mut Vec<Packet>) -> Option<Transmit> {
        out.clear();
        while let Some(to) = self.links.pop_due(now) {
            let view = self.source.view.as_ref().filter(|_| self.source.serving);
            let upward = (self.parent() == Some(to)).then_some(&mut self.summaries.table);
            let transmit = |link: &mut Link| {
                link.transmit(&mut self.host, &self.roster, view, upward, now, out)
            };
            if let Some(transmit) = self.links.update(to, transmit).flatten() {
                self.counters.sent += out.len() as u64;
                return Some(transmit);
            }
        }
        let transmit = self.inquire(now, out);
        self.counters.sent += out.len() as u64;
        transmit
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.host
            .events
            .pop_front()
            .inspect(|event| self.counters.alarms += u64::from(event.is_alarm()))
    }

    /// Cluster time as this host knows it. Check its [`state`](View::state) before serving it.
    pub fn view(&self) -> Option<View> {
        self.source.view.map(View::corrected)
    }

    /// The state at `now`.
    pub fn state(&self, now: Time<Cpu>) -> State {
        let holdover = &self.roster.settings().holdover;
        self.source
            .view
            .map_or(State::Starting, |view| view.state(now, holdover))
    }

    /// The host that this one follows, or will once it has time. The root has none.
    pub fn parent(&self) -> Option<HostId> {
        self.source
            .in_use()
            .or(self.source.plan.parent)
            .filter(|_| !self.source.is_root())
    }

    /// Whether this host is the root.
    pub fn is_root(&self) -> bool {
        self.source.is_root()
    }

    /// Whether `peer` runs on another configuration.
    pub fn config_differs(&self, peer: HostId) -> bool {
        self.links.get(peer).is_some_and(|link| link.config_differs)
    }

    /// What this host can probe with.
    pub fn offer(&self) -> &Offer {
        &self.host.hello.offer
    }

    /// The peers that this host has links to.
    pub fn peers(&self) -> impl Iterator<Item = HostId> {
        self.links.peers()
    }

    /// How the edge to `peer` is probed, once probes flow.
    pub fn route(&self, peer: HostId) -> Option<Route> {
        self.links.get(peer)?.ends().map(|ends| ends.route)
    }

    /// What `peer` last said that it can probe with.
    pub fn peer_offer(&self, peer: HostId) -> Option<Offer> {
        self.links.get(peer)?.peer_offer
    }

    /// Whether the edge to `peer` avoids RDMA because nothing came over it.
    pub fn rdma_is_paused(&self, peer: HostId) -> bool {
        self.links.get(peer).is_some_and(Link::rdma_is_paused)
    }

    /// Half the shortest recent round trip to a followed `peer`, in nanoseconds.
    pub fn margin(&self, peer: HostId) -> Option<f64> {
        self.links.edge(peer)?.tracker.estimator.margin()
    }

    /// How the edge to `peer` is probed over RDMA, once probes flow.
    pub fn mode(&self, peer: HostId) -> Option<Mode> {
        self.links.get(peer)?.ends().map(|ends| ends.mode)
    }

    /// In calibration, the `rc_compensation_ns` that the edge to a followed `peer` calls for.
    pub fn measured_compensation(&self, peer: HostId) -> Option<f64> {
        self.links.edge(peer)?.measured_compensation()
    }

    /// Running totals.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }
}
