//! ClockBound's clients know nothing of timelines, so they must never see two, or time going back.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use unisono_core::timeline::overlap;
use unisono_sim::{Scenario, Simulation};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::truth::Skew;
use unisono_testkit::{SECOND, eventually};

use super::await_log;
use super::segments::{Segments, Tmpfs, has_cpu_counter};

const HOUR_NS: i64 = 3_600_000_000_000;

/// Ends the daemon, and loses all that was in memory.
fn power_off(host: &mut Host, clockbound: &Path) {
    host.kill();
    fs::remove_dir_all(host.run_dir()).unwrap();
    fs::remove_dir_all(clockbound).unwrap();
}

#[test]
fn time_is_withdrawn_and_never_goes_back_on_a_host() {
    let tmpfs = Tmpfs::new();
    let mut cluster = Cluster::new(Network::Loopback, 1).configured("holdover.max_age = '4s'");
    let host = &mut cluster.hosts[0];
    let dir = tmpfs.give(host);
    host.flag("--clockbound-slew-ppm=500").start();
    if !has_cpu_counter() {
        return await_log(host, "clients of ClockBound 3 get no time");
    }
    let segments = Segments::open(&dir);
    segments.await_statuses([true; 3]);

    // The daemon withdraws its time and starts over, on a new timeline.
    fs::rename(host.run_dir(), host.directory.join("gone")).unwrap();
    await_log(host, "the time is withdrawn");
    assert_eq!(segments.statuses(), [false; 3]);
    segments.await_statuses([true; 3]);

    host.kill();
    fs::remove_dir_all(host.run_dir()).unwrap();
    host.skew = Skew::ahead(-HOUR_NS, 0.0);
    host.start();
    await_log(host, "ClockBound's status is unknown for 360");
    assert_eq!(segments.statuses(), [false; 3]);

    // The remedy that the message names.
    host.kill();
    fs::remove_file(dir.join("unisono-timeline")).unwrap();
    host.start();
    segments.await_statuses([true; 3]);
}

#[test]
fn time_never_goes_back_across_a_reboot() {
    if !has_cpu_counter() {
        return;
    }
    let (tmpfs, mut cluster) = (Tmpfs::new(), Cluster::new(Network::Loopback, 1));
    let host = &mut cluster.hosts[0];
    let dir = tmpfs.give(host);
    host.start();
    let segments = Segments::open(&dir);
    let given = eventually("time", || segments.time());

    // Twice, since a boot that gives nothing must forget nothing.
    for boot in 1..=2 {
        power_off(host, &dir);
        host.skew = Skew::ahead(-HOUR_NS, 0.0);
        host.start();
        let segments = Segments::open(&dir);
        eventually("the time to be held back", || {
            assert_eq!(segments.time(), None, "it gave {given:?} before");
            (host.log().matches("is unknown for 36").count() == boot).then_some(())
        });
    }

    // This boot takes a minute, and its clock is right.
    power_off(host, &dir);
    host.skew = Skew::ahead(HOUR_NS / 60, 0.0);
    host.start();
    let segments = Segments::open(&dir);
    assert!(eventually("time", || segments.time()).start() > given.end());
    assert_eq!(host.log().matches("is unknown for").count(), 2);

    host.kill();
    fs::write(host.state_dir().join("h0.clockbound"), "{").unwrap();
    finish(&mut host.daemon_command()).refused(&["h0.clockbound", "delete it"]);
}

#[test]
fn no_time_is_exported_until_its_ceiling_is_on_disk() {
    let (tmpfs, mut cluster) = (Tmpfs::new(), Cluster::new(Network::Loopback, 1));
    let host = &mut cluster.hosts[0];
    let dir = tmpfs.give(host);
    let (file, missing) = (
        host.state_dir().join("h0.clockbound"),
        host.directory.join("missing"),
    );
    fs::create_dir(host.state_dir()).unwrap();
    std::os::unix::fs::symlink(missing.join("file"), file).unwrap();
    host.flag("--clockbound-slew-ppm=500").start();
    await_log(host, "h0.clockbound");
    let segments = Segments::open(&dir);
    assert_eq!(segments.statuses(), [false; 3]);
    fs::create_dir(missing).unwrap();
    segments.await_statuses([true, true, has_cpu_counter()]);
}

