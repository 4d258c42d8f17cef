//! What five daemons on rigs/testnet must ride out. benches/failover.rs measures the same runs.

use std::time::{Duration, Instant};

use crate::SECOND;
use crate::cluster::{Cluster, Reign};
use crate::flood::Flood;
use crate::judge::Judge;
use crate::network::Network;
use crate::report::Report;

const ALL: [usize; 5] = [0, 1, 2, 3, 4];
const CANDIDATES: usize = 3;

/// How long the judge watches.
#[derive(Clone, Copy)]
pub struct Pace {
    /// Before the fault. Widths and steps do not count yet.
    pub settling: Duration,
    /// Once the cluster has adapted to the fault, and again once that is over.
    pub holding: Duration,
}

/// Which way a partition stops packets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    Both,
    Inward,
    Outward,
}

/// A run in which no read failed or lied, and the timeline stayed.
pub struct Outcome {
    pub report: Report,
    /// The host that was killed or cut off. Its bound may grow.
    pub victim: Option<usize>,
    /// From the loss of the root until every other host followed its successor.
    pub succession: Option<Duration>,
    /// The junk that this machine managed to send.
    pub junk_per_second: Option<u64>,
}

struct Trial {
    cluster: Cluster,
    judge: Judge,
    pace: Pace,
    first: Reign,
    succession: Option<Duration>,
}

impl Trial {
    fn begin(layout: &str, pace: Pace) -> Self {
        let cluster = Cluster::with_layout(Network::Testnet, ALL.len(), layout).started();
        let mut judge = cluster.judge();
        judge.watch(pace.settling);
        let first = cluster.await_root(&mut judge, &ALL);
        assert_eq!(judge.report().interruptions(), [""; 0]);
        Self {
            cluster,
            judge,
            pace,
            first,
            succession: None,
        }
    }

    /// Waits for the others to do without `victim`, and gives their root.
    fn without(&mut self, victim: usize, since: Instant) -> Reign {
        let others = Vec::from_iter(ALL.into_iter().filter(|&place| place != victim));
        let reign = self.cluster.await_root(&mut self.judge, &others);
        if victim == self.first.place {
            self.succession = Some(since.elapsed());
            assert!(reign.term > self.first.term, "{reign:?}");
        }
        self.judge.watch(self.pace.holding);
        reign
    }

    /// Waits for all hosts to agree again.
    fn end(mut self, victim: Option<usize>) -> Outcome {
        self.cluster.await_root(&mut self.judge, &ALL);
        self.judge.watch(self.pace.holding);
        let last = self.cluster.await_root(&mut self.judge, &ALL);
        assert_ne!(Some(last.place), victim, "the host that returned took over");
        let report = self.judge.report();
        report.assert_uninterrupted();
        Outcome {
            report,
            victim,
            succession: self.succession,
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

pub fn root_dies(pace: Pace) -> Outcome {
    let mut trial = Trial::begin("auto", pace);
    let root = trial.first.place;
    trial.kill_and_return(root);
    trial.end(Some(root))
}

pub fn middle_host_dies(pace: Pace) -> Outcome {
    let mut trial = Trial::begin("tree", pace);
    trial.await_status(4, "parent", "h1");
    trial.kill_and_return(1);
    trial.await_status(4, "parent", "h1");
    trial.end(Some(1))
}

pub fn root_is_cut_off(pace: Pace, cut: Cut) -> Outcome {
    let trial = Trial::begin("auto", pace);
    let root = trial.first.place;
    trial.partition(root, cut)
}

/// The follower is a candidate, and so stands for election all the while.
pub fn follower_is_cut_off(pace: Pace, cut: Cut) -> Outcome {
    let trial = Trial::begin("auto", pace);
    let follower = (trial.first.place + 1) % CANDIDATES;
    trial.partition(follower, cut)
}

pub fn packets_are_lost(pace: Pace) -> Outcome {
    let mut trial = Trial::begin("auto", pace);
    let lossy = "meta l4proto udp numgen random mod 100 < 30";
    trial.cluster.testnet().drop_packets(&[lossy.into()]);
    trial.judge.watch(4 * pace.holding);
    // Time is still confirmed, and not merely held over.
    trial.cluster.await_root(&mut trial.judge, &ALL);
    trial.cluster.testnet().heal();
    trial.end(None)
}

pub fn root_is_flooded(pace: Pace) -> Outcome {
    let mut trial = Trial::begin("auto", pace);
    let (root, cluster) = (trial.first.place, &trial.cluster);
    let host = &cluster.hosts[root];
    let (before, logged) = (host.usage(), host.log().lines().count());
    let length = (2 * pace.holding).max(4 * SECOND);
    let flood = Flood::start(cluster, root, length);
    trial.judge.watch_until("the junk", || flood.is_over());
    let (spell, after) = (flood.finish(), host.usage());
    let status = host.status();
    let rejected = &status["packets"]["rejected"];
    println!("{spell:?}\n{rejected}\nbefore: {before:?}\nafter: {after:?}");

    assert_eq!(spell.replies, 0);
    for cause in ["malformed", "other_version", "other_cluster", "forged"] {
        assert!(rejected[cause].as_u64() > Some(100), "{rejected}");
    }
    // The estimators' windows are still filling. Keeping the junk would take tens of megabytes.
    assert!(after.anonymous_bytes < before.anonymous_bytes + 500_000);
    let log = host.log();
    assert!(log.lines().count() < logged + 20 && log.contains("another key"));
    Outcome {
        junk_per_second: Some(spell.sent / length.as_secs()),
        ..trial.end(None)
    }
}
