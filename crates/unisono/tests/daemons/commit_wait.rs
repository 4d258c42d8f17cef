//! The example of commit wait, as two processes on two hosts with wrong clocks.

use std::io::{BufRead, BufReader, read_to_string};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use unisono_testkit::checkout;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{Process, finish};
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::truth::realtime_ns;

/// After `cargo test --workspace` there is nothing left to build.
fn build_example() -> PathBuf {
    let output = Command::new(env!("CARGO"))
        .current_dir(checkout())
        .args(["build", "--offline", "--workspace", "--message-format=json"])
        .args(["--example", "commit_wait"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let mut messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let executable =
        messages.find_map(|message| Some(message.ok()?["executable"].as_str()?.into()));
    executable.unwrap()
}

#[test]
fn commits_are_out_of_order_by_the_system_clocks_and_in_order_by_unisono() {
    let example = build_example();
    // One host's bound is wider than a message takes, so that the order depends on the wait.
    let cluster = Cluster::new(Network::Loopback, 2)
        .configured("probes = { kernel_slack_ns = 500_000, user_slack_ns = 500_000 }")
        .started();
    let side = |host: &Host, role: &str, address: &str| {
        let skew_ms = (host.skew.system_ns() - realtime_ns()) / 1_000_000;
        let mut command = Command::new(&example);
        command
            .args([role, address, &skew_ms.to_string()])
            .env("UNISONO_RUN_DIR", host.run_dir());
        command
    };
    let mut listen = side(&cluster.hosts[0], "listen", "127.0.0.1:0");
    let mut listener = Process(listen.stdout(Stdio::piped()).spawn().unwrap());
    let (mut output, mut first) = (
        BufReader::new(listener.0.stdout.take().unwrap()),
        String::new(),
    );
    output.read_line(&mut first).unwrap();
    let address = first.trim().strip_prefix("listening on ").unwrap();

    let behind = finish(&mut side(&cluster.hosts[1], "connect", address)).succeeded();
    assert_eq!(listener.wait(), Some(0));
    let ahead = read_to_string(output).unwrap();
    let anomalies = |output: &str, clock: &str| -> u32 {
        let (_, count) = output.split_once(clock).unwrap();
        count.split_once(" of 200").unwrap().0.parse().unwrap()
    };
    assert!(
        anomalies(&behind.stdout, "system clock: ") > 100,
        "{behind:?}"
    );
    assert_eq!(anomalies(&behind.stdout, "unisono: "), 0);
    assert_eq!(anomalies(&ahead, "unisono: "), 0);
}
