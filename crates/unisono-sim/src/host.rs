//! One simulated machine: its clocks, and the daemon that may be running on it.

use std::net::Ipv4Addr;
use std::sync::Arc;

use fastrand::Rng;
use fastrand_contrib::RngExt;
use unisono_core::link::Arrival;
use unisono_core::reference::Reading;
use unisono_core::roster::Roster;
use unisono_core::route::{Offer, PortId, RDMA_ADDRESS_LEN, RdmaOffer, Stamps};
use unisono_core::time::{
    Adapter, Cpu, FineTime, Interval, MILLISECOND, SECOND, SLEW, Time, Utc, nanos,
};
use unisono_core::wire::{Header, PROBE_LEN};
use unisono_core::{Flow, LocalStamp, Node, Promise, Relay, Startup, View, Vote};
use unisono_rdma::verbs::{ClockSpec, TickUnwrapper};

use crate::Scenario;
use crate::draw::exponential;
use crate::oscillator::Oscillator;
use crate::scenario::Stamping;

/// UTC when the simulation begins: some day in 2026.
pub(crate) const EPOCH: i64 = 1_780_000_000 * SECOND;
/// Adapter reads are made up for at most this far back, as after a stall.
const CATCH_UP: i64 = 20 * MILLISECOND;
/// The longest time between two reads of the system clock for which a daemon trusts it.
const LONGEST_GAP: i64 = 50 * MILLISECOND;
/// The longest that a vote takes to reach the disk.
const DISK_LATENCY: i64 = 20 * MILLISECOND;
/// The time between a reference's readings.
const READING_INTERVAL: i64 = 250 * MILLISECOND;

/// A stamp as the hardware gives it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum RawStamp {
    Cpu(Time<Cpu>),
    Ticks(u64),
}

/// A packet in flight. Nearly all are probes, which are kept off the heap for speed.
#[derive(Clone, Debug)]
pub(crate) enum Packet {
    Probe([u8; PROBE_LEN]),
    Other(Box<[u8]>),
}

impl From<&[u8]> for Packet {
    fn from(bytes: &[u8]) -> Self {
        (bytes.try_into()).map_or_else(|_| Self::Other(bytes.into()), Self::Probe)
    }
}

/// Something that waits for a daemon.
#[derive(Clone, Debug)]
pub(crate) enum Input {
    /// With the CPU's time just before it was posted.
    Sent(Header, Time<Cpu>),
    /// With the number of its sender.
    Received(Packet, PortId, u32),
}

#[derive(Debug)]
struct AdapterCounter {
    oscillator: Oscillator,
    spec: ClockSpec,
    /// The count when the oscillator reads zero.
    origin: u64,
    pcie_lean: f64,
}

impl AdapterCounter {
    /// The whole ticks at true time `time`, and the nanoseconds since the last of them.
    fn ticks(&mut self, time: f64) -> (u64, f64) {
        let reading = self.oscillator.read::<Adapter>(time);
        let (khz, whole) = (self.spec.khz as i64, reading.whole.nanos());
        let (millis, rest) = (whole.div_euclid(MILLISECOND), whole.rem_euclid(MILLISECOND));
        let rest = (rest as f64 + reading.fraction) * khz as f64 / 1e6;
        let ticks = self.origin.wrapping_add_signed(millis * khz + rest as i64);
        (ticks & self.spec.mask, rest.fract() * 1e6 / khz as f64)
    }
}

#[derive(Debug)]
pub(crate) struct Host {
    cpu: Oscillator,
    adapter: Option<AdapterCounter>,
    system_offset: i64,
    rng: Rng,
    /// Its configuration.
    pub listed: Arc<Roster>,
    pub node: Option<Node>,
    /// The daemon's way from ticks to nanoseconds. Its page still uses it once it is dead.
    line: Option<TickUnwrapper>,
    /// What the page holds.
    pub published: Option<View>,
    pub published_adapter: Option<Promise<Adapter>>,
    pub published_utc: Option<Promise<Cpu, Utc>>,
    /// Whether it gives false readings of UTC, if it is a reference.
    pub lies: Option<bool>,
    next_reading: i64,
    /// What the run directory holds beside it.
    restart_state: Option<Relay<Cpu>>,
    /// What the disk holds.
    vote: Vote,
    /// The term of the first vote that it has held since it was last empty.
    pub first_term: Option<u64>,
    /// A vote on its way there, and when it arrives.
    storing: Option<(Vote, i64)>,
    inbox: Vec<(f64, RawStamp, Input)>,
    next_adapter_read: i64,
    /// When the daemon last ran.
    woke: Time<Cpu>,
}

