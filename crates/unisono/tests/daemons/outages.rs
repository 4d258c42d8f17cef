//! Daemons that die, stop and come back, under readers that stay open.

use rustix::process::Signal;
use unisono_client::Error;
use unisono_testkit::cluster::{Cluster, Root};
use unisono_testkit::network::Network;
use unisono_testkit::{SECOND, eventually};

const SHORT_HOLDOVER: &str = "holdover = { after = '500ms', max_age = '4s' }";

#[test]
fn an_open_reader_outlasts_restarts_and_pauses() {
    let mut cluster = Cluster::new(Network::Loopback, 2).started();
    let mut judge = cluster.judge();
    let child = &mut cluster.hosts[1];
    judge.watch(SECOND / 5);

    child.restart();
    judge.watch_until("the new daemon", || {
        child.unisono(&["status"]).code == Some(0)
    });
    child.signal(Signal::STOP);
    judge.watch(SECOND / 2);
    child.signal(Signal::CONT);
    judge.watch(SECOND / 2).report().assert_faultless();

    assert_eq!(child.stop(), Some(0));
    judge.watch(SECOND / 5).report().assert_faultless();
}

#[test]
fn a_dead_daemons_bound_grows_then_reads_fail_until_it_is_back() {
    let cluster = Cluster::new(Network::Loopback, 2).configured(SHORT_HOLDOVER);
    let mut cluster = cluster.started();
    let (mut judge, clock) = (cluster.judge(), cluster.hosts[1].clock());
    let child = &mut cluster.hosts[1];
    child.kill();

    let mut widths = Vec::new();
    let error = eventually("the page to expire", || {
        judge.round();
        let time = clock.now();
        time.map(|time| widths.push(time.latest_ns - time.earliest_ns))
            .err()
    });
    assert!(matches!(error, Error::Expired), "{error}");
    assert!(widths.first() < widths.last(), "{widths:?}");
    judge.report().assert_promise_kept();
    child.unisono(&["now"]).refused(&["expired"]);
    child.unisono(&["status"]).refused(&["no daemon answers"]);

    child.start();
    eventually("the open reader to work again", || clock.now().ok());
    judge.watch(SECOND / 5).report().assert_faultless();
}

#[test]
fn a_dead_parent_gives_holdover_then_stale() {
    let cluster = Cluster::new(Network::Loopback, 2).configured(SHORT_HOLDOVER);
    let mut cluster = cluster.started();
    let mut judge = cluster.judge();
    cluster.hosts[0].kill();

    let child = &cluster.hosts[1];
    let holdover = child.await_state("holdover").succeeded();
    assert!(holdover.json()["bound_ns"].as_i64().unwrap() > 0);
    judge.watch(SECOND / 5).report().assert_promise_kept();

    let stale = child.await_state("stale");
    assert_eq!(stale.code, Some(1));
    assert!(stale.stderr.contains("stale"), "{stale:#?}");
    child.unisono(&["now"]).refused(&["unisono status"]);

    cluster.hosts[0].start();
    cluster.hosts[0].await_time();
    cluster.hosts[1].await_state("synced").succeeded();
    judge.watch(SECOND / 5).report().assert_faultless();
}

#[test]
fn with_every_parent_gone_status_and_exit_codes_say_stale() {
    let cluster = Cluster::new(Network::Loopback, 4).configured(SHORT_HOLDOVER);
    let mut cluster = cluster.started();
    let mut judge = cluster.judge();
    let first = cluster.await_root(&mut judge, &[0, 1, 2, 3]);
    let root = first.place;
    cluster.hosts[(root + 1) % 3].kill();
    cluster.hosts[(root + 2) % 3].kill();

    // A root that lost its majority goes stale, as its follower does.
    for host in [&cluster.hosts[3], &cluster.hosts[root]] {
        judge.watch_until("the time to expire", || host.clock().now().is_err());
        assert_eq!(host.await_state("stale").code, Some(1));
        let text = host.unisono(&["status"]);
        assert!(
            text.code == Some(1) && text.stdout.contains("stale"),
            "{text:#?}"
        );
        host.unisono(&["now"]).refused(&["unisono status"]);
        host.unisono(&["wait", "--timeout=100ms"]).refused(&[]);
        assert!(host.log().contains("WARN stale"));
    }

    cluster.hosts[(root + 1) % 3].start();
    let next = cluster.await_root(&mut judge, &[root, (root + 1) % 3, 3]);
    let report = judge.watch(SECOND / 5).report();
    report.assert_promise_kept();
    // The old root goes on with its own clock if it wins the very next term.
    assert_eq!(
        report.timelines.len(),
        if next
            == (Root {
                term: first.term + 1,
                ..first
            })
        {
            1
        } else {
            2
        }
    );
}
