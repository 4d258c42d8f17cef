//! The hosts, and the network between them.

use std::sync::Arc;
use std::time::Duration;

use unisono_core::layout::Member;
use unisono_core::link::{Arrival, Transmit};
use unisono_core::roster::Roster;
use unisono_core::route::{Offer, PortId, RDMA_ADDRESS_LEN, RdmaOffer, Stamps};
use unisono_core::settings::Shape;
use unisono_core::settings::{Mode, Settings};
use unisono_core::time::{MILLISECOND, SECOND};
use unisono_core::{HostId, State};

use crate::host::{Host, LATENCY};
use crate::script::{Setup, Step, Treatment};

/// Every host wakes once a round.
const ROUND: i64 = 13 * MILLISECOND;
const MAX_ROUNDS: u8 = 48;
const MAX_HELD: usize = 64;
/// A counter that began at boot stays below this: 146 years.
const MAX_CPU_OFFSET: i64 = 1 << 62;

pub struct Cluster {
    setup: Setup,
    hosts: Vec<Host>,
    held: Vec<(Transmit, Vec<u8>)>,
    now: i64,
}

impl Cluster {
    pub fn synchronized(setup: Setup) -> Self {
        let roster = roster(setup, members(setup));
        let offer = offer(true, setup.rdma.then_some(Some(4)));
        let hosts = (0..roster.members().len())
            .map(|place| Host::new(roster.clone(), place, offer))
            .collect();
        let mut cluster = Self {
            setup,
            hosts,
            held: Vec::new(),
            now: 0,
        };
        let is_synced = |host: &Host, now| host.node.state(host.cpu(now)) == State::Synced;
        while !cluster
            .hosts
            .iter()
            .all(|host| is_synced(host, cluster.now))
        {
            assert!(cluster.now < 10 * SECOND, "a sound cluster synchronizes");
            cluster.run(1);
        }
        cluster
    }

    pub fn run(&mut self, rounds: u8) {
        for _ in 0..rounds {
            self.now += ROUND;
            for place in 0..self.hosts.len() {
                let sent = self.hosts[place].wake(self.now);
                self.now += LATENCY;
                for (transmit, packet) in sent {
                    self.carry(place, transmit, packet);
                }
                self.now += LATENCY;
            }
        }
    }

    fn carry(&mut self, from: usize, transmit: Transmit, mut packet: Vec<u8>) {
        for tampering in &self.hosts[from].tamperings {
            tampering.apply(&mut packet);
        }
        let treatment = self.hosts[from].treatment;
        match treatment {
            Treatment::Lose => {}
            Treatment::LoseToward(host) if self.host(host).id == transmit.to => {}
            Treatment::Hold if self.held.len() < MAX_HELD => self.held.push((transmit, packet)),
            Treatment::Duplicate => (0..2).for_each(|_| self.deliver(&transmit, &packet, true)),
            Treatment::Unstamped => self.deliver(&transmit, &packet, false),
            _ => self.deliver(&transmit, &packet, true),
        }
    }

    fn deliver(&mut self, transmit: &Transmit, packet: &[u8], stamped: bool) {
        let Some(host) = self.hosts.iter_mut().find(|host| host.id == transmit.to) else {
            return;
        };
        let stamp = stamped.then(|| host.stamp(transmit.port, self.now));
        let Transmit { port, reliable, .. } = *transmit;
        let arrival = Arrival {
            source: None,
            port,
            reliable,
            stamp,
        };
        host.node.handle_packet(packet, arrival, host.cpu(self.now));
    }

    fn host(&mut self, number: u8) -> &mut Host {
        let place = usize::from(number) % self.hosts.len();
        &mut self.hosts[place]
    }

