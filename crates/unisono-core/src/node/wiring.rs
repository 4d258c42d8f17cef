//! The node: it passes the driver's inputs to the parts, and their outputs to each other.

use std::net::SocketAddr;
use std::sync::Arc;

use fastrand::Rng;

use super::event::{Counters, Event};
use super::payload::Outgoing;
use super::source::Source;
use super::status::NodeStatus;
use crate::base::host::{HostId, hash_to_u64};
use crate::base::pace::TIMER_SLACK;
use crate::base::promise::{Promise, Relay, State};
use crate::base::reference::{Reading, Refusal};
use crate::base::route::{Offer, PortId, RELIABLE_ENDPOINT_LEN};
use crate::base::stamp::{ClockId, LocalStamp};
use crate::base::time::{Adapter, Cpu, Interval, System, Time, Utc};
use crate::clocks::{Clocks, Load, View};
use crate::context::Context;
use crate::election::{Election, Vote};
use crate::joining::Hosts;
use crate::link::{Arrival, Link, Links, Stamped, Transmit};
use crate::membership::roster::Roster;
use crate::rails::Rails;
use crate::selection::Calls;
use crate::telemetry::{Collector, OnDemand, Queries, Table};
use crate::utc::NoUtc;
use crate::wire::{self, Batch, Header, Kind, ProbeRecord, Reader, Rejection, StampedEvent};

/// What a node starts from.
#[derive(Clone, Debug, Default)]
pub struct Startup<'a> {
    /// What this host can probe with.
    pub offer: Offer,
    /// It must differ from every earlier start's.
    pub seed: u64,
    /// The kernel's name for this machine.
    pub machine: Option<&'a str>,
    /// The vote that an earlier daemon stored.
    pub vote: Vote,
    /// The `holdover.max_age` of a timeline that an earlier daemon had, if one did.
    pub old_max_age: Option<i64>,
}

/// One host's state machine.
///
/// The driver passes in packets, stamps and clock reads. After that, and at
/// [`next_wake_up`](Self::next_wake_up) or after [`LONGEST_SLEEP`](crate::LONGEST_SLEEP), it calls [`refresh`](Self::refresh), then drains
/// [`poll_event`](Self::poll_event) and [`poll_transmit`](Self::poll_transmit).
#[derive(Debug)]
pub struct Node {
    context: Context,
    hosts: Hosts,
    rails: Rails,
    source: Source,
    calls: Calls,
    load: Load,
    collector: Collector,
    queries: Queries,
    on_demand: OnDemand,
    rng: Rng,
    next_refresh: Time<Cpu>,
    counters: Counters,
}

/// Starting and reconfiguring.
impl Node {
    /// The host called `name`, which must be in the roster unless that is open.
    pub fn new(roster: Arc<Roster>, name: &str, startup: Startup<'_>, now: Time<Cpu>) -> Self {
        let (id, mut rng) = (HostId::of(name), Rng::with_seed(startup.seed));
        let hosts = Hosts::new(
            roster,
            name,
            &startup.vote.contacts,
            Rng::with_seed(!startup.seed),
            now,
        );
        let roster = hosts.roster();
        let hash = |name: &str| hash_to_u64(name.to_lowercase().as_bytes());
        let links = Links::new(
            id,
            roster.clone(),
            startup.machine.map_or(0, hash),
            &mut rng,
        );
        let mut node = Self {
            hosts,
            rails: Rails::default(),
            source: Source::new(Election::new(
                &roster,
                id,
                startup.vote,
                Rng::with_seed(startup.seed.rotate_left(32)),
                now,
            )),
            calls: Calls::default(),
            load: Load::new(now),
            collector: Collector::new(links.own.hello.boot as u32, now),
            queries: Queries::default(),
            on_demand: OnDemand::default(),
            context: Context {
                id,
                roster,
                links,
                clocks: Clocks::default(),
            },
            rng,
            next_refresh: now,
            counters: Counters::default(),
        };
        node.source.root.old_max_age = startup.old_max_age;
        node.set_offer(startup.offer, now);
        node.source.flush(&mut node.context, now);
        node.source.selector.replan(&node.context);
        node.assign_roles(now);
        node
    }

    /// This host's time, for its next daemon on the same counter and scale.
    pub fn restart_state(&self) -> Option<Relay<Cpu>> {
        self.source
            .selector
            .served()?
            .relay(ClockId::Cpu, &self.context.clocks)
    }

