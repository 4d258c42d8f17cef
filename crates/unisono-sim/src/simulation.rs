//! Virtual time: wakes each daemon when it asks, and carries its packets.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use fastrand::Rng;
use unisono_core::roster::{Roster, RosterError};
use unisono_core::route::PortId;
use unisono_core::telemetry::{HostRow, Telemetry};
use unisono_core::time::{Cpu, FineTime, Local, MILLISECOND, Time, nanos};
use unisono_core::wire::{Batch, Header, Kind};
use unisono_core::{ElectionEvent, Event, Flow, Node};

use crate::draw::exponential;
use crate::fabric::Fabric;
use crate::fault::{Active, FaultKind};
use crate::host::{Host, Input};
use crate::judge::Judge;
use crate::{Outcome, Scenario};

/// A daemon wakes at least this often.
const LONGEST_SLEEP: i64 = 10 * MILLISECOND;
/// It wakes up to this much later than it asked to.
const WAKE_LATENCY: i64 = 60_000;
/// Daemons start within this of each other.
const STAGGER: i64 = 125 * MILLISECOND;
/// The mean time between checks of the promise.
const CHECK_INTERVAL: i64 = 10 * MILLISECOND;
/// About the most errors that are kept for the figures.
const MOST_SAMPLES: i64 = 10_000_000;
/// The time between the packets of a burst.
const BURST_SPACING: f64 = 1000.0;
const DUPLICATE_DELAY: f64 = 50e6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Faults,
    Wake(usize),
    Check,
}

/// What became of one probe.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Passage {
    /// The sender.
    pub from: usize,
    /// The recipient.
    pub to: usize,
    /// The spine that it crossed, if it left its rack.
    pub spine: Option<usize>,
    /// The true time at which it left.
    pub left_ns: i64,
    /// The true time from stamp to stamp, unless it was lost.
    pub delay_ns: Option<f64>,
}

/// A run in progress.
#[derive(Debug)]
pub struct Simulation {
    scenario: Scenario,
    roster: Arc<Roster>,
    fabric: Fabric,
    hosts: Vec<Host>,
    faults: Active,
    queue: BinaryHeap<Reverse<(i64, Step)>>,
    now: i64,
    rng: Rng,
    batch: Batch,
    judge: Judge,
    checks: i64,
    packets: Vec<u64>,
    alarms: u64,
    prepare: fn(&mut Node),
    passages: Option<Vec<Passage>>,
}

impl Simulation {
    /// Checks the scenario, and sets up its cluster.
    pub fn new(scenario: Scenario) -> Result<Self, RosterError> {
        scenario.validate()?;
        let roster = Arc::new(scenario.roster(scenario.nodes, scenario.settings.clone())?);
        let listed = scenario.configuration(scenario.settings.clone())?;

        let mut rng = Rng::with_seed(scenario.seed);
        let changes = scenario
            .faults
            .iter()
            .flat_map(|fault| [fault.begins(), fault.ends()]);
        let mut queue = Vec::from_iter(changes.map(|time| (time, Step::Faults)));
        queue.sort_unstable();
        queue.dedup();
        queue.push((0, Step::Check));
        queue.extend((0..scenario.nodes).map(|host| (rng.i64(0..STAGGER), Step::Wake(host))));
        let fabric = Fabric::new(scenario.fabric.clone(), rng.u64(..));
        let new_host = |_| Host::new(&scenario, listed.clone(), rng.fork());
        let mut hosts = Vec::from_iter((0..scenario.nodes).map(new_host));
        let count = listed.references().count();
        for (place, host) in hosts[..count].iter_mut().enumerate() {
            let rank = (place + (scenario.seed % 15) as usize) % count + 1;
            host.lies = Some(rank as f64 <= scenario.utc.lying_share * count as f64);
        }
        Ok(Self {
            roster,
            fabric,
            hosts,
            faults: Active::default(),
            queue: queue.into_iter().map(Reverse).collect(),
            now: 0,
            rng,
            batch: Batch::default(),
            judge: Judge::default(),
            checks: 0,
            packets: vec![0; scenario.nodes],
            alarms: 0,
            prepare: |_| {},
            passages: None,
            scenario,
        })
    }

    /// Runs to the end.
    pub fn run(&mut self) -> Outcome {
        self.advance(i64::MAX, |_, _| {});
        self.outcome()
    }

    /// Calls `prepare` on every daemon that starts from now on.
    pub fn on_start(&mut self, prepare: fn(&mut Node)) {
        self.prepare = prepare;
    }

