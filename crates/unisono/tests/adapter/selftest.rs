//! `unisono selftest` on a modeled host with two adapters.

use std::fs;

use serde_json::Value;
use unisono_testkit::adapter::Fabric;
use unisono_testkit::command::{Outcome, finish};
use unisono_testkit::program;

/// Gives the outcome, and the file that it wrote. `settings` are the model's.
fn selftest(settings: &[(&str, &str)]) -> (Outcome, Value) {
    let mut fabric = Fabric::new(1, "");
    let usual = [
        ("DEVICES", "mlx5_0,mlx5_1"),
        ("mlx5_1_LID", "2"),
        ("mlx5_1_PPM", "30"),
    ];
    usual
        .iter()
        .chain(settings)
        .for_each(|(key, value)| fabric.set(0, key, value));
    let host = &fabric.cluster.hosts[0];
    let mut command = host.command(program());
    command
        .args(["selftest", "--seconds=1", "--config"])
        .arg(&host.config);
    let outcome = finish(
        command
            .current_dir(&host.directory)
            .envs(host.environment.iter().cloned()),
    );
    let file = fs::read(host.directory.join("unisono-selftest.json")).unwrap();
    (outcome, serde_json::from_slice(&file).unwrap())
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_sound_host_passes_with_the_models_figures() {
    let (outcome, results) = selftest(&[("LATE_SENDS", "0")]);
    let text = outcome.succeeded().stdout;
    println!("{text}");
    assert!(text.contains("Verdict: sound") && !text.contains("after their packet"));
    let figure = |path| results.pointer(path).unwrap().as_i64().unwrap();
    assert!((1800..5000).contains(&figure("/ports/0/read_ns/0")));
    assert!((500..10_000).contains(&figure("/ports/1/send_lag_ns/0")));
    assert!((1800..2300).contains(&figure("/pairs/0/delay_ns/0/0")));
    assert!(figure("/pairs/0/error_ns").abs() < 200);
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn each_fault_is_named_with_its_adapter() {
    for (setting, value, verdict, words) in [
        ("STAMP_OFFSET_NS", "40000000", "faulty", "another counter"),
        ("STAMP_OFFSET_NS", "50000", "faulty", "another counter"),
        ("EARLY_RECEIVE_NS", "5000", "faulty", "before it was sent"),
        ("CLAIMED_KHZ", "156", "faulty", "claims 156 kHz"),
        ("PAGE_KIB", "64", "faulty", "pages are 4 KiB"),
        ("REFUSE", "timestamp-cq", "faulty", "refuses timestamped"),
        ("LOSS", "0.1", "faulty", "are lost"),
        (
            "LATE_SENDS",
            "0.05",
            "sound",
            "after their packet has arrived",
        ),
        ("PCIE_NS", "20000", "sound", "which is slow"),
        ("DELAY_NS", "6000", "sound", "are unequal"),
        ("FABRIC", "switch", "sound", "reaches no other port"),
        ("PORT_STATE", "1", "sound", "is down"),
    ] {
        let (outcome, results) =
            selftest(&[("LATE_SENDS", "0"), (&format!("mlx5_1_{setting}"), value)]);
        let mut lines = outcome.stdout.lines().filter(|it| !it.starts_with("ok"));
        let is_named = lines.any(|it| it.contains(words) && it.contains("mlx5_1"));
        assert!(is_named, "{setting}: {}", outcome.stdout);
        assert_eq!(results["selftest"], verdict, "{}", outcome.stdout);
        assert_eq!(outcome.code, Some(i32::from(verdict == "faulty")));
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn stamps_that_were_never_seen_are_not_called_sound() {
    for (setting, verdict) in [("LOSS", "faulty"), ("EFA", "unstamped")] {
        let (outcome, results) = selftest(&[(setting, "1")]);
        assert_eq!(results["selftest"], verdict, "{}", outcome.stdout);
    }
}