    /// Holds over on an earlier daemon's [`restart_state`](Self::restart_state), if that still serves.
    /// Call it before the first packet.
    pub fn resume(&mut self, last: &Relay<Cpu>, now: Time<Cpu>) {
        self.source.selector.resume(last, &self.context, now);
        self.assign_roles(now);
    }

    /// Reports every probe and fit as an event. Call it before the first packet.
    pub fn start_recording(&mut self) {
        self.context.links.own.is_recording = true;
    }

    /// Changes what this host can probe with. If a device is opened anew, leave its port out once:
    /// its counter is then taken for another clock.
    pub fn set_offer(&mut self, offer: Offer, now: Time<Cpu>) {
        let renewed = (self.context.clocks).follow(&offer, self.context.roster.settings());
        self.renew_ports(offer, &renewed, now);
    }

    fn renew_ports(&mut self, offer: Offer, counters: &[u8], now: Time<Cpu>) {
        (self.context.links).set_offer(offer, counters, &mut self.rng, now);
        for &port in counters {
            self.source.selector.forget_adapter(port);
            self.source.root.forget_adapter(port);
        }
    }

    /// Takes addresses at which any host of an open cluster may answer. An applicant asks there too.
    pub fn set_seeds(&mut self, seeds: Vec<SocketAddr>) {
        self.hosts.seeds = seeds;
    }

    /// Says what telemetry should call an RDMA port.
    pub fn name_port(&mut self, port: u8, name: impl FnOnce() -> String) {
        self.collector.rails.names.entry(port).or_insert_with(name);
    }

    /// Takes other hosts, another layout or another key. This host must be in the roster unless that
    /// is open, and the other settings must be as before.
    pub fn set_roster(&mut self, roster: Arc<Roster>, now: Time<Cpu>) {
        self.source.election.reconfigure(&roster, now);
        self.hosts.set_listed(roster);
        self.take_roster(self.hosts.roster(), true, now);
        self.source.flush(&mut self.context, now);
    }

    fn take_roster(&mut self, roster: Arc<Roster>, is_reload: bool, now: Time<Cpu>) {
        let roster = Arc::new(roster.with_membership(self.source.election.membership().as_ref()));
        self.source.election.note_contacts(&roster);
        self.collector.set_roster(&roster);
        self.queries.set_roster(&roster);
        (self.context).set_roster(roster, is_reload, &mut self.rng, now);
        self.source.selector.replan(&self.context);
        self.assign_roles(now);
    }

    /// Makes this node unsound: it confirms a new root, or takes over, while the old lease runs.
    /// The simulator uses it to show that its judge would notice.
    #[doc(hidden)]
    pub fn skip_wait_for_old_lease(&mut self) {
        self.source.root.skips_wait = true;
        self.source.election.skip_wait_for_old_lease();
    }
}

/// Inputs.
impl Node {
    /// Takes a packet from the network.
    pub fn handle_packet(&mut self, packet: &[u8], arrival: Arrival, now: Time<Cpu>) {
        match self.receive(packet, arrival, now) {
            Ok(()) => self.counters.received += 1,
            Err(cause) => *self.counters.rejected.entry(cause).or_default() += 1,
        }
    }

    fn receive(
        &mut self,
        packet: &[u8],
        arrival: Arrival,
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        let (context, rng) = (&mut self.context, &mut self.rng);
        let (header, records) = wire::open(context.roster.key(), packet)?;
        let is_for_any = (header.kind, header.recipient) == (Kind::APPLY, HostId::ANY);
        if (header.recipient != context.id && !is_for_any) || header.sender == context.id {
            // A ping that tries the wrong fabric may find any host there, and an applicant may find itself.
            let is_stray = is_for_any || header.kind == Kind::PING;
            return Err(if is_stray {
                Rejection::NoSession
            } else {
                Rejection::Misaddressed
            });
        }
        let packet = (&header, records);
        match header.kind {
            Kind::PROBE => self.receive_probe(packet, arrival, now),
            Kind::HELLO if !context.roster.contains(header.sender) => {
                self.hosts.hear_stranger(header.sender, &packet.1, now);
                Err(Rejection::Stranger)
            }
            Kind::HELLO => {
                context.links.receive_hello(packet, rng, now)?;
                self.rails.update(header.sender, context, rng, now);
                Ok(())
            }
            Kind::PING => {
                (self.rails).receive(packet, (arrival, self.source.standing()), context, rng, now)
            }
            Kind::QUERY => {
                let standing = self.source.standing();
                (self.queries).receive_query(packet, context, standing, rng, now)
            }
            Kind::REPLY => self.queries.receive_reply(packet, rng, now),
            Kind::APPLY | Kind::ADMIT | Kind::FETCH | Kind::CHANGES => {
                let sender = (arrival.source, self.collector.reported(header.sender));
                (self.hosts).receive(packet, sender, (context, self.source.standing()), now)
            }
            _ => Ok(()),
        }
    }