    /// Runs up to true time `until`, passing on each host's events. Returns whether time is left.
    pub fn advance(&mut self, until: i64, mut observe: impl FnMut(usize, Event)) -> bool {
        let end = nanos(self.scenario.duration);
        while let Some(&Reverse((time, step))) = self
            .queue
            .peek()
            .filter(|Reverse((time, _))| *time <= until.min(end))
        {
            self.queue.pop();
            self.now = time;
            let next = match step {
                Step::Wake(host) => self.wake(host, &mut observe),
                Step::Check => self.check(),
                Step::Faults => {
                    self.update_faults();
                    continue;
                }
            };
            self.queue.push(Reverse((time + next, step)));
        }
        self.now = until.min(end);
        until < end
    }

    /// The figures so far.
    pub fn outcome(&mut self) -> Outcome {
        let (busiest_host, &packets) = self
            .packets
            .iter()
            .enumerate()
            .max_by_key(|&(_, packets)| packets)
            .unwrap_or((0, &0));
        let busiest_packet_rate = packets as f64 * 1e9 / self.now.max(1) as f64;
        Outcome {
            alarms: self.alarms,
            busiest_host,
            busiest_packet_rate,
            ..self.judge.outcome()
        }
    }

    /// The cluster's hosts and layout.
    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// The packets that a host has sent and received so far.
    pub fn packets(&self, host: usize) -> u64 {
        self.packets[host]
    }

    /// A host's daemon, if it is running.
    pub fn node(&mut self, host: usize) -> &mut Option<Node> {
        &mut self.hosts[host].node
    }

    /// What a host's stamp clock truly reads now.
    pub fn stamp_clock(&mut self, host: usize) -> FineTime<Local> {
        let (host, now) = (&mut self.hosts[host], self.now as f64);
        let (cpu, adapter) = (host.cpu_at(now), host.adapter_at(now));
        let (whole, fraction) = adapter.map_or((cpu.whole.nanos(), cpu.fraction), |time| {
            (time.whole.nanos(), time.fraction)
        });
        FineTime {
            whole: Time::new(whole),
            fraction,
        }
    }

    /// What `unisono delays` would show on the root now, if one is running.
    pub fn telemetry(&mut self) -> Option<Telemetry> {
        // A root that is cut off may not know yet that it has a successor.
        let roots = self.hosts.iter().enumerate().filter_map(|(place, host)| {
            let node = host.node.as_ref().filter(|node| node.is_root())?;
            Some((node.view()?.origin.term, place))
        });
        let (_, root) = roots.max()?;
        let now = self.counter(root);
        Some(
            self.hosts[root]
                .node
                .as_ref()?
                .status()
                .own_table(now)
                .telemetry(),
        )
    }

    /// Every host's state, bound and root at this instant, from its own daemon. A host without one
    /// is silent. Call it between calls of [`advance`](Self::advance) to follow them over time.
    pub fn host_rows(&mut self) -> Vec<HostRow> {
        let count = self.hosts.len();
        let row = |place| {
            let now = self.counter(place);
            match &self.hosts[place].node {
                Some(node) => node.status().diagnosis(now).host_row(),
                None => HostRow::silent(&self.roster.members()[place].name),
            }
        };
        (0..count).map(row).collect()
    }

    /// What a host's CPU counter reads now, to pass to its [`node`](Self::node).
    pub fn counter(&mut self, host: usize) -> Time<Cpu> {
        self.hosts[host].cpu_at(self.now as f64).whole
    }

    /// The probes sent since the last call. None are kept before the first.
    pub fn take_passages(&mut self) -> Vec<Passage> {
        self.passages.replace(Vec::new()).unwrap_or_default()
    }

    fn check(&mut self) -> i64 {
        self.judge.check(&mut self.hosts, &self.roster, self.now);
        let stride = nanos(self.scenario.duration) / CHECK_INTERVAL * self.hosts.len() as i64
            / MOST_SAMPLES
            + 1;
        self.checks += 1;
        if self.now >= nanos(self.scenario.warm_up) && self.checks % stride == 0 {
            self.judge.measure();
        }
        if self.now >= nanos(self.scenario.warm_up) {
            let is_healthy = |host| {
                !self
                    .scenario
                    .faults
                    .iter()
                    .any(|it| it.sickens(host, self.now))
            };
            let nodes = self.hosts.iter().filter_map(|host| host.node.as_ref());
            let newest = nodes.max_by_key(|node| node.vote().membership.map(|it| it.index));
            let roster = newest.map_or(&self.roster, Node::roster);
            let candidates = roster
                .candidates()
                .filter_map(|id| self.roster.position(id));
            (self.judge).count_needless_failures(is_healthy, candidates);
        }
        self.rng.i64(1..2 * CHECK_INTERVAL)
    }

