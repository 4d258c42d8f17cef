//! Candidates that are replaced, lose their disks, hand the root over or retire.

use std::fs;
use std::time::Duration;

use serde_json::json;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::host::Host;
use unisono_testkit::judge::Judge;
use unisono_testkit::network::Network;
use unisono_testkit::{SECOND, eventually};

fn await_candidates(judge: &mut Judge, host: &Host, names: &[&str]) {
    judge.watch_until("other candidates", || {
        host.status()["candidates"] == json!(names)
    });
}

#[test]
fn a_dead_candidates_entry_goes_to_a_machine_whose_clock_is_minutes_slow() {
    let mut cluster = Cluster::new(Network::Loopback, 3).started();
    let mut judge = cluster.judge_of(&[1, 2]);
    let host = &mut cluster.hosts[0];
    host.kill();
    for directory in [host.run_dir(), host.state_dir()] {
        fs::remove_dir_all(directory).unwrap();
    }
    (host.name, host.skew.offset_ns) = ("new".into(), -300_000_000_000);
    let entries = cluster
        .hosts
        .iter()
        .map(|it| format!("{}={}", it.name, it.address));
    cluster.configure(&format!("hosts = {:?}", Vec::from_iter(entries)));
    cluster.hosts[0].start();
    for host in &cluster.hosts[1..] {
        assert!(host.reload().contains("reloaded"));
    }
    cluster.hosts[0].await_time();
    judge.add_host(&cluster.hosts[0]);
    judge.watch(15 * SECOND);
    await_candidates(&mut judge, &cluster.hosts[0], &["new", "h1", "h2"]);
    cluster.hosts[1].kill();
    cluster.await_root(&mut judge, &[0, 2]);
    judge.report().assert_uninterrupted();
}

/// A root gives 20 s of notice before it removes a candidate, after 10 s of silence.
const REPLACEMENT: Duration = Duration::from_secs(25);

#[test]
fn every_host_of_an_open_cluster_is_replaced_in_turn() {
    let mut cluster = Cluster::new(Network::Loopback, 6)
        .opened(3)
        .configured("failover.candidates = 3");
    cluster.hosts[..3].iter_mut().for_each(Host::start);
    cluster.hosts[..3].iter_mut().for_each(Host::await_time);
    for (host, minutes) in cluster.hosts[3..].iter_mut().zip([-5, 7, -60]) {
        host.skew.offset_ns = minutes * 60_000_000_000;
        host.start();
        host.await_time();
    }
    let mut judge = cluster.judge_of(&[3, 4, 5]);
    for dead in 0..3 {
        cluster.hosts[dead].kill();
        judge.watch(REPLACEMENT).watch_until("a replacement", || {
            let status = cluster.hosts[5].status();
            let names = status["candidates"].as_array().unwrap();
            names.len() == 3 && !names.contains(&json!(format!("h{dead}")))
        });
    }
    // No listed host is left to tell them of each other.
    judge.watch(SECOND);
    cluster.hosts[3..].iter_mut().for_each(Host::kill);
    cluster.hosts[3..].iter_mut().rev().for_each(Host::start);
    cluster.await_root(&mut judge, &[3, 4, 5]);
    judge.report().assert_uninterrupted();
}

#[test]
fn failover_settings_change_by_a_rolling_restart_on_one_timeline() {
    let mut cluster = Cluster::new(Network::Loopback, 3).started();
    let mut judge = cluster.judge();
    cluster
        .configure("failover.lease = '2s'\nfailover.allowance_ppm = 5\nholdover.max_age = '90s'");
    for place in 0..3 {
        cluster.hosts[place].restart();
        cluster.await_root(&mut judge, &[0, 1, 2]);
    }
    let root = cluster.await_root(&mut judge, &[0, 1, 2]).place;
    let ballot = cluster.hosts[root]
        .state_dir()
        .join(format!("h{root}.ballot"));
    judge.watch_until("the new lease", || {
        fs::read_to_string(&ballot).is_ok_and(|it| it.contains("\"lease\":2000000000"))
    });
    cluster.hosts[root].kill();
    cluster.await_root(&mut judge, &[(root + 1) % 3, (root + 2) % 3]);
    judge.report().assert_uninterrupted();
}

