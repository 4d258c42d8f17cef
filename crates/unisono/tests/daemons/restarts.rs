//! What survives the end of a root's daemon, or of all daemons.

use std::fs;
use std::thread::sleep;
use std::time::Instant;

use unisono_api::config::Config;
use unisono_client::{Clock, Error};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::{PATIENCE, SECOND, eventually};

#[test]
fn the_cluster_starts_without_its_preferred_root() {
    let mut cluster = Cluster::new(Network::Loopback, 3);
    cluster.hosts[1..].iter_mut().for_each(Host::start);
    cluster.hosts[1..].iter_mut().for_each(Host::await_time);
    let mut judge = cluster.judge_of(&[1, 2]);
    cluster.await_root(&mut judge, &[1, 2]);

    cluster.hosts[0].start();
    cluster.hosts[0].await_time();
    judge.add_host(&cluster.hosts[0]);
    judge.watch(SECOND);
    assert_ne!(cluster.await_root(&mut judge, &[0, 1, 2]).place, 0);
    judge.report().assert_uninterrupted();
}

#[test]
fn a_fixed_root_keeps_its_timeline_across_restarts() {
    let mut cluster = Cluster::new(Network::Loopback, 2).started();
    let mut judge = cluster.judge();
    judge.watch(SECOND / 5);
    cluster.hosts[0].restart();
    cluster.await_root(&mut judge, &[0, 1]);

    assert_eq!(cluster.hosts[0].stop(), Some(0));
    judge.watch(SECOND / 2);
    cluster.hosts[0].start();
    cluster.await_root(&mut judge, &[0, 1]);
    judge.watch(SECOND / 2).report().assert_faultless();
}

#[test]
fn all_daemons_restarted_at_once_keep_the_timeline() {
    let mut cluster = Cluster::new(Network::Loopback, 4).started();
    let mut judge = cluster.judge();
    let before = cluster.await_root(&mut judge, &[0, 1, 2, 3]);
    cluster.hosts.iter_mut().for_each(Host::kill);
    cluster.hosts.iter_mut().for_each(Host::start);
    let after = cluster.await_root(&mut judge, &[0, 1, 2, 3]);
    assert!(after.term > before.term, "{before:?}, then {after:?}");
    judge.watch(SECOND / 2).report().assert_uninterrupted();
}

#[test]
fn terms_outlive_a_reboot_and_the_timeline_does_not() {
    let mut cluster = Cluster::new(Network::Loopback, 3).started();
    let before = cluster.await_root(&mut cluster.judge(), &[0, 1, 2]);
    let timeline = cluster.hosts[0].clock().now().unwrap().timeline;
    for host in &mut cluster.hosts {
        host.kill();
        fs::remove_dir_all(host.run_dir()).unwrap();
    }
    let cluster = cluster.started();
    let mut judge = cluster.judge();
    let after = cluster.await_root(&mut judge, &[0, 1, 2]);
    assert!(after.term > before.term, "{before:?}, then {after:?}");
    let report = judge.watch(SECOND / 5).report();
    report.assert_uninterrupted();
    assert!(!report.timelines.contains(&timeline));
}

