//! Hosts that are half alive, or next to dead ones. A test and a benchmark run each case.

use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};
use unisono_client::Clock;

use crate::cluster::Cluster;
use crate::command::Process;
use crate::host::Host;
use crate::network::Network;
use crate::report::Report;
use crate::{PATIENCE, SECOND};

/// Stops and continues a daemon, as a CPU quota would, until this is dropped.
pub struct Throttle(Option<(Sender<()>, JoinHandle<()>)>);

impl Throttle {
    pub fn start(host: &Host, runs: Duration, period: Duration) -> Self {
        let (pid, (keep, dropped)) = (host.pid(), mpsc::channel());
        let work = move || {
            while dropped.recv_timeout(runs) == Err(RecvTimeoutError::Timeout) {
                kill_process(pid, Signal::STOP).unwrap();
                sleep(period - runs);
                kill_process(pid, Signal::CONT).unwrap();
            }
        };
        Self(Some((keep, thread::spawn(work))))
    }
}

impl Drop for Throttle {
    fn drop(&mut self) {
        if let Some((keep, thread)) = self.0.take() {
            drop(keep);
            let _ = thread.join();
        }
    }
}

/// Fills the switch's queue toward the host at `place` from the last host, for so many seconds.
pub fn standing_queue(cluster: &Cluster, place: usize, queue_ms: u64, seconds: u64) -> Process {
    let (from, to) = (cluster.hosts.len() as u64, place as u64 + 1);
    let mut rig = cluster.testnet().rig();
    rig.env("TESTNET_QUEUE", format!("{queue_ms}ms"))
        .envs([("TESTNET_RATE", "20mbit"), ("TESTNET_LOAD", "20M")])
        .env("TESTNET_BURST", "5")
        .arg("congest")
        .args([seconds, from, to].map(|number| number.to_string()));
    Process(rig.stdout(Stdio::null()).spawn().unwrap())
}

#[derive(Clone, Copy, Debug)]
pub enum Sickness {
    /// A standing queue of so many milliseconds on its port.
    Queue(u64),
    /// It runs for the first count of milliseconds in each period of the second.
    Throttle(u64, u64),
}

/// What the healthy hosts showed at the end of a run in which none of their reads failed.
pub struct Outcome {
    pub report: Report,
    pub was_deposed: bool,
    /// What the sick host and a healthy candidate warned of.
    pub warnings: [String; 2],
}

/// The root of five hosts falls sick. The report covers `measuring`, after `adapting`.
pub fn sick_root(sickness: Sickness, adapting: Duration, measuring: Duration) -> Outcome {
    let cluster = Cluster::new(Network::Testnet, 5).started();
    let mut all = cluster.judge();
    let sick = cluster.await_root(&mut all, &[0, 1, 2, 3, 4]).place;
    let healthy = Vec::from_iter((0..5).filter(|&place| place != sick));
    let mut judge = cluster.judge_of(&healthy);
    judge.watch(2 * SECOND);
    let (mut queue, mut throttle) = (None, None);
    match sickness {
        Sickness::Queue(ms) => {
            let seconds = (adapting + measuring).as_secs() + 1;
            queue = Some(standing_queue(&cluster, sick, ms, seconds));
        }
        Sickness::Throttle(runs, period) => {
            let [runs, period] = [runs, period].map(Duration::from_millis);
            throttle = Some(Throttle::start(&cluster.hosts[sick], runs, period));
        }
    }
    judge.watch(adapting).report().assert_uninterrupted();
    let report = judge.watch(measuring).report();
    report.assert_uninterrupted();
    let statuses = [sick, healthy[0]].map(|place| cluster.hosts[place].status());
    // The sick host's own time must agree with the others', and so must what follows the cure.
    all.watch(SECOND / 2);
    drop(throttle);
    assert!(queue.is_none_or(|mut queue| queue.wait() == Some(0)));
    all.watch(2 * SECOND).report().assert_uninterrupted();
    Outcome {
        report,
        was_deposed: statuses[1]["root"] != cluster.hosts[sick].name.as_str(),
        warnings: statuses.map(|status| status["warnings"].to_string()),
    }
}

/// Lists more hosts on the rig's network, up to `count`. They answer not even ARP.
pub fn list_dead_hosts(cluster: &Cluster, count: usize) {
    let entry = |place| format!("'h{place}=10.77.0.{}'", place + 1);
    let entries = Vec::from_iter((0..count).map(entry));
    cluster.configure(&format!("hosts = [{}]", entries.join(", ")));
}

/// Three hosts of a mesh of 60 run, and keep their first root. The report covers `measuring`.
pub fn dead_neighbors(settling: Duration, measuring: Duration) -> Report {
    let cluster = Cluster::with_layout(Network::Testnet, 3, "mesh");
    list_dead_hosts(&cluster, 60);
    let cluster = cluster.started();
    let mut judge = cluster.judge();
    let first = cluster.await_root(&mut judge, &[0, 1, 2]);
    judge.watch(settling).report().assert_uninterrupted();
    let report = judge.watch(measuring).report();
    report.assert_uninterrupted();
    assert_eq!(cluster.await_root(&mut judge, &[0, 1, 2]), first);
    report
}

/// What came of more daemons than the machine has CPU time for.
pub struct Crowd {
    /// From the first start until all were readable.
    pub readable_after: Duration,
    /// Of the time after that, in which no read failed.
    pub report: Report,
    /// The most lines in one daemon's log.
    pub longest_log: usize,
    pub term: Option<u64>,
}

/// Starts `count` daemons on loopback at once, and watches them for `staying` once all have time.
pub fn crowd(count: usize, staying: Duration) -> Crowd {
    let mut cluster = Cluster::new(Network::Loopback, count);
    let began = Instant::now();
    cluster.hosts.iter_mut().for_each(Host::start);
    let has_time = |host: &Host| Clock::open(host.run_dir()).is_ok_and(|it| it.now().is_ok());
    while !cluster.hosts.iter().all(has_time) {
        assert!(began.elapsed() < 3 * PATIENCE, "some never had time");
        sleep(SECOND / 4);
    }
    let readable_after = began.elapsed();
    let mut judge = cluster.judge();
    judge.interval = SECOND / 10;
    let report = judge.watch(staying).report();
    assert_eq!(report.interruptions(), [""; 0]);
    let logs = cluster.hosts.iter().map(|host| host.log().lines().count());
    Crowd {
        readable_after,
        report,
        longest_log: logs.max().unwrap(),
        term: cluster.hosts[0].status()["term"].as_u64(),
    }
}
