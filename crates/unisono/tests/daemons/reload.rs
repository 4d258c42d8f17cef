//! Configurations that change under running daemons, and those that disagree.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::host::Host;
use unisono_testkit::judge::Judge;
use unisono_testkit::network::Network;
use unisono_testkit::{SECOND, eventually};

/// The setting that lists the hosts at `places`.
fn listing(cluster: &Cluster, places: &[usize]) -> String {
    let hosts = places.iter().map(|&place| &cluster.hosts[place]);
    let entries = hosts.map(|host| format!("{}={}", host.name, host.address));
    format!("hosts = {:?}", Vec::from_iter(entries))
}

fn start(cluster: &mut Cluster, places: &[usize]) {
    places
        .iter()
        .for_each(|&place| cluster.hosts[place].start());
    places
        .iter()
        .for_each(|&place| cluster.hosts[place].await_time());
}

/// One host after the other, as an operator would.
#[track_caller]
fn reload(cluster: &Cluster, judge: &mut Judge, places: &[usize]) {
    for &place in places {
        let answer = cluster.hosts[place].reload();
        assert!(answer.contains("reloaded"), "{answer}");
        judge.watch(SECOND / 10);
    }
}

fn link(host: &Host, peer: &str) -> Option<Value> {
    let status = host.status();
    let mut links = status["links"].as_array().unwrap().iter();
    links.find(|link| link["peer"] == peer).cloned()
}

#[test]
fn a_host_is_added_and_another_removed() {
    let mut cluster = Cluster::new(Network::Loopback, 5);
    cluster.configure(&listing(&cluster, &[0, 1, 2, 3]));
    start(&mut cluster, &[0, 1, 2, 3]);
    let mut judge = cluster.judge_of(&[0, 1, 2]);

    cluster.configure(&listing(&cluster, &[0, 1, 2, 4]));
    reload(&cluster, &mut judge, &[0, 1, 2]);
    assert!(cluster.hosts[3].reload().contains("keeping the old"));
    start(&mut cluster, &[4]);
    judge.add_host(&cluster.hosts[4]);
    cluster.await_root(&mut judge, &[0, 1, 2, 4]);

    cluster.hosts[3].await_state("holdover");
    assert_eq!(link(&cluster.hosts[0], "h3"), None);
    judge.report().assert_uninterrupted();
}

#[test]
fn a_lone_root_gets_two_more_candidates_on_its_timeline() {
    let mut cluster = Cluster::new(Network::Loopback, 3);
    cluster.configure(&listing(&cluster, &[0, 1]));
    start(&mut cluster, &[0, 1]);
    let mut judge = cluster.judge_of(&[0, 1]);

    cluster.configure(&listing(&cluster, &[0, 1, 2]));
    reload(&cluster, &mut judge, &[0, 1]);
    start(&mut cluster, &[2]);
    judge.add_host(&cluster.hosts[2]);
    judge.watch_until("three candidates", || {
        let has_three = |host: &Host| host.status()["candidates"][2] == "h2";
        cluster.hosts.iter().all(has_three)
    });
    cluster.hosts[0].kill();
    cluster.await_root(&mut judge, &[1, 2]);
    judge.report().assert_uninterrupted();
}

#[test]
fn a_majority_that_is_gone_is_named_and_a_higher_generation_mends_it() {
    let mut cluster = Cluster::new(Network::Loopback, 4)
        .configured("failover.candidates = 3")
        .started();
    let mut judge = cluster.judge_of(&[2, 3]);
    cluster.hosts[..2].iter_mut().for_each(Host::kill);
    cluster.hosts[2].await_warning("h0, h1; start them");
    cluster.hosts[2].await_warning("`generation = 1`");

    cluster.configure(&format!(
        "generation = 1\n{}",
        listing(&cluster, &[2, 3, 0, 1])
    ));
    reload(&cluster, &mut judge, &[2, 3]);
    cluster.await_root(&mut judge, &[2, 3]);
    cluster.hosts[3].await_warning("has moved from timeline");
    start(&mut cluster, &[0, 1]);
    assert!(cluster.await_root(&mut judge, &[0, 1, 2, 3]).place >= 2);
    let report = judge.watch(SECOND / 2).report();
    report.assert_promise_kept();
    assert_eq!(report.timelines.len(), 2);
}

#[test]
fn the_key_is_rotated_in_three_reloads() {
    let mut cluster = Cluster::new(Network::Loopback, 3).started();
    let mut judge = cluster.judge();
    let old = fs::read_to_string(cluster.key()).unwrap();
    let new = "5a".repeat(32) + "\n";
    for secrets in [format!("{old}{new}"), format!("{new}{old}"), new] {
        fs::write(cluster.key(), secrets).unwrap();
        reload(&cluster, &mut judge, &[0, 1, 2]);
        cluster.await_root(&mut judge, &[0, 1, 2]);
    }
    for host in &cluster.hosts {
        assert_eq!(host.status()["packets"]["rejected"]["forged"], Value::Null);
    }

    // This daemon never knew the old secret.
    cluster.hosts[2].restart();
    cluster.await_root(&mut judge, &[0, 1, 2]);
    judge.report().assert_uninterrupted();

    fs::write(cluster.key(), old).unwrap();
    cluster.hosts[2].restart();
    cluster.hosts[0].await_warning("another key");
}

