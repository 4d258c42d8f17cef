//! A daemon that is starved, has a path too long for its settings, or cannot write its log.

use std::fs;
use std::io::{self, Write};
use std::time::Duration;

use rustix::fs::{CWD, Mode, OFlags, fcntl_setfl, mkfifoat};
use unisono_testkit::SECOND;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::Process;
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::sickness::Throttle;

#[test]
fn a_starved_daemon_starts_and_says_so() {
    let mut cluster = Cluster::new(Network::Loopback, 2);
    cluster.hosts.iter_mut().for_each(Host::start);
    let [runs, period] = [20, 100].map(Duration::from_millis);
    let _throttles = Vec::from_iter(
        cluster
            .hosts
            .iter()
            .map(|it| Throttle::start(it, runs, period)),
    );
    cluster.hosts.iter_mut().for_each(Host::await_time);
    let host = &cluster.hosts[1];
    host.await_warning("this daemon is starved");
    host.await_warning("h0 is starved");
    let doctor = host.unisono(&["doctor"]).stdout;
    assert!(doctor.contains("raise its CPU quota"), "{doctor}");
    let mut judge = cluster.judge();
    cluster.await_root(&mut judge, &[0, 1]);
    judge.watch(SECOND).report().assert_faultless();
}

#[test]
fn a_path_too_long_for_the_settings_is_named() {
    let mut cluster = Cluster::new(Network::Loopback, 2)
        .configured("holdover.max_bound = '100us'\nprobes.kernel_slack_ns = 200000");
    cluster.hosts.iter_mut().for_each(Host::start);
    cluster.hosts[1].await_warning("the path to h0 is too long for the settings");
    let doctor = cluster.hosts[1].unisono(&["doctor"]);
    assert_eq!(doctor.code, Some(1));
    assert!(
        doctor.stdout.contains("`holdover.max_bound`"),
        "{}",
        doctor.stdout
    );
}

#[test]
fn a_log_that_nobody_reads_stops_neither_the_clock_nor_the_exit() {
    let cluster = Cluster::new(Network::Loopback, 1);
    let (_reader, mut pipe) = io::pipe().unwrap();
    fcntl_setfl(&pipe, OFlags::NONBLOCK).unwrap();
    while pipe.write(b"x").is_ok() {}
    fcntl_setfl(&pipe, OFlags::empty()).unwrap();
    let host = &cluster.hosts[0];
    let mut daemon = Process(host.daemon_command().stderr(pipe).spawn().unwrap());
    host.unisono(&["wait", "--timeout", "60s"]).succeeded();
    let pid = rustix::process::Pid::from_child(&daemon.0);
    rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    assert_eq!(daemon.wait(), Some(0));
}

#[test]
fn a_fifo_in_place_of_the_restart_state_does_not_hold_up_the_start() {
    let cluster = Cluster::new(Network::Loopback, 1);
    let run_dir = cluster.hosts[0].run_dir();
    fs::create_dir(&run_dir).unwrap();
    mkfifoat(CWD, run_dir.join("testament"), Mode::RWXU).unwrap();
    cluster
        .started()
        .judge()
        .watch(SECOND / 10)
        .report()
        .assert_faultless();
}