#[test]
fn a_damaged_vote_is_refused_with_its_path() {
    let cluster = Cluster::new(Network::Loopback, 3);
    let host = &cluster.hosts[0];
    fs::create_dir(host.state_dir()).unwrap();
    for (damage, cause) in [
        (&br#"{"version":1,"te"#[..], "delete it"),
        (&[0xff; 128], "delete it"),
        (br#"{"version":9,"term":1,"vote":0}"#, "version 9"),
    ] {
        fs::write(host.state_dir().join("h0.ballot"), damage).unwrap();
        finish(&mut host.daemon_command()).refused(&["h0.ballot", cause]);
    }
}

/// Restarts h1 while its root is down, and tells whether it serves time. Only its restart state
/// can give it any.
fn serves_time_alone(cluster: &mut Cluster, restart_state: Option<&[u8]>) -> bool {
    cluster.hosts.iter_mut().for_each(Host::kill);
    let host = &mut cluster.hosts[1];
    if let Some(bytes) = restart_state {
        fs::write(host.run_dir().join("testament"), bytes).unwrap();
    }
    host.start();
    eventually("a daemon", || host.try_status());
    sleep(SECOND / 2);
    host.clock().now().is_ok()
}

#[test]
fn damaged_restart_state_is_refused_and_replaced() {
    let mut cluster = Cluster::new(Network::Loopback, 2).started();
    let mut judge = cluster.judge();
    let path = cluster.hosts[1].run_dir().join("testament");
    judge.watch(SECOND);
    let earlier = fs::read(&path).unwrap();
    judge.watch_until("newer restart state", || {
        fs::read(&path).unwrap() != earlier
    });
    judge.watch(SECOND);
    cluster.hosts[1].kill();
    let intact = fs::read(&path).unwrap();

    // One byte keeps its earlier value, as after a torn write. In any layout that leaves a
    // plausible file, which only its checksum gives away.
    let mut damaged = intact.clone();
    let first_change = (earlier.iter().zip(&intact)).position(|(old, new)| old != new);
    let place = first_change.unwrap();
    damaged[place] = earlier[place];
    assert_ne!(damaged, earlier);
    assert!(serves_time_alone(&mut cluster, Some(&intact)));
    assert!(
        !serves_time_alone(&mut cluster, Some(&damaged)),
        "the damage at byte {place} was accepted"
    );
    assert!(cluster.hosts[1].log().contains("testament is damaged"));

    cluster.hosts[0].start();
    cluster.await_root(&mut judge, &[0, 1]);
    cluster.hosts[1].await_time();
    let report = judge.watch(SECOND).report();
    report.assert_promise_kept();
    assert_eq!(report.timelines.len(), 1);
    assert!(serves_time_alone(&mut cluster, None));
}

#[test]
fn a_deleted_run_directory_is_made_anew_under_an_open_reader() {
    let cluster = Cluster::new(Network::Loopback, 2).started();
    let host = &cluster.hosts[1];
    let clock = host.clock();
    let before = clock.now().unwrap();
    fs::remove_dir_all(host.run_dir()).unwrap();
    host.await_state("synced");
    assert!(host.log().contains("the run directory was deleted"));
    let after = clock.now().unwrap();
    assert!(after.timeline == before.timeline && after.estimate_ns > before.estimate_ns);
}

#[test]
fn starting_over_leaks_nothing_and_never_shows_a_damaged_page() {
    let cluster = Cluster::new(Network::Loopback, 2).started();
    let host = &cluster.hosts[1];
    let count = |list| {
        let entries = fs::read_dir(format!("/proc/{}/{list}", host.pid().as_raw_nonzero()));
        entries.unwrap().count()
    };
    // The history opens its file when it likes.
    let before = [count("task"), count("fd") + 1];
    for _ in 0..5 {
        fs::rename(
            host.run_dir(),
            tempfile::tempdir_in(&host.directory).unwrap(),
        )
        .unwrap();
        let began = Instant::now();
        while let Err(error) = Clock::open(host.run_dir()) {
            assert!(
                matches!(error, Error::NoPage(_)) && began.elapsed() < PATIENCE,
                "{error}"
            );
        }
        host.await_state("synced");
    }
    eventually("the old threads and descriptors to go", || {
        (count("task") <= before[0] && count("fd") <= before[1]).then_some(())
    });
}

#[test]
fn a_suspend_between_two_daemons_withdraws_the_old_page() {
    let mut cluster = Cluster::new(Network::Loopback, 2).started();
    cluster.hosts.iter_mut().rev().for_each(Host::kill);
    let roster = Config::load(&cluster.config()).unwrap().roster;
    let host = &mut cluster.hosts[1];
    let path = host.run_dir().join("testament");
    let text = fs::read_to_string(&path).unwrap();
    let mut state: serde_json::Value = serde_json::from_str(text.lines().next().unwrap()).unwrap();
    state["checkpoint"]["slept"] = serde_json::json!([-5_000_000_000_i64, -5_000_000_000_i64]);
    let tag = u128::from_be_bytes(roster.key().sign(state.to_string().as_bytes()));
    fs::write(&path, format!("{state}\n{tag:032x}")).unwrap();

    assert!(host.clock().now().is_ok());
    host.start();
    host.await_state("starting");
    assert!(host.clock().now().is_err() && host.log().contains("suspended"));
}
