//! What release 0.1.0 stored still opens, and its values have their effect.
//!
//! inputs/README.md says how each file was made.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use serde_json::{Value, json};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{Outcome, unisono};
use unisono_testkit::convert::convert;
use unisono_testkit::job::Home;
use unisono_testkit::network::Network;
use unisono_testkit::truth::{monotonic_ns, realtime_ns};
use unisono_testkit::{eventually, stored};

fn text(name: &str) -> String {
    fs::read_to_string(stored(name)).unwrap()
}

#[track_caller]
fn run(args: &[&str]) -> Outcome {
    unisono(&stored(""), args)
}

fn write_key(path: &Path, key: &str) {
    fs::write(path, key).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
}

/// The stored configuration and key. Only the hosts differ, since they need free ports.
fn stored_cluster() -> Cluster {
    let cluster = Cluster::new(Network::Loopback, 3);
    fs::copy(stored("cluster.toml"), cluster.config()).unwrap();
    write_key(&cluster.key(), &text("cluster.key"));
    let hosts = cluster.hosts.iter();
    let hosts = Vec::from_iter(hosts.map(|host| format!("{}={}", host.name, host.address)));
    cluster.configured(&format!("hosts = {hosts:?}"))
}

/// A later release may add keys, but every stored one must keep its value.
#[track_caller]
fn assert_includes(found: &Value, stored: &Value, path: &str) {
    match stored {
        Value::Object(entries) => {
            for (key, value) in entries {
                assert_includes(&found[key], value, &format!("{path}.{key}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(found.as_array().map(Vec::len), Some(items.len()), "{path}");
            for (place, item) in items.iter().enumerate() {
                assert_includes(&found[place], item, &format!("{path}[{place}]"));
            }
        }
        _ => assert_eq!(found, stored, "{path}"),
    }
}

#[test]
fn a_configuration_gives_the_same_addresses_and_layout() {
    let directory = tempfile::tempdir().unwrap();
    fs::copy(stored("cluster.toml"), directory.path().join("c.toml")).unwrap();
    write_key(&directory.path().join("cluster.key"), &text("cluster.key"));
    let table = unisono(directory.path(), &["check", "--config=c.toml"]).succeeded();
    let rows = table.stdout.lines().skip(1);
    assert_eq!(
        Vec::from_iter(rows.map(|row| Vec::from_iter(row.split_whitespace()).join(" "))),
        [
            "h0 127.77.14.1 17477 - -",
            "h1 127.77.14.2 17477 h0 h2",
            "h2 127.77.14.3 17478 h0 h1",
            "h3 127.77.14.4 17477 h2 h4",
            "h4 127.77.14.5 17477 h0 h1",
        ]
    );
}

#[test]
fn a_configuration_gives_a_daemon_the_same_settings() {
    let mut cluster = stored_cluster();
    let record = cluster.hosts[2].directory.join("record");
    cluster.hosts[2].flag(format!("--record={}", record.display()));
    let mut cluster = cluster.started();
    let host = &mut cluster.hosts[2];
    assert_eq!(host.status()["links"][0]["timestamps"], "user");
    assert_eq!(host.stop(), Some(0));
    assert!(!host.state_dir().join("history").exists());

    // A record starts with the settings that its daemon ran with.
    let [now, then] = [record, stored("h3.record")].map(|path| {
        let record = fs::read_to_string(path).unwrap();
        serde_json::from_str::<Value>(record.lines().next().unwrap()).unwrap()["settings"].take()
    });
    assert_eq!(then["clock"]["wander_ppm"], 30.5);
    assert_includes(&now, &then, "settings");
}

#[test]
fn a_key_counts_to_its_last_digit() {
    let mut cluster = stored_cluster();
    let key = text("cluster.key");
    let (start, last) = key.trim().split_at(63);
    let other = cluster.hosts[2].directory.join("cluster.toml");
    fs::copy(cluster.config(), &other).unwrap();
    let digit = if last == "0" { '1' } else { '0' };
    write_key(&other.with_extension("key"), &format!("{start}{digit}\n"));
    cluster.hosts[2].config = other;

    cluster.hosts.iter_mut().for_each(|host| host.start());
    cluster.await_root(&mut cluster.judge_of(&[0, 1]), &[0, 1]);
    let status = eventually("a packet with the wrong key", || {
        let status = cluster.hosts[2].try_status()?;
        (status["packets"]["rejected"]["forged"].as_u64()? > 0).then_some(status)
    });
    assert_eq!(status["state"], "starting");
}

#[test]
fn a_vote_keeps_its_term_from_being_used_again() {
    const STORED_TERM: u64 = 6;
    let mut cluster = stored_cluster();
    let state_dir = cluster.hosts[0].state_dir();
    fs::create_dir(&state_dir).unwrap();
    fs::copy(stored("h0.ballot"), state_dir.join("h0.ballot")).unwrap();
    // With h2 absent, no root is elected without h0. A new cluster would start at term 2.
    cluster.hosts[..2].iter_mut().for_each(|host| host.start());
    let root = cluster.await_root(&mut cluster.judge_of(&[0, 1]), &[0, 1]);
    assert!(root.term > STORED_TERM, "{root:?}");
}

#[test]
fn a_scenario_keeps_its_values_and_its_faults_and_limits_apply() {
    let printed = run(&["sim", "scenario.toml", "--print"]).succeeded().stdout;
    let [now, then] = [printed, text("scenario.toml")].map(|text| toml::from_str(&text).unwrap());
    assert_includes(&now, &then, "scenario");

    let outcome = run(&["sim", "scenario.toml", "--json"]);
    let figures = outcome.json();
    // The reboot of all hosts ends the first timeline.
    let expected = json!({"nodes": 5, "seed": 7, "timelines": 2, "violations": 0});
    assert_includes(&figures, &expected, "figures");
    // No bound is narrower than the delay of 40 µs, so the limit of 20 µs is missed.
    assert!(figures["median_bound_ns"].as_f64().unwrap() > 40_000.0);
    assert_eq!(outcome.code, Some(1));
    assert!(outcome.stderr.contains("`limits.median_bound_ns` = 20000"));
}

/// Starts a daemon on a new timeline beside these words of a ClockBound timeline file, and gives
/// the time for which it says that it holds its clients back.
fn held_back_ns(mut words: [i64; 5]) -> i64 {
    // A file counts only on the boot that it names.
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    words[3] = u128::from_str_radix(&boot.trim().replace('-', ""), 16).unwrap() as i64;
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let bytes = words.map(i64::to_ne_bytes).concat();
    fs::write(directory.path().join("unisono-timeline"), bytes).unwrap();

    let mut cluster = Cluster::new(Network::Loopback, 1);
    let host = &mut cluster.hosts[0];
    host.flag(format!("--clockbound-dir={}", directory.path().display()));
    host.flag("--clockbound-time=cluster");
    host.flag("--clockbound-slew-ppm=500").start();
    eventually("the clients to be held back", || {
        let log = host.log();
        let (_, rest) = log.split_once("ClockBound's status is unknown for ")?;
        Some(rest.split_once(" s,")?.0.parse::<i64>().unwrap() * 1_000_000_000)
    })
}

#[test]
fn a_clockbound_timeline_holds_a_new_one_back_until_both_of_its_times() {
    const TOLERANCE_NS: i64 = 100_000_000_000;
    const HIGHEST_GIVEN_NS: i64 = 4_952_160_159_754_135_530;
    const VOID_AT_UPTIME_NS: i64 = 630_729_827_132_527_823;
    let bytes = fs::read(stored("unisono-timeline")).unwrap();
    let mut words: [i64; 5] =
        std::array::from_fn(|word| i64::from_le_bytes(*bytes[8 * word..].first_chunk().unwrap()));
    let miss_ns = held_back_ns(words) - (HIGHEST_GIVEN_NS - realtime_ns());
    assert!(miss_ns.abs() < TOLERANCE_NS, "{miss_ns}");

    // The first wait is the longer one, and hides the second.
    words[0] = 0;
    let miss_ns = held_back_ns(words) - (VOID_AT_UPTIME_NS - monotonic_ns());
    assert!(miss_ns.abs() < TOLERANCE_NS, "{miss_ns}");
}

/// convert.rs checks the readings of the system clock.
#[test]
fn a_history_keeps_its_monotonic_clock_timeline_and_root() {
    for (host, then) in [
        (
            "a",
            [
                1798259750602512181,
                1798259750602511783,
                1798259750602512573,
            ],
        ),
        (
            "b",
            [
                1798259750352512187,
                1798259750352510849,
                1798259750352513525,
            ],
        ),
    ] {
        let flags = ["--host", host, "--clock=monotonic"];
        let line = convert(&stored("history"), &flags, "1900000000000").succeeded();
        let now = line.stdout.split_whitespace();
        let now = Vec::from_iter(now.map(|word| word.parse::<i64>().unwrap()));
        assert_eq!(now[3], 3_060_711_389_314_003, "the timeline");
        for (now, then) in now.into_iter().zip::<[i64; 3]>(then) {
            assert!((now - then).abs() <= 2, "{now} was {then}");
        }
    }
    let report = run(&["report", "--history=history", "--out=-"]).succeeded();
    for words in ["2 of 2", "Root, in term 2", "±1.20 µs", "561 ns"] {
        assert!(report.stdout.contains(words), "{words}");
    }
}

#[test]
fn a_record_replays_to_the_bounds_that_it_holds() {
    let summary = run(&["replay", "h3.record", "--json"]).succeeded().json();
    let edge = |peer: &str, probes: [u32; 2], fits: u32| {
        json!({"peer": peer, "stamps": "user", "probes_ab": probes[0], "probes_ba": probes[1],
            "agreement": {"compared": fits, "differing": {"count": 0}}})
    };
    let expected = json!({
        "record": {"host": "h3", "release": "0.1.0", "started": "2026-12-29T16:02:22.575Z",
            "end": "stopped", "lost_steps": 0, "unknown_settings": []},
        "edges": [edge("h2", [86, 86], 19), edge("h1", [16, 12], 7), edge("h0", [12, 12], 6)],
    });
    assert_includes(&summary, &expected, "summary");
    let parent = &summary["edges"][0];
    assert_eq!(parent["bound_ns"], 29_105);
    // The estimate is made anew, by this release's estimator, so it may move a little within the bound.
    let moved = parent["offset_ns"].as_i64().unwrap() + 1_471_558_043;
    assert!(moved.abs() < 29_105 / 10, "{parent}");
}

#[test]
fn rank_notes_say_where_each_rank_ran_and_how_many_there_were() {
    let home = Home::new();
    symlink(stored("job"), home.path().join("job")).unwrap();
    let words = "--history job/clocks job/rank0.json job/rank1.json";
    let expected = json!({"timeline": 6_651_507_099_384_877_u64, "traces": [
        {"rank": 0, "host": "a", "shift_ns": -18},
        {"rank": 1, "host": "b", "shift_ns": -250_000_017},
    ]});
    assert_includes(&home.align(words).succeeded().json(), &expected, "summary");

    let of_four = text("job/rank1.json").replace(r#""world_size": 2"#, r#""world_size": 4"#);
    fs::write(home.path().join("other.json"), of_four).unwrap();
    (home.align("--history job/clocks other.json")).refused(&["one of 4", "WORLD_SIZE of 2"]);
}

/// outputs/files.rs checks that `align` replaces them.
#[test]
fn an_aligned_trace_is_not_shifted_again_and_is_what_align_still_writes() {
    let home = Home::new();
    symlink(stored(""), home.path().join("old")).unwrap();
    for name in ["rank0.json", "merged.json.gz"] {
        (home.align(&format!("--history old/history old/{name}")))
            .refused(&["in cluster time already"]);
    }

    let mut then: Value = serde_json::from_str(&text("rank0.json")).unwrap();
    let mut original = then.clone();
    original.as_object_mut().unwrap().remove("unisono");
    original["traceEvents"][0]["ts"] = 0.into();
    original["traceEvents"][1]["ts"] = 200.into();
    fs::write(home.path().join("rank0.json"), original.to_string()).unwrap();
    // Only the bound differs: that release left out the precision of the input.
    then["unisono"].as_object_mut().unwrap().remove("bound_ns");
    let summary = home.align("--history old/history rank0.json").succeeded();
    let output = fs::read(summary.json()["outputs"][0].as_str().unwrap()).unwrap();
    assert_includes(&serde_json::from_slice(&output).unwrap(), &then, "trace");
}
