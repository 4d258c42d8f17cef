//! Open clusters, which hosts join under their own names.

use std::fs;
use std::net::UdpSocket;

use unisono_api::config::Config;
use unisono_core::HostId;
use unisono_core::wire::{self, Admission, Application, Batch, Header, Kind};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::unisono;
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::{PATIENCE, SECOND, eventually};

/// The names of the synced hosts, as `host` shows them.
fn synced(host: &Host) -> Vec<String> {
    let all = host.unisono(&["status", "--all", "--json"]).json();
    let rows = all["hosts"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["state"] == "synced");
    let mut names = Vec::from_iter(rows.map(|row| row["name"].as_str().unwrap().to_owned()));
    names.sort();
    names
}

#[test]
fn unlisted_hosts_join_show_everywhere_and_outlast_a_failover_and_a_reload() {
    let mut cluster = Cluster::with_layout(Network::Loopback, 6, "tree")
        .opened(3)
        .started();
    let mut judge = cluster.judge();
    let names = Vec::from_iter(cluster.hosts.iter().map(|host| host.name.clone()));
    for host in [&cluster.hosts[1], &cluster.hosts[5]] {
        eventually("every host to show", || {
            (synced(host) == names).then_some(())
        });
    }
    let joined = &cluster.hosts[4];
    judge.watch_until("five candidates", || {
        let status = joined.status();
        let candidates = status["candidates"].as_array().unwrap();
        candidates.len() == 5 && candidates[..3] == ["h0", "h1", "h2"]
    });
    assert!(joined.reload().contains("reloaded"));
    let config = cluster.config();
    let doctor = joined.unisono(&[
        "doctor",
        "--config",
        config.to_str().unwrap(),
        "--name",
        "h4",
    ]);
    assert!(
        !doctor.stdout.contains("no host is called"),
        "{}",
        doctor.stdout
    );

    let root = cluster.await_root(&mut judge, &[0, 1, 2, 3, 4, 5]).place;
    cluster.hosts[root].kill();
    cluster.hosts[3].restart();
    cluster.await_root(&mut judge, &Vec::from_iter((0..6).filter(|&it| it != root)));
    judge.watch(SECOND).report().assert_uninterrupted();
}

#[test]
fn a_new_host_joins_through_any_host_once_all_listed_ones_are_gone() {
    let mut cluster = Cluster::new(Network::Loopback, 6).opened(2);
    // The first to join takes `network.port`, which is the default for --join too.
    for places in [0..3, 3..5] {
        cluster.hosts[places.clone()]
            .iter_mut()
            .for_each(Host::start);
        cluster.hosts[places].iter_mut().for_each(Host::await_time);
    }
    let mut judge = cluster.judge_of(&[2, 3, 4]);
    let joined = &cluster.hosts[2];
    judge.watch_until("three candidates", || {
        joined.status()["candidates"].as_array().unwrap().len() == 3
    });
    for listed in &mut cluster.hosts[..2] {
        listed.unisono(&["retire"]).succeeded();
        listed.kill();
    }
    cluster.await_root(&mut judge, &[2, 3, 4]);
    judge.report().assert_uninterrupted();

    let new = &mut cluster.hosts[5];
    new.start();
    new.await_warning("pass --join");
    new.flag("--join=localhost").restart();
    new.await_time();
    let mut judge = cluster.judge_of(&[2, 3, 4, 5]);
    judge.watch(SECOND).report().assert_uninterrupted();
}

#[test]
fn a_second_host_of_one_name_is_told_so_and_joins_once_the_first_is_gone() {
    let mut cluster = Cluster::new(Network::Loopback, 3).opened(1);
    cluster.hosts[2].name = "H1".into();
    cluster.hosts[..2].iter_mut().for_each(Host::start);
    cluster.hosts[1].await_time();
    let mut judge = cluster.judge_of(&[0, 1]);
    cluster.hosts[2].start();
    cluster.hosts[2].await_warning("another running host is called H1");
    assert_eq!(cluster.hosts[2].status()["state"], "starting");
    cluster.await_root(&mut judge, &[0, 1]);
    judge.report().assert_uninterrupted();
    cluster.hosts[1].kill();
    cluster.hosts[2].await_time();
}

#[test]
fn a_host_that_cannot_join_says_why() {
    // Only the second host's copy of the file is open.
    let mut cluster = Cluster::new(Network::Loopback, 2).opened(1);
    let open = cluster.config().with_file_name("open.toml");
    fs::copy(cluster.config(), &open).unwrap();
    cluster.configure("open = false");
    let [closed, open_path] = [&cluster.config(), &open].map(|it| it.to_str().unwrap().to_owned());
    for (config, name, words) in [
        (&closed, "h1", "`open = true`"),
        (&open_path, "a b", "not a host name"),
    ] {
        let refusal = cluster.hosts[1].unisono(&["run", "--config", config, "--name", name]);
        assert!(
            refusal.code == Some(1) && refusal.stderr.contains(words),
            "{refusal:?}"
        );
    }
    cluster.hosts[1].config = open;
    cluster.hosts.iter_mut().for_each(Host::start);
    cluster.hosts[1].await_warning("cannot join: none of h0 answers");
}

#[test]
fn init_opens_a_new_file_or_one_that_exists() {
    let directory = tempfile::tempdir().unwrap();
    let is_open = |args: &[&str]| {
        unisono(directory.path(), args).succeeded();
        Config::load(&directory.path().join("cluster.toml"))
            .unwrap()
            .roster
            .is_open()
    };
    assert!(!is_open(&["init", "a", "b"]));
    assert!(is_open(&["init", "--force", "--open"]));
    assert!(is_open(&["init", "--force", "a", "c"]));
}

#[test]
fn an_address_gets_only_a_smaller_packet_until_it_has_echoed_its_own_cookie() {
    let mut cluster = Cluster::new(Network::Loopback, 1).opened(1);
    cluster.hosts[0].start();
    cluster.hosts[0].await_time();
    let (root, config) = (&cluster.hosts[0], Config::load(&cluster.config()).unwrap());
    let [own, other] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let apply = |socket: &UdpSocket, cookie| {
        let (key, mut batch) = (config.roster.key(), Batch::default());
        let header = Header::new(Kind::APPLY, HostId::of("x"), HostId::of("h0"), [7, cookie]);
        batch.push(key, &header, |it| {
            Application {
                name: "x",
                failures: 0,
            }
            .write(it)
        });
        let sent = socket
            .send_to(batch.packets().next().unwrap(), root.address)
            .unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut answer = [0; wire::MAX_PACKET_LEN];
        let length = socket.recv(&mut answer).unwrap();
        let (header, records) = wire::open(key, &answer[..length]).unwrap();
        (
            header.nonce,
            Admission::read(&records).is_some(),
            length < sent,
        )
    };
    let (cookie, is_judged, is_smaller) = apply(&own, 0);
    assert!(!is_judged && is_smaller);
    assert!(matches!(apply(&other, cookie), (_, false, true)));
    assert!(!root.unisono(&["status", "--all"]).stdout.contains("\nx "));
    assert!(matches!(apply(&own, cookie), (_, true, _)));
    eventually("it to show", || {
        root.unisono(&["status", "--all"]).stdout.find("\nx ")
    });
}
