//! Virtual time: wakes each daemon when it asks, and carries its packets.

mod inspection;

pub use inspection::Passage;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use fastrand::Rng;
use unisono_core::roster::{Member, Roster, RosterError};
use unisono_core::route::Transport;
use unisono_core::time::{FineTime, Local, MILLISECOND, Time, nanos};
use unisono_core::wire::{Header, Key, Packet};
use unisono_core::{Event, Node};

use crate::fabric::Fabric;
use crate::fault::{Active, FaultKind};
use crate::host::{Host, Mail};
use crate::judge::Judge;
use crate::oscillator::exponential;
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

/// A run in progress.
#[derive(Debug)]
pub struct Simulation {
    scenario: Scenario,
    roster: Arc<Roster>,
    fabric: Fabric,
    hosts: Vec<Host>,
    faults: Active,
    agenda: BinaryHeap<Reverse<(i64, Step)>>,
    now: i64,
    rng: Rng,
    burst: Vec<Packet>,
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
        let rack = |host: usize| {
            scenario
                .fabric
                .label_racks
                .then(|| (host / scenario.fabric.rack_size).to_string())
        };
        let members = (0..scenario.nodes)
            .map(|host| Member::new(format!("host{host}"), rack(host)))
            .collect();
        let roster = Roster::new(
            members,
            scenario.settings.clone(),
            Key::new("simulation", &[0; 32]),
        )?;

        let mut rng = Rng::with_seed(scenario.seed);
        let changes = scenario
            .faults
            .iter()
            .flat_map(|fault| [fault.begins(), fault.ends()]);
        let mut agenda = Vec::from_iter(changes.map(|time| (time, Step::Faults)));
        agenda.sort_unstable();
        agenda.dedup();
        agenda.push((0, Step::Check));
        agenda.extend((0..scenario.nodes).map(|host| (rng.i64(0..STAGGER), Step::Wake(host))));
        Ok(Self {
            roster: Arc::new(roster),
            fabric: Fabric::new(scenario.fabric.clone(), rng.u64(..)),
            hosts: (0..scenario.nodes)
                .map(|_| Host::new(&scenario, rng.fork()))
                .collect(),
            faults: Active::default(),
            agenda: agenda.into_iter().map(Reverse).collect(),
            now: 0,
            rng,
            burst: Vec::new(),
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
            .agenda
            .peek()
            .filter(|Reverse((time, _))| *time <= until.min(end))
        {
            self.agenda.pop();
            self.now = time;
            let next = match step {
                Step::Wake(host) => self.wake(host, &mut observe),
                Step::Check => self.check(),
                Step::Faults => {
                    self.update_faults();
                    continue;
                }
            };
            self.agenda.push(Reverse((time + next, step)));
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

    fn check(&mut self) -> i64 {
        self.judge.check(&mut self.hosts, &self.roster, self.now);
        let stride = nanos(self.scenario.duration) / CHECK_INTERVAL * self.hosts.len() as i64
            / MOST_SAMPLES
            + 1;
        self.checks += 1;
        if self.now >= nanos(self.scenario.warm_up) && self.checks % stride == 0 {
            self.judge.measure();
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
        use FaultKind::{Crash, Reboot, Stall, Wipe};
        if [Crash, Reboot, Wipe, Stall]
            .into_iter()
            .any(|kind| self.faults.any(kind, place))
        {
            return LONGEST_SLEEP;
        }
        let host = &mut self.hosts[place];
        if host.node.is_none() {
            host.start(
                self.roster.clone(),
                place,
                self.scenario.stamps.kind,
                self.now,
            );
            host.node.iter_mut().for_each(self.prepare);
        }
        let cpu_now = host.wake(self.now, &self.scenario);
        while let Some(node) = &mut self.hosts[place].node {
            if let Some(event) = node.poll_event() {
                if let Event::StoreBallot(ballot) = event {
                    self.hosts[place].store(ballot, self.now);
                }
                self.alarms += u64::from(event.is_alarm());
                observe(place, event);
                continue;
            }
            let Some(transmit) = node.poll_transmit(cpu_now, &mut self.burst) else {
                return (node.next_wake_up() - cpu_now).clamp(0, LONGEST_SLEEP)
                    + self.rng.i64(1..WAKE_LATENCY);
            };
            if let Some(to) = self.roster.place(transmit.to) {
                self.carry(place, to, transmit.via);
            }
        }
        LONGEST_SLEEP
    }

    fn carry(&mut self, from: usize, to: usize, via: Transport) {
        let (stamps, network, rng) = (&self.scenario.stamps, &self.fabric.model, &mut self.rng);
        let (passing, extra) = self.faults.passage(from, to);
        let shared = self.fabric.burst_delay(from, to, rng) + extra;
        let stamped = if self.faults.any(FaultKind::NoStamps, from) {
            0.0
        } else {
            1.0 - stamps.loss
        };
        self.packets[from] += self.burst.len() as u64;
        for (index, packet) in self.burst.iter().enumerate() {
            let left = self.now as f64 + BURST_SPACING * (index + 1) as f64;
            if let Some(header) = Header::of_own(packet).filter(|_| rng.f64() < stamped) {
                let ready = left + rng.f64() * nanos(stamps.late) as f64;
                self.hosts[from].post(Mail::Sent(header), via, left, ready, stamps);
            }
            let mut note = |delay_ns| {
                if let Some(passages) = &mut self.passages
                    && Header::of_own(packet).is_some_and(|header| header.sequence != 0)
                {
                    passages.push(Passage {
                        from,
                        to,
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
                self.hosts[to].post(Mail::Received(*packet, via), via, time, time, stamps);
            }
        }
    }
}