    fn update_faults(&mut self) {
        let in_force = self
            .scenario
            .faults
            .iter()
            .filter(|fault| (fault.begins()..fault.ends()).contains(&self.now));
        self.faults = Active(in_force.cloned().collect());
        for fault in self
            .scenario
            .faults
            .iter()
            .filter(|fault| fault.begins() == self.now)
        {
            for &place in &fault.hosts {
                let host = &mut self.hosts[place];
                match fault.kind {
                    FaultKind::Crash => host.node = None,
                    FaultKind::Reconfigure => {
                        let settings = fault.reconfigured(&self.scenario.settings);
                        let listed = self.scenario.configuration(settings);
                        (host.node, host.listed) = (None, listed.expect("it was checked"));
                    }
                    FaultKind::Reboot => host.reboot(),
                    FaultKind::Wipe => host.wipe(),
                    FaultKind::CpuStep => host.step_cpu(fault.amount as i64),
                    FaultKind::AdapterStep => host.step_adapter(fault.amount as i64),
                    FaultKind::SystemStep => host.step_system(fault.amount as i64),
                    _ => {}
                }
            }
        }
    }

    /// Returns how long the daemon then sleeps.
    fn wake(&mut self, place: usize, observe: &mut impl FnMut(usize, Event)) -> i64 {
        use FaultKind::{Crash, Reboot, Reconfigure, Stall, Wipe};
        if [Crash, Reboot, Reconfigure, Wipe, Stall]
            .into_iter()
            .any(|kind| self.faults.any(kind, place))
        {
            return LONGEST_SLEEP;
        }
        if let Some(wait) = self.faults.throttled_for(place, self.now) {
            return wait;
        }
        let host = &mut self.hosts[place];
        if host.node.is_none() {
            host.start(
                &self.roster.members()[place].name,
                self.scenario.stamps.kind,
                self.now,
            );
            host.node.iter_mut().for_each(self.prepare);
        }
        let cpu_now = host.wake(self.now, &self.scenario);
        while let Some(node) = &mut self.hosts[place].node {
            if let Some(event) = node.poll_event() {
                if event == Event::Election(ElectionEvent::StoreVote) {
                    self.hosts[place].store_vote(self.now);
                }
                self.alarms += u64::from(event.is_alarm());
                observe(place, event);
                continue;
            }
            let Some(transmit) = node.poll_transmit(cpu_now, &mut self.batch) else {
                return (node.next_wake_up() - cpu_now).clamp(0, LONGEST_SLEEP)
                    + self.rng.i64(1..WAKE_LATENCY);
            };
            let known = node.roster();
            let has_address = transmit
                .address
                .or(known.joined_address(transmit.to))
                .is_some();
            let is_reached = has_address || known.is_listed(transmit.to);
            if let Some(to) = self.roster.position(transmit.to).filter(|_| is_reached) {
                self.carry(place, to, transmit.port, transmit.flow);
            }
        }
        LONGEST_SLEEP
    }

    fn carry(&mut self, from: usize, to: usize, via: PortId, flow: Flow) {
        let (stamps, network, rng) = (&self.scenario.stamps, &self.fabric.model, &mut self.rng);
        let spine = self.fabric.spine(from, to, flow, &self.faults);
        let (passing, extra) = self.faults.passage(from, to, flow, spine);
        let shared = self.fabric.burst_delay(from, to, spine, rng) + extra;
        let stamped = if self.faults.any(FaultKind::NoStamps, from) {
            0.0
        } else {
            1.0 - stamps.loss
        };
        self.packets[from] += self.batch.packets().len() as u64;
        for (index, packet) in self.batch.packets().enumerate() {
            let left = self.now as f64 + BURST_SPACING * (index + 1) as f64;
            if let Some(header) = Header::of_own(packet).filter(|_| rng.f64() < stamped) {
                let (posted, stamped) = stamps.of_send(left, via, rng);
                let ready = stamped + rng.f64() * nanos(stamps.late) as f64;
                let sent = Input::Sent(header, self.hosts[from].cpu_at(posted).whole);
                self.hosts[from].post(sent, via, stamped, ready, stamps);
            }
            let mut note = |delay_ns| {
                if let Some(passages) = &mut self.passages
                    && Header::of_own(packet).is_some_and(|header| header.kind == Kind::PROBE)
                {
                    passages.push(Passage {
                        from,
                        to,
                        spine,
                        left_ns: left as i64,
                        delay_ns,
                    });
                }
            };
            if rng.f64() >= passing * (1.0 - network.loss) {
                note(None);
                continue;
            }
            let mut stack = || stamps.stack_ns + exponential(rng, stamps.stack_jitter_ns);
            let came = left + stack() + stack() + shared + exponential(rng, network.jitter_ns);
            note(Some(came - left));
            let again =
                (rng.f64() < network.duplication).then(|| came + rng.f64() * DUPLICATE_DELAY);
            for time in [Some(came), again].into_iter().flatten() {
                self.packets[to] += 1;
                self.hosts[to].post(
                    Input::Received(packet.into(), via, from as u32),
                    via,
                    time,
                    time,
                    stamps,
                );
            }
        }
    }
}