    pub fn take(&mut self, step: Step) {
        // Seeds come from the time, so no two restarts may share one.
        self.now += 1;
        let now = self.now;
        match step {
            Step::Run(rounds) => self.run(1 + rounds % MAX_ROUNDS),
            Step::Stall(millis) => self.now += i64::from(millis) * MILLISECOND,
            Step::Treat(host, treatment) => self.host(host).treatment = treatment,
            Step::Tamper(host, tampering) => self.host(host).tamperings.push(tampering),
            Step::Heal => {
                for host in &mut self.hosts {
                    host.treatment = Treatment::Deliver;
                    host.tamperings.clear();
                }
            }
            Step::Release(index) => {
                if let Some(index) = usize::from(index).checked_rem(self.held.len()) {
                    let (transmit, packet) = self.held[index].clone();
                    self.deliver(&transmit, &packet, true);
                }
            }
            Step::JumpCpu(host, by) => {
                let offset = &mut self.host(host).cpu_offset;
                *offset = offset.saturating_add(by.get().max(0)).min(MAX_CPU_OFFSET);
            }
            Step::JumpAdapter(host, by) => {
                let offset = &mut self.host(host).adapter_offset;
                *offset = offset.saturating_add(by.get());
            }
            Step::JumpSystem(host, by) => {
                let offset = &mut self.host(host).system_offset;
                *offset = offset.saturating_add(by.get());
            }
            Step::SkewStamps(host, error, slack) => {
                let host = self.host(host);
                (host.stamp_error, host.stamp_slack) = (error.get(), slack);
            }
            Step::ReadAdapter(host, took, error) => {
                self.host(host).read_adapter(now, took.into(), error.get());
            }
            Step::Restart {
                host,
                keeps_vote,
                keeps_time,
                tampering,
            } => {
                let host = self.host(host);
                let mut last = host.node.restart_state().filter(|_| keeps_time);
                if let Some((last, tampering)) = last.as_mut().zip(tampering) {
                    tampering.apply(last);
                }
                // As the daemon does when it reads the file.
                last.take_if(|last| last.promise.map.checked().is_none());
                host.restart(now, keeps_vote, last);
            }
            Step::Reload {
                host,
                shape,
                rotation,
                without,
            } => {
                let setup = Setup {
                    shape,
                    ..self.setup
                };
                let without = without.map(|other| self.host(other).id);
                reload(self.host(host), setup, rotation, without, now);
            }
            Step::SetOffer { host, udp, rdma } => {
                let host = self.host(host);
                host.node.set_offer(offer(udp, rdma), host.cpu(now));
            }
            Step::DiscardProbes(host, rdma) => {
                let port = [PortId::Udp, PortId::Rdma(0)][usize::from(rdma)];
                let host = self.host(host);
                host.node.discard_probes(port, host.cpu(now));
            }
            Step::RestartSession(host, peer) => {
                let (peer, host) = (self.host(peer).id, self.host(host));
                host.node.restart_session(peer, host.cpu(now));
            }
            Step::Telemetry(host) => {
                let host = self.host(host);
                if let Some(table) = host.node.poll_telemetry(host.cpu(now)) {
                    let telemetry = table.telemetry();
                    assert_eq!(telemetry.hosts.len(), host.roster.members().len());
                    let mut losses = telemetry.links.iter().filter_map(|link| link.delay.loss);
                    assert!(losses.all(|loss| (0.0..=1.0).contains(&loss)));
                }
            }
            Step::ProbeOnDemand(host, peer) => {
                let (peer, host) = (self.host(peer).id, self.host(host));
                host.node.probe_on_demand(peer, host.cpu(now));
            }
        }
    }
}

fn reload(host: &mut Host, setup: Setup, rotation: u8, without: Option<HostId>, now: i64) {
    let mut members = members(setup);
    members.retain(|member| member.id == host.id || Some(member.id) != without);
    let rotation = usize::from(rotation) % members.len();
    members.rotate_left(rotation);
    host.roster = roster(setup, members);
    host.node.set_roster(host.roster.clone(), host.cpu(now));
}

fn members(setup: Setup) -> Vec<Member> {
    let names = &["a", "b", "c"][..2 + usize::from(setup.three_hosts)];
    names.iter().map(|&name| Member::new(name, None)).collect()
}

/// Short epochs and few probes, so that much happens in few packets.
fn roster(setup: Setup, members: Vec<Member>) -> Arc<Roster> {
    let (mut settings, ms) = (Settings::default(), Duration::from_millis);
    settings.layout.shape = [Shape::Star, Shape::Tree, Shape::Mesh][usize::from(setup.shape % 3)];
    settings.layout.degree = (settings.layout.shape == Shape::Tree).then_some(1);
    settings.probes.mode =
        [Mode::TwoWay, Mode::OneSided, Mode::Calibrate][usize::from(setup.mode % 3)];
    settings.probes.burst = 2;
    settings.probes.rate = 80;
    (settings.probes.kernel_rate, settings.probes.kernel_burst) = (Some(80), Some(2));
    settings.probes.backup_rate = 50;
    settings.estimator.epoch = ms(100);
    settings.estimator.warm_up = ms(100);
    settings.estimator.longest_window = ms(800);
    settings.holdover.after = ms(400);
    settings.holdover.max_age = ms(2000);
    Arc::new(Roster::new(members, settings, unisono_fuzz::KEY.clone()).unwrap())
}

/// `rdma` holds the adapter's tick, if it has a clock.
fn offer(udp: bool, rdma: Option<Option<u8>>) -> Offer {
    let rdma = rdma.map(|tick_ns| RdmaOffer {
        address: Some([0; RDMA_ADDRESS_LEN]),
        tick_ns: tick_ns.map(|tick_ns| u32::from(tick_ns.max(1))),
        flows: 4,
        rank: 0,
    });
    Offer::single(udp.then_some(Stamps::Kernel), rdma)
}