impl Host {
    pub fn new(scenario: &Scenario, listed: Arc<Roster>, mut rng: Rng) -> Self {
        let (stamps, cpu) = (
            &scenario.stamps,
            Oscillator::new(&scenario.oscillators, rng.fork()),
        );
        let adapter = (stamps.kind == Stamps::Hardware).then(|| {
            let mut counter = AdapterCounter {
                oscillator: Oscillator::new(&scenario.oscillators, rng.fork()),
                spec: ClockSpec {
                    khz: stamps.counter_khz,
                    mask: u64::MAX >> (64 - stamps.counter_bits),
                },
                origin: 0,
                pcie_lean: (rng.f64() - 0.5) * stamps.pcie_asymmetry_ns,
            };
            let until_wrap =
                rng.f64() * scenario.duration.as_secs_f64() * 1e3 * stamps.counter_khz as f64;
            counter.origin = (counter.ticks(0.0).0.wrapping_add(until_wrap as u64)).wrapping_neg();
            counter
        });
        let spread = scenario.oscillators.system_spread_ns as i64;
        let system_offset = EPOCH + rng.i64(-spread..spread.max(1));
        Self {
            cpu,
            adapter,
            system_offset,
            rng,
            listed,
            node: None,
            line: None,
            published: None,
            published_adapter: None,
            published_utc: None,
            lies: None,
            next_reading: 0,
            restart_state: None,
            vote: Vote::default(),
            first_term: None,
            storing: None,
            inbox: Vec::new(),
            next_adapter_read: 0,
            woke: Time::MAX,
        }
    }

    pub fn start(&mut self, name: &str, stamps: Stamps, now: i64) {
        self.line = self
            .adapter
            .as_mut()
            .map(|counter| TickUnwrapper::new(counter.spec, counter.ticks(now as f64).0));
        let tick_ns = self.line.as_ref().map(|line| line.tick_nanos() as u32);
        let rdma = tick_ns.map(|_| RdmaOffer {
            address: Some([0; RDMA_ADDRESS_LEN]),
            tick_ns,
            flows: Flow::COUNT,
            rank: 0,
        });
        let offer = Offer::single(Some(stamps.min(Stamps::Kernel)), rdma);
        let cpu_now = self.cpu_at(now as f64).whole;
        let startup = Startup {
            offer,
            seed: self.rng.u64(..),
            vote: self.vote.clone(),
            ..Startup::default()
        };
        let node = self
            .node
            .insert(Node::new(self.listed.clone(), name, startup, cpu_now));
        if let Some(last) = &self.restart_state {
            node.resume(last, cpu_now);
        }
        (self.storing, self.published_adapter) = (None, None);
        self.inbox.clear();
    }

    /// The daemon is gone, and so are its page and run directory.
    pub fn reboot(&mut self) {
        (self.node, self.published, self.restart_state) = (None, None, None);
    }

    /// The daemon is gone, and so are its vote and its restart state.
    pub fn wipe(&mut self) {
        (self.node, self.vote, self.restart_state) = (None, Vote::default(), None);
        self.first_term = None;
    }

    pub fn store_vote(&mut self, now: i64) {
        let vote = self.node.as_ref().map(|node| node.vote().clone());
        self.storing = vote.zip(Some(now + self.rng.i64(0..DISK_LATENCY)));
    }

    pub fn cpu_at(&mut self, time: f64) -> FineTime<Cpu> {
        self.cpu.read(time)
    }

    /// The adapter's clock on the daemon's own scale, with no granularity.
    pub fn adapter_at(&mut self, time: f64) -> Option<FineTime<Adapter>> {
        let (counter, line) = self.adapter.as_mut().zip(self.line.as_mut())?;
        let (ticks, since) = counter.ticks(time);
        Some(FineTime::from(Time::new(line.nanos(ticks))).plus(since))
    }

    pub fn step_cpu(&mut self, nanos: i64) {
        self.cpu.step(nanos);
    }

    pub fn step_adapter(&mut self, nanos: i64) {
        self.adapter
            .iter_mut()
            .for_each(|counter| counter.oscillator.step(nanos));
    }

    pub fn step_system(&mut self, nanos: i64) {
        self.system_offset += nanos;
    }

    pub fn system_at(&self, now: i64) -> i64 {
        self.system_offset + now
    }

    pub fn forget_before(&mut self, now: i64) {
        let time = (now - 4 * CATCH_UP) as f64;
        self.cpu.forget_before(time);
        self.adapter
            .iter_mut()
            .for_each(|counter| counter.oscillator.forget_before(time));
    }

    /// Stamps something at true time `time`, and leaves it for the daemon from `ready` on.
    pub fn post(&mut self, input: Input, via: PortId, time: f64, ready: f64, model: &Stamping) {
        if self.node.is_none() {
            return;
        }
        let time = time + self.rng.f64_normal_approx(0.0, model.noise_ns);
        let stamp = match self.adapter.as_mut().filter(|_| via != PortId::Udp) {
            Some(counter) => RawStamp::Ticks(counter.ticks(time).0),
            None => RawStamp::Cpu(self.cpu.read(time).whole),
        };
        self.inbox.push((ready, stamp, input));
    }

