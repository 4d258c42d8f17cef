//! Failures that five daemons on rigs/testnet must survive. A test and a benchmark run each one.

use std::time::{Duration, Instant};

use crate::SECOND;
use crate::cluster::{Cluster, Root};
use crate::flood::Flood;
use crate::judge::Judge;
use crate::network::Network;
use crate::report::Report;

const ALL: [usize; 5] = [0, 1, 2, 3, 4];
const CANDIDATES: usize = 3;

/// How long the judge watches.
#[derive(Clone, Copy)]
pub struct Schedule {
    /// Before the fault. Widths and steps do not count yet.
    pub settling: Duration,
    /// After the cluster has adapted to the fault, and again after the fault has ended.
    pub holding: Duration,
}

/// Which way a partition stops packets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    Both,
    Inward,
    Outward,
}

/// A run in which no read failed or broke the promise, and the timeline stayed.
pub struct Outcome {
    pub report: Report,
    /// The host that was killed or cut off. Its bound may grow.
    pub victim: Option<usize>,
    /// From the loss of the root until every other host followed its successor.
    pub failover: Option<Duration>,
    /// The junk that this machine managed to send.
    pub junk_per_second: Option<u64>,
}

struct Trial {
    cluster: Cluster,
    judge: Judge,
    schedule: Schedule,
    first: Root,
    failover: Option<Duration>,
}

impl Trial {
    fn begin(layout: &str, schedule: Schedule) -> Self {
        let cluster = Cluster::with_layout(Network::Testnet, ALL.len(), layout).started();
        let mut judge = cluster.judge();
        judge.watch(schedule.settling);
        let first = cluster.await_root(&mut judge, &ALL);
        assert_eq!(judge.report().interruptions(), [""; 0]);
        Self {
            cluster,
            judge,
            schedule,
            first,
            failover: None,
        }
    }

    /// Waits for the others to do without `victim`, and gives their root.
    fn without(&mut self, victim: usize, since: Instant) -> Root {
        let others = Vec::from_iter(ALL.into_iter().filter(|&place| place != victim));
        let root = self.cluster.await_root(&mut self.judge, &others);
        if victim == self.first.place {
            self.failover = Some(since.elapsed());
            assert!(root.term > self.first.term, "{root:?}");
        }
        self.judge.watch(self.schedule.holding);
        root
    }

    /// Waits for all hosts to agree again.
    fn end(mut self, victim: Option<usize>) -> Outcome {
        self.cluster.await_root(&mut self.judge, &ALL);
        self.judge.watch(self.schedule.holding);
        let last = self.cluster.await_root(&mut self.judge, &ALL);
        assert_ne!(Some(last.place), victim, "the host that returned took over");
        let report = self.judge.report();
        report.assert_uninterrupted();
        Outcome {
            report,
            victim,
            failover: self.failover,
            junk_per_second: None,
        }
    }

    fn await_status(&mut self, place: usize, key: &str, value: &str) {
        let host = &self.cluster.hosts[place];
        let what = format!("the {key} of {} to be {value}", host.name);
        self.judge.watch_until(&what, || {
            host.try_status().is_some_and(|status| status[key] == value)
        });
    }

    fn kill_and_return(&mut self, victim: usize) {
        let since = Instant::now();
        self.cluster.hosts[victim].kill();
        self.without(victim, since);
        self.cluster.hosts[victim].start();
    }

    fn partition(mut self, victim: usize, cut: Cut) -> Outcome {
        let (network, address) = (self.cluster.testnet(), self.cluster.hosts[victim].address);
        let inward = format!("ip daddr {}", address.ip());
        let outward = format!("ip saddr {}", address.ip());
        network.drop_packets(&match cut {
            Cut::Both => vec![inward, outward],
            Cut::Inward => vec![inward],
            Cut::Outward => vec![outward],
        });
        self.without(victim, Instant::now());
        self.await_status(victim, "state", "holdover");
        self.cluster.testnet().heal();
        self.end(Some(victim))
    }
}

pub fn root_dies(schedule: Schedule) -> Outcome {
    let mut trial = Trial::begin("auto", schedule);
    let root = trial.first.place;
    trial.kill_and_return(root);
    trial.end(Some(root))
}

pub fn middle_host_dies(schedule: Schedule) -> Outcome {
    let mut trial = Trial::begin("tree", schedule);
    trial.await_status(4, "parent", "h1");
    trial.kill_and_return(1);
    trial.await_status(4, "parent", "h1");
    trial.end(Some(1))
}

pub fn root_is_cut_off(schedule: Schedule, cut: Cut) -> Outcome {
    let trial = Trial::begin("auto", schedule);
    let root = trial.first.place;
    trial.partition(root, cut)
}

/// The follower is a candidate, and so stands for election all the while.
pub fn follower_is_cut_off(schedule: Schedule, cut: Cut) -> Outcome {
    let trial = Trial::begin("auto", schedule);
    let follower = (trial.first.place + 1) % CANDIDATES;
    trial.partition(follower, cut)
}

pub fn packets_are_lost(schedule: Schedule) -> Outcome {
    let mut trial = Trial::begin("auto", schedule);
    let lossy = "meta l4proto udp numgen random mod 100 < 30";
    trial.cluster.testnet().drop_packets(&[lossy.into()]);
    trial.judge.watch(4 * schedule.holding);
    // Time is still confirmed, and not merely held over.
    trial.cluster.await_root(&mut trial.judge, &ALL);
    trial.cluster.testnet().heal();
    trial.end(None)
}

pub fn root_is_flooded(schedule: Schedule) -> Outcome {
    let mut trial = Trial::begin("auto", schedule);
    let (root, cluster) = (trial.first.place, &trial.cluster);
    let host = &cluster.hosts[root];
    let (before, logged) = (host.usage(), host.log().lines().count());
    let length = (2 * schedule.holding).max(4 * SECOND);
    let flood = Flood::start(cluster, root, length);
    trial.judge.watch_until("the junk", || flood.is_over());
    let (counts, after) = (flood.finish(), host.usage());
    let status = host.status();
    let rejected = &status["packets"]["rejected"];
    println!("{counts:?}\n{rejected}\nbefore: {before:?}\nafter: {after:?}");

    assert_eq!(counts.replies, 0);
    for cause in ["malformed", "other_version", "other_cluster", "forged"] {
        assert!(rejected[cause].as_u64() > Some(100), "{rejected}");
    }
    // The estimators' windows are still filling. Keeping the junk would take tens of megabytes.
    assert!(after.anonymous_bytes < before.anonymous_bytes + 500_000);
    let log = host.log();
    assert!(log.lines().count() < logged + 20 && log.contains("another key"));
    Outcome {
        junk_per_second: Some(counts.sent / length.as_secs()),
        ..trial.end(None)
    }
}
