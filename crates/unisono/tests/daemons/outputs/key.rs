//! The key is never printed or copied, wherever it is put by mistake.

use std::fs;
use std::path::Path;

use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::Outcome;
use unisono_testkit::network::Network;

use super::Folder;

const KEY: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";

/// Whether the text has any eight digits of the key in a row.
fn leaks(text: &str) -> bool {
    let text = text.to_lowercase();
    (0..=KEY.len() - 8).any(|at| text.contains(&KEY[at..at + 8]))
}

#[track_caller]
fn assert_fails_quietly(outcome: &Outcome, line: &str) {
    let leaked = leaks(&outcome.stdout) || leaks(&outcome.stderr);
    assert!(!leaked && outcome.code != Some(0), "{line}: {outcome:#?}");
}

fn assert_no_copy(path: &Path) {
    if path.is_dir() {
        let entries = path.read_dir().unwrap();
        entries.for_each(|entry| assert_no_copy(&entry.unwrap().path()));
    } else if !path.ends_with("secret") {
        let content = fs::read(path).unwrap_or_default();
        assert!(!leaks(&String::from_utf8_lossy(&content)), "{path:?}");
    }
}

/// As `init` writes it, as an editor may save it, while it is rotated, and with a mistake.
fn key_files() -> [String; 4] {
    let (upper, other) = (KEY.to_uppercase(), "ab".repeat(32));
    [
        format!("{KEY}\n"),
        format!("\u{feff}# ours\r\n\r\n  {upper} # since May\r\n"),
        format!("{other}\r{KEY}"),
        format!("{KEY}\nold key\n"),
    ]
}

#[test]
fn as_another_file() {
    let folder = Folder::new();
    for content in key_files() {
        folder.write("secret", content);
        for line in [
            "sim secret",
            "report --sim secret",
            "report --history secret",
            "init --out new.toml --hostfile secret",
            "init --force --out secret",
            "check --config secret",
            "run --config secret",
            "doctor --seconds 0 --json --config secret",
            "replay secret",
            "replay capture.csv --config secret",
            "align --history history --out out secret",
            "exec --require-clock --hostfile secret -- true",
        ] {
            assert_fails_quietly(&folder.run(line), line);
        }
    }
    assert_no_copy(folder.0.path());
}

#[test]
fn as_lines_to_convert() {
    let folder = Folder::new();
    for content in key_files() {
        folder.write("secret", content);
        for flags in ["", " --json"] {
            let line = format!("convert --history history --host b{flags}");
            assert_fails_quietly(&folder.pipe("secret", &line), &line);
        }
    }
}

#[test]
fn as_an_argument() {
    let folder = Folder::new();
    for line in [
        "KEY",
        "sim KEY",
        "init --out new.toml KEY",
        "init --out new.toml a=KEY",
        "init --layout KEY",
        "check --config KEY",
        "run --config cluster.toml --name KEY",
        "now --KEY",
        "exec --hosts KEY -- true",
        "exec --require-clock --key-file KEY -- true",
    ] {
        assert_fails_quietly(&folder.run(&line.replace("KEY", KEY)), line);
    }
    assert_no_copy(folder.0.path());
}

#[test]
fn pasted_into_the_configuration() {
    let folder = Folder::new();
    let config = folder.text("cluster.toml");
    for pasted in [
        config.replace("cluster.key", KEY),
        config.replace("a=127.0.0.1", KEY),
        format!("key = \"{KEY}\"\n{config}"),
        format!("key = {KEY}\n{config}"),
        format!("{config}[rdma]\nverbs_library = '{KEY}'"),
        format!("{config}{KEY}\n"),
        format!("{config}{}\n", &KEY[1..]),
    ] {
        folder.write("secret", &pasted);
        for command in ["check", "replay capture.csv", "doctor --seconds 0 --json"] {
            let outcome = folder.run(&format!("{command} --config secret"));
            assert_fails_quietly(&outcome, &pasted);
        }
    }
}

#[test]
fn pasted_before_a_reload() {
    let cluster = Cluster::new(Network::Loopback, 1).started();
    cluster.configure(&format!("hosts = ['{KEY} x']"));
    let host = &cluster.hosts[0];
    assert!(host.reload().contains("keeping the old"));
    // Any user of the host may ask for the status.
    let status = host.status().to_string();
    assert!(status.contains("keeping the old") && !leaks(&status));
    assert!(!leaks(&host.log()));
}