    fn receive_probe(
        &mut self,
        probe: (&Header, Reader<'_>),
        arrival: Arrival,
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        let (peer, context) = (probe.0.sender, &mut self.context);
        let (mut has_time, mut has_election) = (false, false);
        let lower = (&*context.roster, &context.clocks);
        (context.links).receive_probe(probe, arrival, now, |record| match record {
            ProbeRecord::Relay(_) => has_time = true,
            ProbeRecord::Summary(summary) => {
                (self.collector).receive(summary, [peer, context.id], &context.roster, now);
            }
            _ => has_election |= (self.source).receive((peer, record, arrival.stamp), lower, now),
        })?;
        if has_time && !self.source.root.is_active() {
            self.source.selector.relayed(peer, context);
        }
        if has_election {
            self.source.flush(&mut self.context, now);
        }
        Ok(())
    }

    /// Takes the send stamp of a packet from [`poll_transmit`](Self::poll_transmit).
    pub fn handle_sent(&mut self, header: &Header, stamp: LocalStamp) {
        let sent = Stamped::Reportable(StampedEvent::Sent);
        match header.kind {
            Kind::PING => (self.rails).sent(header, stamp, self.source.standing(), &self.context),
            _ => self.context.links.stamped(sent, header, stamp),
        }
    }

    /// The same from an adapter that stamps completions, which may be late. `times` are a read of the CPU's
    /// counter before the send, and the completion's stamp.
    pub fn handle_completion(
        &mut self,
        header: &Header,
        port: u8,
        times: (Time<Cpu>, Time<Adapter>),
    ) {
        let adapter = self.context.clocks.adapter(port);
        // A ping serves no estimate, and comes too seldom to be prompt.
        let Some(sent) = adapter.and_then(|it| it.send_stamp(times, header.kind == Kind::PING))
        else {
            return;
        };
        let time = sent.time;
        let Ok(slack) = (time - sent.earliest).try_into() else {
            return;
        };
        let stamp = LocalStamp::Adapter { port, time, slack };
        let posted = Stamped::Reportable(StampedEvent::Posted);
        match sent.is_prompt {
            true => self.handle_sent(header, stamp),
            false => self.context.links.stamped(posted, header, stamp),
        }
    }

    /// Takes the stamp of a reliable probe's acknowledgement.
    pub fn handle_acknowledged(&mut self, header: &Header, stamp: LocalStamp) {
        (self.context.links).stamped(Stamped::Acknowledged, header, stamp);
    }

    /// Takes a read of the counter of the adapter behind an RDMA port, made between two reads of the CPU's.
    pub fn handle_adapter_read(&mut self, port: u8, during: Interval<Cpu>, value: Time<Adapter>) {
        if let Some(adapter) = self.context.clocks.adapter(port) {
            adapter.add_read(during, value);
        }
    }

    /// Takes this host's end of the reliable connection that a new session asked for.
    pub fn set_reliable_endpoint(&mut self, peer: HostId, endpoint: [u8; RELIABLE_ENDPOINT_LEN]) {
        self.context.links.set_reliable_endpoint(peer, endpoint);
    }

    /// Begins a new session with `peer`, as when their reliable connection has failed.
    pub fn restart_session(&mut self, peer: HostId, now: Time<Cpu>) {
        self.context.links.restart_session(peer, &mut self.rng, now);
    }

    /// Makes all probes in flight over `port` count for nothing, because their stamps cannot be trusted.
    pub fn discard_probes(&mut self, port: PortId, now: Time<Cpu>) {
        self.context.links.restart_port(port, &mut self.rng, now);
    }

    /// Says that a vote is on disk.
    pub fn vote_stored(&mut self, vote: Vote, now: Time<Cpu>) {
        self.source.election.vote_stored(vote, &self.context.roster);
        self.source.flush(&mut self.context, now);
    }

    /// If this host is the root, has the candidate `wanted` take over, or else any.
    pub fn hand_over(&mut self, wanted: Option<HostId>, now: Time<Cpu>) {
        self.source.election.hand_over(wanted, now);
        self.source.flush(&mut self.context, now);
    }

    /// Asks the cluster to have another candidate in place of this host, for as long as this node runs.
    pub fn retire(&mut self) {
        self.source.election.is_retiring = true;
    }

    /// Takes what this host knows of UTC by itself, if it is a reference. Four readings a second keep the
    /// bound narrow, and a refusal must be repeated every two seconds.
    pub fn handle_utc(&mut self, own: Result<Reading<Cpu>, Refusal>, now: Time<Cpu>) {
        self.source.root.system_clocks.reading = own.ok();
        self.source.references.take_own(own, &self.context, now);
    }

    /// Says whether this host's system clock is being steered to cluster time.
    pub fn set_follows_cluster(&mut self, follows: bool) {
        self.source.root.system_clocks.follows_cluster = follows;
    }

    /// Has telemetry show this host as stale, because the driver refuses to serve the node's time.
    pub fn set_withheld(&mut self, is_withheld: bool) {
        self.collector.set_withheld(is_withheld);
    }

    /// Probes `peer` for the next two seconds at least, to measure the delays. That does not make it
    /// a source of time. Returns false if too many others are being probed on demand.
    pub fn probe_on_demand(&mut self, peer: HostId, now: Time<Cpu>) -> bool {
        self.on_demand.request(peer, now)
    }
}

/// Timers and outputs.
impl Node {
    /// When the driver must next call [`refresh`](Self::refresh) and poll.
    pub fn next_wake_up(&self) -> Time<Cpu> {
        let parts = self
            .context
            .links
            .wake_up()
            .min(self.queries.due())
            .min(self.rails.due());
        (parts.min(self.hosts.due())).min(self.next_refresh + self.refresh_slack())
    }

