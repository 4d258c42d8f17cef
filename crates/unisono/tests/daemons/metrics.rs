//! The metrics of real daemons.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream, UdpSocket};

use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::network::Network;
use unisono_testkit::scrape::{Scrape, address, exchange, with_metrics};
use unisono_testkit::{SECOND, eventually};

#[test]
fn metrics_follow_a_host_through_a_failover_to_stale() {
    let cluster = Cluster::new(Network::Loopback, 3);
    let mut cluster = with_metrics(cluster.configured("holdover.max_age = '8s'")).started();
    let root = cluster.await_root(&mut cluster.judge(), &[0, 1, 2]).place;
    let (place, other) = ((root + 1) % 3, (root + 2) % 3);
    let (host, truth) = (&cluster.hosts[place], cluster.hosts[root].skew);

    let offset = (host.skew.system_ns() - truth.system_ns()) as f64 / 1e9;
    let drift = (host.skew.ppm - truth.ppm) / 1e6;
    let before = Scrape::until(host, "the injected errors", |scrape| {
        let near = |name, truth: f64, within| {
            scrape
                .get(name)
                .is_some_and(|value| (value - truth).abs() < within)
        };
        scrape.is("synced")
            && near("system_offset_seconds", offset, 0.1)
            && near("drift_ratio", drift, 1e-5)
            && near("bound_seconds", 1e-3, 1e-3 - 1e-7)
            && scrape.get(&format!("info host=h{place} parent=h{root}")) == Some(1.0)
    });

    let malformed = "packets_rejected_total cause=malformed";
    assert_eq!(before.get(malformed), Some(0.0));
    let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
    stranger.send_to(b"hello", host.address).unwrap();
    Scrape::until(host, malformed, |scrape| scrape.get(malformed) == Some(1.0));

    cluster.hosts[root].kill();
    Scrape::until(&cluster.hosts[place], "the failover", |scrape| {
        let changes = ["root_changes_total", "parent_changes_total"];
        changes
            .iter()
            .all(|name| scrape.get(name) > before.get(name))
            && scrape.get(&format!("link_up peer=h{root}")) != Some(1.0)
    });

    // Every parent is gone. The status, the metrics and the exit code all say so.
    cluster.hosts[other].kill();
    let host = &cluster.hosts[place];
    Scrape::until(host, "holdover", |scrape| scrape.is("holdover"));
    let stale = Scrape::until(host, "stale", |scrape| scrape.is("stale"));
    assert_eq!(stale.get("state state=synced"), Some(0.0));
    for name in [
        "bound_seconds",
        "estimated_error_seconds",
        "system_offset_seconds",
    ] {
        assert_eq!(stale.get(name), None, "{name}");
    }
    let status = host.unisono(&["status", "--json"]);
    assert_eq!(
        (status.code, &status.json()["state"]),
        (Some(1), &"stale".into())
    );
}

#[test]
fn the_sweep_makes_no_series() {
    let cluster = Cluster::with_layout(Network::Loopback, 5, "star");
    let cluster =
        with_metrics(cluster.configured("probes.sweep_rate = 16\nfailover.candidates = 3"))
            .started();
    let host = &cluster.hosts[3];
    eventually("the sweep to reach h4", || {
        let status = host.try_status()?;
        let mut links = status["links"].as_array()?.iter();
        let is_swept = links.any(|link| link["peer"] == "h4" && link["outbound"].is_object());
        is_swept.then_some(())
    });
    let scrape = Scrape::until(host, "a link of its own", |scrape| {
        scrape.get("link_loss_ratio from=h3").is_some()
    });
    assert!(!scrape.0.contains("\"h4\""), "{scrape:?}");
}

#[test]
fn metrics_outlast_bad_clients_and_a_fresh_start() {
    let mut cluster = with_metrics(Cluster::new(Network::Loopback, 2));
    let host = &mut cluster.hosts[1];
    let taken = TcpListener::bind(address(host)).unwrap();
    finish(&mut host.daemon_command()).refused(&["cannot serve metrics", "--metrics"]);
    drop(taken);
    let wrong = host.unisono(&["run", "--config=none", "--metrics=9477"]);
    assert!(wrong.code == Some(2) && wrong.stderr.contains("127.0.0.1:9477"));

    let cluster = cluster.started();
    let (host, mut judge) = (&cluster.hosts[1], cluster.judge());
    let endless = format!("GET /metrics HTTP/1.1\r\nX: {:x<16384}", "");
    for (request, status) in [
        ("GET /metrics?from=test HTTP/1.0\n\n", 200),
        ("\x16\x03\x01\x02", 400),
        ("GET / HTTP/1.1\r\n\r\n", 404),
        ("POST /metrics HTTP/1.1\r\n\r\n", 405),
        (&endless[..16384], 431),
    ] {
        let reply = exchange(host, request.as_bytes()).unwrap();
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{reply}");
    }

    let before = host.usage().descriptors;
    let slow = Vec::from_iter((0..100).map(|_| {
        let mut stream = TcpStream::connect(address(host)).unwrap();
        stream.write_all(b"GET /metr").unwrap();
        stream
    }));
    Scrape::until(host, "a scrape", |_| true);
    // The scrape was answered while slow clients were still connected, and their number is limited.
    assert!((before + 10..before + 80).contains(&host.usage().descriptors));
    judge.watch(SECOND / 5).report().assert_faultless();
    eventually("the slow clients to be thrown out", || {
        (host.usage().descriptors < before + 10).then_some(())
    });
    drop(slow);

    let _open = TcpStream::connect(address(host)).unwrap();
    fs::remove_dir_all(host.run_dir()).unwrap();
    eventually("a fresh start", || {
        (host.log().matches("metrics are at").count() == 2).then_some(())
    });
    Scrape::until(host, "the new daemon", |scrape| scrape.is("synced"));
}