#[test]
fn candidates_that_all_lose_their_disks_recover_unaided() {
    let mut cluster = Cluster::new(Network::Loopback, 4).started();
    let mut judge = cluster.judge_of(&[3]);
    for host in &mut cluster.hosts[..3] {
        host.kill();
        for directory in [host.run_dir(), host.state_dir()] {
            fs::remove_dir_all(directory).unwrap();
        }
    }
    cluster.hosts[..3].iter_mut().for_each(Host::start);
    cluster.await_root(&mut judge, &[0, 1, 2, 3]);
    judge.report().assert_uninterrupted();
}

#[test]
fn a_vote_that_was_torn_counts_as_a_lost_disk() {
    let mut cluster = Cluster::new(Network::Loopback, 3).started();
    let mut judge = cluster.judge();
    let (host, root) = (&mut cluster.hosts[2], 0);
    host.kill();
    let path = host.state_dir().join("h2.ballot");
    let whole = fs::read_to_string(&path).unwrap();
    fs::write(&path, whole.replacen("\"term\":", "\"term\":1", 1)).unwrap();
    host.start();
    judge.watch_until("a warning", || host.log().contains("only partly written"));
    judge.watch(3 * SECOND);
    cluster.hosts[root].kill();
    cluster.await_root(&mut judge, &[1, 2]);
    judge.report().assert_uninterrupted();
}

#[test]
fn the_root_is_handed_over_and_a_candidate_retires() {
    let cluster = Cluster::new(Network::Loopback, 4).started();
    let (mut judge, hosts) = (cluster.judge(), &cluster.hosts);
    let root = cluster.await_root(&mut judge, &[0, 1, 2, 3]).place;
    let next = &hosts[(root + 2) % 3];
    hosts[root]
        .unisono(&["hand-over", "h3"])
        .refused(&["not a candidate", "h0, h1, h2"]);
    hosts[3]
        .unisono(&["hand-over", &next.name])
        .refused(&["run this there"]);
    // If its disk is slow to take its vote, the third candidate may win instead.
    let handed = eventually("the root to be handed over", || {
        let root = cluster.await_root(&mut judge, &[0, 1, 2, 3]).place;
        Some(hosts[root].unisono(&["hand-over", &next.name])).filter(|it| it.code == Some(0))
    });
    assert_eq!(handed.stdout, format!("the root is {}\n", next.name));
    assert_eq!(
        hosts[root].unisono(&["hand-over"]).succeeded().stdout,
        handed.stdout
    );

    next.unisono(&["retire", "--timeout", "1s"])
        .refused(&["still a candidate"]);
    judge.watch(15 * SECOND);
    assert!(
        next.unisono(&["retire"])
            .succeeded()
            .stdout
            .contains("is no candidate")
    );
    let others = hosts
        .iter()
        .map(|it| it.name.as_str())
        .filter(|&it| it != next.name);
    await_candidates(&mut judge, next, &Vec::from_iter(others));
    judge.report().assert_uninterrupted();
}

#[test]
fn a_candidate_with_no_possible_successor_refuses_to_go() {
    let cluster = Cluster::new(Network::Loopback, 2).started();
    cluster.hosts[0]
        .unisono(&["hand-over"])
        .refused(&["only candidate"]);
    cluster.hosts[0]
        .unisono(&["retire"])
        .refused(&["at least four"]);
}

#[test]
fn a_host_that_comes_back_from_a_reboot_to_another_timeline_says_so() {
    let mut cluster = Cluster::new(Network::Loopback, 1).started();
    let host = &mut cluster.hosts[0];
    let note = host.state_dir().join("h0.timeline");
    eventually("a note", || {
        fs::read_to_string(&note).ok()?.find("timeline")
    });
    host.stop();
    fs::remove_dir_all(host.run_dir()).unwrap();
    host.start();
    host.await_warning("this host has moved from timeline");
}
