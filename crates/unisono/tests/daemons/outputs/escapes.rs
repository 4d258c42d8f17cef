//! Users' text cannot steer the terminal, forge a line or flood the screen.

use std::fs;

use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::Outcome;
use unisono_testkit::network::Network;

use super::{Folder, trace};

const HOSTILE: &str = "x\x1b[2J\u{9b}\u{202e}\r\nforged";
/// The same, within a string of JSON or TOML.
const QUOTED: &str = r"x\u001b[2J\u009b\u202e\r\nforged";

#[track_caller]
fn assert_harmless(text: &str) {
    let is_forged = text.lines().any(|line| line.starts_with("forged"));
    let steers = text.contains(['\x1b', '\u{9b}', '\u{202e}', '\r']);
    assert!(text.contains("forged") && !is_forged && !steers, "{text:?}");
}

#[track_caller]
fn assert_all_harmless(outcome: &Outcome) {
    assert_harmless(&format!("{}{}", outcome.stdout, outcome.stderr));
}

#[test]
fn in_errors() {
    let folder = Folder::new();
    let config = folder.text("cluster.toml");
    folder.write("key.toml", format!("\"{QUOTED}\" = 1\n{config}"));
    folder.write("value.toml", config.replace("auto", QUOTED));
    folder.write("scenario.toml", format!("\"{QUOTED}\" = 1"));
    folder.write("raw.toml", HOSTILE.replace("\r\n", ""));
    folder.write("host.json", trace(0, QUOTED));
    for line in [
        "check --config key.toml",
        "check --config value.toml",
        "check --config raw.toml",
        "check --config @",
        "doctor --seconds 0 --config key.toml",
        "doctor --seconds 0 --json --config @",
        "sim scenario.toml",
        "sim @",
        "init --out new.toml @",
        "replay @",
        "report --history @",
        "align --history history --out out @",
        "align --history history --out out host.json",
        "convert --history @",
        "now --run-dir @",
        "exec --require-clock --hostfile @ -- true",
    ] {
        let outcome = folder.run(&line.replace('@', HOSTILE));
        assert_eq!(outcome.code, Some(1), "{line}: {outcome:#?}");
        assert_all_harmless(&outcome);
    }
}

#[test]
fn in_a_jobs_warnings() {
    let line = format!("exec --key-file {HOSTILE} -- true");
    assert_all_harmless(&Folder::new().run(&line).succeeded());
}

#[test]
fn in_usage_errors() {
    let folder = Folder::new();
    for line in [
        "@",
        "now @",
        "replay --@",
        "init --layout @",
        "convert --unit @",
        "wait --timeout @",
        "exec --hosts @ -- true",
    ] {
        let outcome = folder.run(&line.replace('@', HOSTILE));
        assert_eq!(outcome.code, Some(2), "{line}: {outcome:#?}");
        assert_all_harmless(&outcome);
    }
}

#[test]
fn in_what_succeeds() {
    let folder = Folder::new();
    folder.write(&format!("{HOSTILE}.json"), trace(0, "a"));
    for line in [
        "init --out @.toml a",
        "report --history history --out @.html",
        "align --history history --out out @.json",
        "align --history history --out @ rank0.json rank1.json",
    ] {
        assert_all_harmless(&folder.run(&line.replace('@', HOSTILE)).succeeded());
    }
    let outcome = folder.run(&format!(
        "align --history history --out out --json {HOSTILE}.json"
    ));
    assert_all_harmless(&outcome);
    assert_eq!(outcome.json()["outputs"][0], format!("out/{HOSTILE}.json"));
}

#[test]
fn in_the_log_and_the_status() {
    let cluster = Cluster::new(Network::Loopback, 1).started();
    fs::write(cluster.config(), format!("version = 1\n\"{QUOTED}\" = 1")).unwrap();
    let host = &cluster.hosts[0];
    host.reload();
    assert_harmless(&host.log());
    assert_all_harmless(&host.unisono(&["status"]));
}

#[test]
fn no_error_is_long() {
    let folder = Folder::new();
    let (word, words) = ("x".repeat(1 << 20), "x ".repeat(1 << 19));
    folder.write("word.toml", format!("version = 1\n{word} = 1"));
    folder.write("words", &words);
    folder.write("wide.csv", format!("direction,tx_ns,rx_ns\nab,{word},1"));
    folder.write("host.json", trace(0, &word));
    for (line, cause) in [
        ("check --config word.toml", "unknown field"),
        ("sim word.toml", "unknown field"),
        ("check --config words", "line 1"),
        (
            "init --out new.toml --hostfile words",
            "one host or host list",
        ),
        ("replay wide.csv", "whole nanoseconds"),
        ("align --history history --out out host.json", "--host"),
        (&format!("init --layout {}", &word[..100_000]), "mesh"),
    ] {
        let stderr = folder.run(line).stderr;
        assert!(stderr.len() < 2500, "{line:.50}: {} bytes", stderr.len());
        assert!(stderr.contains(cause), "{stderr}");
    }
}