    /// How late a refresh may be without putting off the next.
    fn refresh_slack(&self) -> i64 {
        TIMER_SLACK.min(self.context.roster.settings().estimator.slice() / 5)
    }

    /// Runs every layer once, from the lowest up, if a slice has passed. Returns whether it did.
    /// `system` is what the system clock read at `now`.
    pub fn refresh(&mut self, now: Time<Cpu>, system: Time<System>) -> bool {
        self.load.wake(now);
        if now < self.next_refresh {
            return false;
        }
        let settings = self.context.roster.settings();
        let late = (now - self.next_refresh).min(self.refresh_slack());
        self.next_refresh = now + settings.estimator.slice() - late;
        let jumped = self.context.clocks.refresh(settings);
        if !jumped.is_empty() {
            self.renew_ports(*self.offer(), &jumped, now);
        }
        self.context.links.own.backoff = self.load.backoff();
        self.context.links.refresh(&mut self.rng, now);
        let is_starved = self.load.starvation().is_some();
        let roster = self.context.roster.clone();
        let bound_of = |host| self.collector.synced_bound(host, &roster, now);
        (self.source).refresh(
            (is_starved, bound_of),
            &mut self.context,
            &mut self.rng,
            (now, system),
        );
        let standing = self.source.standing();
        (self.calls).advance(standing.is_root, &mut self.context, &mut self.rng, now);
        self.collector
            .set_clocks(self.source.references.served().ok(), (now, system));
        self.rails.refresh(&mut self.context, &mut self.rng, now);
        (self.collector.rails).refresh(standing.parent, self.rails.samples.drain(..), now);
        (self.collector).refresh(&mut self.context, standing, self.on_demand.swept, now);
        let (context, reported) = (&self.context, |host| self.collector.reported(host));
        match (self.hosts).refresh(
            (standing.is_root, &self.source.election.vote().contacts),
            reported,
            context,
            &mut self.rng,
            (now, system),
        ) {
            Some(roster) => self.take_roster(roster, false, now),
            None => self.assign_roles(now),
        }
        true
    }

    /// Opens a link to every peer that this host wants to probe, and tells each link its role.
    fn assign_roles(&mut self, now: Time<Cpu>) {
        if !self.hosts.is_member(&self.context) {
            return;
        }
        let standing = self.source.standing();
        self.on_demand.advance(&self.context, standing, now);
        let (plan, links) = (&self.source.selector.plan, &mut self.context.links);
        let followed = plan.sources.iter().chain(&plan.neighbors).copied();
        for peer in followed.chain(self.on_demand.peers()) {
            links.open(peer, &mut self.rng, now);
        }
        links.set_roles(|peer| {
            self.source
                .selector
                .role(peer)
                .or(self.on_demand.role(peer))
        });
    }

