//! Histories across boots and time namespaces.

use std::fs;
use std::process::Command;
use std::thread::sleep;

use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::Outcome;
use unisono_testkit::convert::{convert, feed};
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::truth::{Skew, monotonic_ns, raw_ns, realtime_ns};
use unisono_testkit::{SECOND, program};

const BOOTS: [&str; 2] = [
    "11111111-aaaa-4aaa-8aaa-111111111111",
    "22222222-bbbb-4bbb-8bbb-222222222222",
];

/// Runs a lone daemon with a true clock under `wrapper`, and gives the monotonic and the system
/// clock's readings in the middle of its history.
fn record(host: &mut Host, wrapper: &[&str]) -> [i64; 2] {
    host.skew = Skew::default();
    host.wrapper = wrapper.iter().map(|word| word.to_string()).collect();
    host.start();
    host.await_state("synced");
    sleep(SECOND);
    let readings = [monotonic_ns(), realtime_ns()];
    sleep(SECOND);
    assert_eq!(host.stop(), Some(0));
    fs::remove_dir_all(host.run_dir()).unwrap();
    readings
}

/// A lone root's time is its system clock's.
#[track_caller]
fn assert_gives(outcome: Outcome, system_ns: i64) {
    let estimate_ns = outcome.succeeded().json()["times"][0]["estimate_ns"].as_i64();
    assert!((estimate_ns.unwrap() - system_ns).abs() < 200_000_000);
}

#[test]
#[ignore = "needs root"]
fn a_monotonic_reading_is_not_converted_on_the_next_boot() {
    let mut cluster = Cluster::new(Network::Loopback, 1);
    let (host, began_ns) = (&mut cluster.hosts[0], raw_ns());
    let [[monotonic_ns, system_ns], _] = BOOTS.map(|boot| {
        let id = host.directory.join(boot);
        fs::write(&id, format!("{boot}\n")).unwrap();
        // Each boot's uptime starts where the first one's did.
        let back = format!("--monotonic=-{}", (raw_ns() - began_ns) / 1_000_000_000);
        let script = r#"mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@""#;
        record(
            host,
            &[
                "unshare",
                "-mT",
                &back,
                "sh",
                "-c",
                script,
                id.to_str().unwrap(),
            ],
        )
    });
    let (state, reading) = (host.state_dir(), monotonic_ns.to_string());
    convert(&state, &["--clock", "monotonic"], &reading).refused(&["--boot", BOOTS[0], BOOTS[1]]);
    let flags = ["--json", "--clock", "monotonic", "--boot", BOOTS[0]];
    assert_gives(convert(&state, &flags, &reading), system_ns);
}

#[test]
#[ignore = "needs root"]
fn a_time_namespace_is_not_taken_for_a_step() {
    let mut cluster = Cluster::new(Network::Loopback, 1);
    let host = &mut cluster.hosts[0];
    let [_, system_ns] = record(host, &["unshare", "--time", "--monotonic=-30"]);
    for offset in ["--monotonic=0", "--monotonic=-30", "--monotonic=500"] {
        let mut command = Command::new("unshare");
        command.args([
            "--time",
            offset,
            program(),
            "convert",
            "--json",
            "--history",
        ]);
        let outcome = feed(command.arg(host.state_dir()), &system_ns.to_string());
        assert_gives(outcome, system_ns);
    }
}
