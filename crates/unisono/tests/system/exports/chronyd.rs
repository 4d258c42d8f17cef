//! chronyd as a user of `--chrony-sock`. It runs with `-x`, and without the right to set the clock.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::process::Command;

use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{Process, finish};
use unisono_testkit::eventually;
use unisono_testkit::network::Network;
use unisono_testkit::truth::Skew;

const INJECTED_NS: i64 = 250_000_000;

#[test]
#[ignore = "needs root, iproute2 and chrony"]
fn chronyd_selects_the_source_and_reports_the_injected_offset() {
    let mut cluster = Cluster::new(Network::Testnet, 2);
    let dir = cluster.hosts[1].directory.join("chrony");
    DirBuilder::new().mode(0o700).create(&dir).unwrap();
    let [config, samples, control, pid] =
        ["conf", "samples", "control", "pid"].map(|name| dir.join(name).display().to_string());
    let lines = [
        format!("refclock SOCK {samples} refid UNIS poll 0 prefer trust"),
        format!("bindcmdaddress {control}"),
        format!("pidfile {pid}"),
        "port 0\ncmdport 0\n".into(),
    ];
    fs::write(&config, lines.join("\n")).unwrap();
    cluster.hosts[1].flag(format!("--chrony-sock={samples}"));

    // Cluster time follows the root's clock. The follower's own is a second off, which must not show.
    cluster.hosts[0].skew = Skew::ahead(INJECTED_NS, 0.0);
    let cluster = cluster.started();

    let mut command = cluster.hosts[1].command("unshare");
    command
        .args(["--ipc", "setpriv", "--pdeathsig", "KILL"])
        .args(["--bounding-set", "-sys_time", "--inh-caps", "-sys_time"])
        .args(["chronyd", "-x", "-d", "-4", "-u", "root", "-f", &config]);
    let _chronyd = Process(command.spawn().unwrap());
    let ask = |what| finish(Command::new("chronyc").args(["-c", "-h", &control, what])).stdout;
    eventually("chronyd to select the source", || {
        ask("sources").starts_with("#,*,UNIS,").then_some(())
    });

    // How far chronyd finds the system clock to be slow.
    let tracking = ask("tracking");
    let offset: f64 = tracking.split(',').nth(4).unwrap().parse().unwrap();
    let error_ns = (offset * 1e9) as i64 - INJECTED_NS;
    println!("chronyd is {error_ns} ns from the injected offset");
    assert!(error_ns.abs() < 1_000_000, "{tracking}");
}