#[test]
fn a_bad_reload_changes_nothing() {
    let cluster = Cluster::new(Network::Loopback, 2).started();
    let (mut judge, root) = (cluster.judge(), &cluster.hosts[0]);
    let before = cluster.await_root(&mut judge, &[0, 1]);
    let [config, key] = [cluster.config(), cluster.key()].map(|path| fs::read(path).unwrap());
    let moved = format!(
        "hosts = ['h0=127.0.0.1:9', 'h1={}']",
        cluster.hosts[1].address
    );
    let mistakes: [(&dyn Fn(), &str); 7] = [
        (
            &|| fs::write(cluster.config(), "hosts = [").unwrap(),
            "cluster.toml",
        ),
        (
            &|| fs::remove_file(cluster.config()).unwrap(),
            "cluster.toml",
        ),
        (&|| fs::write(cluster.key(), "12").unwrap(), "hexadecimal"),
        (&|| cluster.configure(&listing(&cluster, &[1])), "h0"),
        (&|| cluster.configure(&moved), "restart"),
        (&|| cluster.configure("probes.rate = 500"), "restart"),
        (&|| cluster.configure("history.retention = '1h'"), "restart"),
    ];
    for (make, cause) in mistakes {
        make();
        let answer = root.reload();
        assert!(
            answer.contains("keeping the old") && answer.contains(cause),
            "{answer}"
        );
        judge.watch(SECOND / 10);
        fs::write(cluster.config(), &config).unwrap();
        fs::write(cluster.key(), &key).unwrap();
    }
    assert_eq!(cluster.await_root(&mut judge, &[0, 1]), before);
    assert_eq!(
        link(&cluster.hosts[1], "h0").unwrap()["config_differs"],
        false
    );
    judge.report().assert_faultless();
}

#[test]
fn hosts_whose_configurations_differ_say_so_until_they_agree() {
    let cluster = Cluster::new(Network::Loopback, 2).started();
    let mut judge = cluster.judge();
    let both_say = |differs: bool| {
        let pairs = cluster.hosts.iter().zip(["h1", "h0"]);
        { pairs }.all(|(host, peer)| link(host, peer).unwrap()["config_differs"] == differs)
    };
    assert!(both_say(false));
    cluster.configure("layout.shape = 'tree'");
    reload(&cluster, &mut judge, &[1]);
    cluster.hosts[0].await_warning("configuration of h1 differs");
    cluster.hosts[1].await_warning("configuration of h0 differs");
    assert!(both_say(true));
    reload(&cluster, &mut judge, &[0]);
    judge.watch_until("both to agree", || both_say(false));
    judge.report().assert_faultless();
}

#[test]
fn two_daemons_with_one_name_are_reported() {
    let mut cluster = Cluster::new(Network::Loopback, 3);
    cluster.hosts[2].name = "h1".into();
    cluster.configure(&listing(&cluster, &[0, 2]));
    cluster.hosts[2].config = cluster.config().with_file_name("twin.toml");
    fs::copy(cluster.config(), &cluster.hosts[2].config).unwrap();
    cluster.configure(&listing(&cluster, &[0, 1]));
    start(&mut cluster, &[0, 1]);
    let mut judge = cluster.judge_of(&[0, 1]);

    cluster.hosts[2].start();
    cluster.hosts[0].await_warning("claim the name h1");
    judge.watch(SECOND / 2).report().assert_faultless();
}

#[test]
fn a_name_that_does_not_resolve_stops_nobody() {
    let mut cluster = Cluster::new(Network::Loopback, 3);
    // The label is too long for DNS, so the lookup fails without a query.
    let unknown = format!("{}.invalid", "x".repeat(64));
    let address = cluster.hosts[2].address.to_string();
    cluster.configure(&listing(&cluster, &[0, 1, 2]).replace(&address, &unknown));
    start(&mut cluster, &[0, 1]);
    let mut judge = cluster.judge_of(&[0, 1]);
    cluster.hosts[0].await_warning("cannot look up h2, will retry");

    cluster.configure(&listing(&cluster, &[0, 1, 2]));
    reload(&cluster, &mut judge, &[0, 1]);
    start(&mut cluster, &[2]);
    cluster.await_root(&mut judge, &[0, 1, 2]);
    judge.report().assert_uninterrupted();
}

/// Opening a FIFO that has no writer hangs, as a read from a dead file server does.
fn hang(path: &Path) {
    fs::remove_file(path).unwrap();
    finish(Command::new("mkfifo").arg(path)).succeeded();
}

#[test]
fn a_configuration_that_hangs_stops_neither_the_clock_nor_a_later_reload() {
    let cluster = Cluster::new(Network::Loopback, 2)
        .configured("holdover = { after = '500ms', max_age = '4s' }")
        .started();
    let (root, mut judge) = (&cluster.hosts[0], cluster.judge());
    let text = fs::read(cluster.config()).unwrap();
    hang(&cluster.config());
    root.signal(Signal::HUP);
    judge.watch_until("the reload to be given up", || {
        root.log().contains("was not read within")
    });
    fs::remove_file(cluster.config()).unwrap();
    fs::write(cluster.config(), text).unwrap();
    assert!(root.reload().contains("reloaded"));
    judge.watch(SECOND).report().assert_faultless();
}

#[test]
fn a_daemon_whose_configuration_hangs_at_its_start_can_be_stopped() {
    let mut cluster = Cluster::new(Network::Loopback, 1);
    hang(&cluster.config());
    let host = &mut cluster.hosts[0];
    host.start();
    let threads = format!("/proc/{}/task", host.pid().as_raw_nonzero());
    eventually("the read to begin", || {
        (fs::read_dir(&threads).unwrap().count() > 1).then_some(())
    });
    assert_eq!(host.stop(), Some(0));
}