    /// Does what the daemon does on waking, up to sending. Returns the CPU's time.
    pub fn wake(&mut self, now: i64, scenario: &Scenario) -> Time<Cpu> {
        let cpu_now = self.cpu_at(now as f64).whole;
        self.read_adapter(now, scenario);
        // The kernel stamps on the system clock, which may have been slewed while the daemon did not run.
        let woke = std::mem::replace(&mut self.woke, cpu_now);
        let is_unwatched = scenario.stamps.kind == Stamps::Kernel && cpu_now - woke > LONGEST_GAP;
        let slack = |time: Time<Cpu>| match is_unwatched {
            true => ((time - woke).min(cpu_now - time).max(0) / (SLEW - 1) + 1) as u32,
            false => 1,
        };
        let Some(node) = &mut self.node else {
            return cpu_now;
        };
        for (_, raw, input) in self
            .inbox
            .extract_if(.., |(ready, ..)| *ready <= now as f64)
        {
            let stamp = match raw {
                RawStamp::Cpu(time) => Some(LocalStamp::Cpu {
                    time,
                    slack: slack(time),
                }),
                RawStamp::Ticks(ticks) => self.line.as_mut().map(|line| LocalStamp::Adapter {
                    port: 0,
                    time: Time::new(line.nanos(ticks)),
                    slack: 0,
                }),
            };
            match (input, stamp) {
                (Input::Received(packet, port, from), _) => {
                    let bytes = match &packet {
                        Packet::Probe(bytes) => &bytes[..],
                        Packet::Other(bytes) => bytes,
                    };
                    let arrival = Arrival {
                        source: Some((Ipv4Addr::from(from), 1).into()),
                        ..Arrival::datagram(port, stamp)
                    };
                    node.handle_packet(bytes, arrival, cpu_now);
                }
                (Input::Sent(header, posted), Some(LocalStamp::Adapter { port, time, .. })) => {
                    node.handle_completion(&header, port, (posted, time))
                }
                (Input::Sent(header, _), Some(stamp)) => node.handle_sent(&header, stamp),
                (Input::Sent(..), None) => {}
            }
        }
        if let Some((vote, _)) = self.storing.take_if(|(_, due)| *due <= now) {
            self.first_term = self
                .first_term
                .or(Some(vote.term).filter(|_| vote.voted_for != 0));
            self.vote = vote.clone();
            node.vote_stored(vote, cpu_now);
        }
        if let Some((lies, error)) = self
            .lies
            .zip(scenario.utc.error_ns)
            .filter(|_| now >= self.next_reading)
        {
            self.next_reading = now + READING_INTERVAL;
            let lie = f64::from(lies) * scenario.utc.lie_ns * (2.0 * self.rng.f64() - 1.0);
            // The truth is at one end as often as inside.
            let before = (self.rng.f64() * 4.0 - 1.0).clamp(0.0, 2.0) * error;
            let earliest = Time::new(EPOCH + now + (lie - before) as i64);
            let latest = earliest + (2.0 * error) as i64;
            let (at, utc) = (cpu_now, Interval { earliest, latest }.widened(2));
            node.handle_utc(
                Ok(Reading {
                    at,
                    utc,
                    may_leap: false,
                }),
                cpu_now,
            );
        }
        // The system clock is kept to true time by some other program.
        let system = Time::new(self.system_offset + now + self.rng.i64(-10..=10));
        if node.refresh(cpu_now, system) {
            self.published = node.view().or(self.published);
            self.published_adapter = node.on_adapter(0);
            self.published_utc = node.utc().ok();
            self.restart_state = node.restart_state().or(self.restart_state);
        }
        cpu_now
    }

    /// Makes the reads that the daemon would have woken for since it last ran.
    fn read_adapter(&mut self, now: i64, scenario: &Scenario) {
        let (Some(counter), Some(line), Some(node)) =
            (&mut self.adapter, &mut self.line, &mut self.node)
        else {
            return;
        };
        let model = &scenario.stamps;
        self.next_adapter_read = self.next_adapter_read.max(now - CATCH_UP);
        while self.next_adapter_read < now {
            let mut way =
                |lean| model.pcie_ns + lean + exponential(&mut self.rng, model.pcie_jitter_ns);
            let (there, back) = (way(counter.pcie_lean), way(-counter.pcie_lean));
            let ended = self.next_adapter_read as f64;
            let during = Interval {
                earliest: self.cpu.read(ended - back - there).whole,
                latest: self.cpu.read(ended).whole + 1,
            };
            node.handle_adapter_read(
                0,
                during,
                Time::new(line.nanos(counter.ticks(ended - back).0)),
            );
            self.next_adapter_read += nanos(scenario.settings.adapter.read_interval);
        }
    }
}