    /// Fills `out` with the next packets that are due. Send them back to back.
    pub fn poll_transmit(&mut self, now: Time<Cpu>, out: &mut Batch) -> Option<Transmit> {
        out.clear();
        self.source.pass_on_utc(&mut self.context, now);
        let standing = self.source.standing();
        let payload = &mut Outgoing(standing, &mut self.collector, &self.context.clocks);
        let rng = &mut self.rng;
        let transmit = (self.context.links.transmit(payload, rng, now, out))
            .or_else(|| (self.rails).transmit(standing.parent, &self.context, now, out))
            .or_else(|| (self.queries).transmit(&self.collector, &self.context, rng, now, out))
            .or_else(|| (self.hosts).transmit(standing.parent, &mut self.context, rng, now, out));
        self.counters.sent += out.packets().len() as u64;
        if transmit.is_none() {
            self.load.sleep_until(self.next_wake_up());
        }
        transmit
    }

    /// The next event. Each part's come in their order.
    pub fn poll_event(&mut self) -> Option<Event> {
        let link = self.context.links.own.events.pop_front();
        let event = (link.map(|(peer, event)| Event::Link(peer, event)))
            .or_else(|| self.context.clocks.events.pop_front().map(Event::Clock))
            .or_else(|| self.source.election.events.pop_front().map(Event::Election))
            .or_else(|| {
                self.source
                    .selector
                    .events
                    .pop_front()
                    .map(Event::Selection)
            })?;
        self.counters.alarms += u64::from(event.is_alarm());
        Some(event)
    }

    /// Begins to fetch the cluster's telemetry, or gives it. Call it after every
    /// [`refresh`](Self::refresh) until it does. A silent root is given up after two seconds.
    pub fn poll_telemetry(&mut self, now: Time<Cpu>) -> Option<Table> {
        let standing = self.source.standing();
        (self.queries).poll(
            &self.collector,
            &mut self.context,
            standing,
            &mut self.rng,
            now,
        )
    }
}

/// What it knows.
impl Node {
    /// Cluster time as this host knows it. Check the [`state`](Self::state) before serving it.
    pub fn view(&self) -> Option<View> {
        self.source.selector.served().map(View::corrected)
    }

    /// The same on the counter behind an RDMA port.
    pub fn on_adapter(&self, port: u8) -> Option<Promise<Adapter>> {
        Some(
            (self
                .view()?
                .on(ClockId::Adapter(port), &self.context.clocks)?)
            .rename(),
        )
    }

    /// UTC as this host knows it. It holds until its [`expiry`](Promise::expiry).
    pub fn utc(&self) -> Result<Promise<Cpu, Utc>, NoUtc> {
        self.source.references.served()
    }

    /// The state at `now`.
    pub fn state(&self, now: Time<Cpu>) -> State {
        let (view, holdover) = (self.view(), &self.context.roster.settings().holdover);
        view.map_or(State::Starting, |view| view.cpu.state(now, holdover))
    }

    /// The host that this one follows, or will once it has time. The root has none.
    pub fn parent(&self) -> Option<HostId> {
        self.source.standing().parent
    }

    /// The root, as far as this host knows.
    pub fn root(&self) -> HostId {
        self.source.standing().root(&self.context.roster)
    }

    /// Whether this host is the root.
    pub fn is_root(&self) -> bool {
        self.source.root.is_active()
    }

    /// What must be on the disk.
    pub fn vote(&self) -> &Vote {
        self.source.election.vote()
    }

    /// The hosts as this one knows them. It is replaced when they or the candidates change.
    pub fn roster(&self) -> &Arc<Roster> {
        &self.context.roster
    }

    /// What this host can probe with.
    pub fn offer(&self) -> &Offer {
        &self.context.links.own.hello.offer
    }

    /// The link to `peer`.
    pub fn link(&self, peer: HostId) -> Option<&Link> {
        self.context.links.get(peer)
    }

    /// Every link, with its peer.
    pub fn links(&self) -> impl Iterator<Item = (HostId, &Link)> {
        self.context.links.iter()
    }

    /// The rest of what it knows.
    pub fn status(&self) -> NodeStatus<'_> {
        NodeStatus {
            context: &self.context,
            hosts: &self.hosts,
            rails: &self.rails,
            source: &self.source,
            load: &self.load,
            collector: &self.collector,
        }
    }

    /// Running totals.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }
}