/// The candidates reboot while one host is out of reach, and another joins that has never had time.
fn assert_one_timeline_at_a_time(candidates: usize) {
    if !has_cpu_counter() {
        return;
    }
    // With so short a holdover, the last record of a stopped daemon is valid for all of it.
    let settings = format!("holdover.max_age = '10s'\nfailover.candidates = {candidates}");
    let tmpfs = Tmpfs::new();
    let mut cluster = Cluster::new(Network::Loopback, candidates + 2).configured(&settings);
    let dirs = Vec::from_iter(cluster.hosts.iter_mut().map(|host| tmpfs.give(host)));
    let (cut_off, newcomer) = (candidates, candidates + 1);
    cluster.hosts[..newcomer].iter_mut().for_each(Host::start);
    let old = Segments::open(&dirs[cut_off]);
    eventually("time", || old.time());
    cluster.hosts[..candidates]
        .iter_mut()
        .for_each(Host::await_time);

    cluster.hosts[cut_off].signal(Signal::STOP);
    for (host, dir) in cluster.hosts.iter_mut().zip(&dirs).take(candidates) {
        power_off(host, dir);
        // So that no host waits because of the time that it gave before the reboot.
        host.skew.offset_ns += HOUR_NS;
    }
    let others = Vec::from_iter((0..candidates).chain([newcomer]));
    others.iter().for_each(|&each| cluster.hosts[each].start());
    let new = Vec::from_iter(others.iter().map(|&each| Segments::open(&dirs[each])));
    eventually("the new timeline on every host that it reaches", || {
        let times = Vec::from_iter(new.iter().filter_map(Segments::time));
        if let Some(old) = old.time() {
            assert!(times.is_empty(), "{times:?} beside {old:?}");
        }
        (times.len() == new.len()).then_some(())
    });
    await_log(&cluster.hosts[newcomer], "expired on every host");
}

#[test]
fn a_new_timeline_of_three_candidates_waits_until_the_old_one_has_expired_everywhere() {
    assert_one_timeline_at_a_time(3);
}

#[test]
fn a_new_timeline_of_a_fixed_root_waits_until_the_old_one_has_expired_everywhere() {
    assert_one_timeline_at_a_time(1);
}

#[test]
fn a_first_timeline_waits_for_nothing() {
    let (tmpfs, mut cluster) = (Tmpfs::new(), Cluster::new(Network::Loopback, 2));
    let dirs = Vec::from_iter(cluster.hosts.iter_mut().map(|host| tmpfs.give(host)));
    let cluster = cluster.started();
    for (host, dir) in cluster.hosts.iter().zip(dirs) {
        Segments::open(&dir).await_statuses([false, false, has_cpu_counter()]);
        assert!(!host.log().contains("is unknown for"));
    }
}

#[test]
fn no_two_simulated_hosts_may_export_different_timelines() {
    let mut scenario = Scenario::parse(include_str!("two-timelines.toml")).unwrap();
    // The partition lasts until the old timeline has expired.
    let max_age = 8 * SECOND;
    (scenario.settings.holdover.max_age, scenario.duration) = (max_age, 25 * SECOND);
    let (holdover, nodes) = (scenario.settings.holdover.clone(), scenario.nodes);
    let mut simulation = Simulation::new(scenario).unwrap();
    let (mut exported, mut overlapped) = (Vec::new(), false);
    for step in 1.. {
        if !simulation.advance(step * 50_000_000, |_, _| {}) {
            break;
        }
        let served = Vec::from_iter((0..nodes).filter_map(|host| {
            let now = simulation.counter(host);
            let view = simulation.node(host).as_ref()?.view()?;
            let (id, bound) = (view.origin.timeline, view.cpu.bound_at(now)?);
            (view.cpu.serves_at(now, &holdover)).then(|| (id, overlap(id, bound.earliest) == 0))
        }));
        overlapped |= served.iter().any(|&(id, _)| id != served[0].0);
        let mut free = Vec::from_iter(served.iter().filter(|each| each.1).map(|each| each.0));
        free.dedup();
        assert!(free.len() <= 1, "{served:?} in step {step}");
        exported.extend(free);
    }
    exported.dedup();
    assert!(overlapped && exported.len() == 2, "{exported:?}");
}
