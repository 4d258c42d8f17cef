//! Daemons and readers in time namespaces, on a host whose counter is `CLOCK_MONOTONIC_RAW`.

use std::fs;
use std::process::Command;

use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::{eventually, program};

const CLOCKSOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

/// Starts a daemon that sees the clocksource `kvm-clock`, and a monotonic clock this far ahead.
fn start(host: &mut Host, offset_s: i64) {
    let file = host.directory.join("clocksource");
    fs::write(&file, "kvm-clock\n").unwrap();
    host.wrapper = [
        "unshare",
        "--mount",
        "--time",
        &format!("--monotonic={offset_s}"),
        "--kill-child",
        "sh",
        "-c",
        &format!(r#"mount --bind "$0" {CLOCKSOURCE} && exec "$@""#),
        file.to_str().unwrap(),
    ]
    .map(String::from)
    .into();
    host.start();
    let status = eventually("a daemon", || host.try_status());
    assert_eq!(status["counter"], "monotonic-raw");
}

fn stop(host: &mut Host) {
    host.kill();
    // The daemon ends a moment after its wrapper.
    let page = host.run_dir().join("page");
    finish(Command::new("flock").arg(page).arg("true")).succeeded();
}

/// A read in a new time namespace must lie between two reads of `judge`, which is in none.
#[track_caller]
fn assert_true(host: &Host, offset_s: i64, judge: &Host) {
    let unisono = |args: &[&str]| {
        let mut command = Command::new("unshare");
        command.args(["--time", &format!("--monotonic={offset_s}"), "--fork"]);
        command.arg(program()).args(args);
        finish(command.arg("--run-dir").arg(host.run_dir())).succeeded()
    };
    unisono(&["wait", "--timeout=30s"]);
    let clock = judge.clock();
    let (before, time, after) = (clock.now(), unisono(&["now", "--json"]), clock.now());
    let [earliest, latest] = ["earliest_ns", "latest_ns"].map(|key| time.json()[key].as_i64());
    let miss = (earliest.unwrap() - after.unwrap().latest_ns)
        .max(before.unwrap().earliest_ns - latest.unwrap());
    assert!(miss <= 0, "{miss} ns wrong, with an offset of {offset_s} s");
}

#[test]
#[ignore = "needs root"]
fn a_reader_gets_the_right_time_whichever_namespaces_it_and_the_daemon_are_in() {
    let mut cluster = Cluster::new(Network::Loopback, 2);
    let [root, host] = &mut cluster.hosts[..] else {
        unreachable!()
    };
    root.start();
    root.await_time();
    // Each daemon takes over the page and the restart state of one in another namespace.
    for daemon_s in [0, 5, -3] {
        start(host, daemon_s);
        for reader_s in [0, 5, -3, 86_400] {
            assert_true(host, reader_s, root);
        }
        stop(host);
    }
}

#[test]
#[ignore = "needs root"]
fn a_root_that_restarts_in_another_namespace_never_continues_its_timeline_wrongly() {
    let mut cluster = Cluster::new(Network::Loopback, 1);
    let host = &mut cluster.hosts[0];
    start(host, 0);
    host.await_time();
    stop(host);
    start(host, 5);
    host.await_state("synced");
    let clock = host.clock();
    let time = eventually("the time", || clock.now().ok());
    let ahead_ns = time.estimate_ns - host.skew.system_ns();
    assert!(ahead_ns < 1_000_000_000, "{ahead_ns} ns ahead");
    assert!(host.log().contains("time namespace"));
}
