//! One run: the programs start together on one network, and each is watched by a thread.

use std::net::IpAddr;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::host::Host;
use unisono_testkit::judge::Judge;
use unisono_testkit::network::{Network, Testnet, spines};
use unisono_testkit::report::{Samples, Tally};
use unisono_testkit::usage::{CpuMeter, memory};

use crate::figures::{Case, Figures, Program};
use crate::hosts::{LEAF, ROOT};
use crate::load;
use crate::peer::Peer;

/// A program has locked once it serves time and its bound, if it has one, is below this.
const LOCKED_NS: i64 = 20_000;
/// The judge reads seldom, so that it keeps no cache warm for the daemons.
const JUDGE_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub settling: Duration,
    pub measuring: Duration,
}

pub fn run(
    (case, draw): (Case, u64),
    programs: &[Program],
    schedule: Schedule,
    settings: &str,
) -> Vec<(Program, Figures)> {
    let network = match case {
        Case::Closnet => Network::Closnet(spines(draw)),
        _ => Network::Testnet,
    };
    let mut cluster = Cluster::new(network, LEAF + 1).configured(settings);
    let ips = [ROOT, LEAF].map(|place| cluster.hosts[place].address.ip());
    let mut hosts = std::mem::take(&mut cluster.hosts);
    let (net, mut hosts) = (cluster.testnet(), Some(&mut hosts[..]));
    load::under(case, net, schedule.settling + schedule.measuring, || {
        thread::scope(|scope| {
            let watchers = Vec::from_iter(programs.iter().map(|&program| {
                let hosts = hosts.take_if(|_| program == Program::Unisono);
                scope.spawn(move || match hosts {
                    Some(hosts) => (program, watch_unisono(hosts, schedule)),
                    None => (program, watch_peer(program, net, ips, schedule)),
                })
            }));
            Vec::from_iter(watchers.into_iter().map(|each| each.join().unwrap()))
        })
    })
}

fn watch_unisono(hosts: &mut [Host], schedule: Schedule) -> Figures {
    let began = Instant::now();
    hosts.iter_mut().for_each(Host::start);
    hosts.iter_mut().for_each(Host::await_time);
    let (clock, mut judge) = (hosts[LEAF].clock(), Judge::new(hosts[ROOT].skew));
    judge.add_host(&hosts[ROOT]);
    judge.add_host(&hosts[LEAF]);
    judge.watch_until("a lock", || {
        clock
            .now()
            .is_ok_and(|time| (time.latest_ns - time.earliest_ns) / 2 < LOCKED_NS)
    });
    let lock = began.elapsed();

    judge.interval = JUDGE_EVERY;
    let early = judge.watch(schedule.settling.saturating_sub(lock)).report();
    let pid = hosts[LEAF].pid();
    let meter = CpuMeter::start(pid);
    let settled = judge.watch(schedule.measuring).report();
    let faults = [early.faults(), settled.faults()].concat();
    faults.iter().for_each(|fault| println!("fault: {fault}"));
    let Tally {
        errors,
        half_widths,
        ..
    } = &settled.hosts[1];
    Figures {
        faults: faults.len(),
        ..figures(errors, half_widths, Some(lock), &meter, pid)
    }
}

fn watch_peer(program: Program, net: &Testnet, ips: [IpAddr; 2], schedule: Schedule) -> Figures {
    let began = Instant::now();
    let mut peer = Peer::start(program, net, ips);
    let (mut errors, mut bounds) = (Samples::default(), Samples::default());
    let (mut lock, mut meter) = (None, None);
    while began.elapsed() < schedule.settling + schedule.measuring {
        let sample = peer.sample();
        if began.elapsed() >= schedule.settling {
            meter.get_or_insert_with(|| CpuMeter::start(peer.pid()));
        }
        let Some(sample) = sample else { continue };
        if sample.bound.is_none_or(|bound| bound < LOCKED_NS) {
            lock.get_or_insert(began.elapsed());
        }
        if meter.is_some() {
            errors.push(sample.error);
            sample.bound.into_iter().for_each(|it| bounds.push(it));
        }
    }
    figures(&errors, &bounds, lock, &meter.unwrap(), peer.pid())
}

fn figures(
    errors: &Samples,
    bounds: &Samples,
    lock: Option<Duration>,
    meter: &CpuMeter,
    pid: Pid,
) -> Figures {
    let error = |percent| errors.percentile(percent).map(|nanos| nanos as f64);
    Figures {
        cpu_percent: Some(100.0 * meter.cores()),
        median_error: error(50),
        p99_error: error(99),
        max_error: error(100),
        median_bound: bounds.percentile(50).map(|nanos| nanos as f64),
        lock: lock.map(|lock| lock.as_nanos() as f64),
        resident_bytes: Some(memory(pid, "VmHWM:") as f64),
        faults: 0,
    }
}
