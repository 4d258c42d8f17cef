//! An output replaces only its own kind, and has its input's mode.

use std::fs;
use std::os::unix::fs::symlink;

use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::network::Network;
use unisono_testkit::stored;

use super::{Folder, HISTORY_OF_B, trace};

const ALIGN: &str = "align --history history";
const REPORT: &str = "report --history history --out";
const DRAW: &str = "replay capture.csv --svg";

#[test]
fn align_keeps_another_runs_originals() {
    let folder = Folder::new();
    folder.write("run1/rank1.json", trace(1, "a"));
    folder.write("run1/merged.json", trace(1, "a"));
    for (mode, flags) in [(0o644, ""), (0o644, " --merge"), (0o444, "")] {
        folder.chmod("run1/rank1.json", mode);
        let outcome = folder.run(&format!("{ALIGN}{flags} --out run1 rank0.json rank1.json"));
        outcome.refused(&["run1/", "not an aligned trace", "--out"]);
        assert_eq!(folder.text("run1/rank1.json"), trace(1, "a"));
        assert_eq!(folder.text("run1/merged.json"), trace(1, "a"));
        assert_eq!(folder.path("run1").read_dir().unwrap().count(), 2);
    }
}

#[test]
fn no_command_replaces_a_file_of_another_kind() {
    let folder = Folder::new();
    folder.write("other.csv", folder.read("capture.csv"));
    folder.write("index.html", "<!DOCTYPE html><title>unisono</title>");
    folder.write("logo.svg", "<svg width=\"900\" height=\"560\"></svg>");
    folder.write("scenario.toml", "version = 1\nnodes = 3\n");
    folder.write("other.toml", "key_file = 'id'\nhosts = ['x']\n");
    symlink("cluster.key", folder.path("link")).unwrap();
    fs::hard_link(folder.path("cluster.key"), folder.path("alias")).unwrap();
    for name in [
        "cluster.key",
        "link",
        "alias",
        HISTORY_OF_B,
        "other.csv",
        "rank0.json",
        "index.html",
        "logo.svg",
        "scenario.toml",
        "other.toml",
    ] {
        let before = folder.read(name);
        for command in [REPORT, DRAW, "init --force a --out"] {
            folder.run(&format!("{command} {name}")).refused(&[name]);
            assert_eq!(folder.read(name), before, "{command} {name}");
        }
    }

    let page = "share/man/man1/unisono-run.1";
    folder.write(page, "mine");
    folder.run("manual --out share").refused(&[page]);
    assert_eq!(folder.text(page), "mine");
    assert!(!folder.path("share/man/man1/unisono.1").exists());
}

#[test]
fn a_record_replaces_nothing() {
    let mut cluster = Cluster::new(Network::Loopback, 1);
    let (key, before) = (cluster.key(), fs::read(cluster.key()).unwrap());
    let host = cluster.hosts[0].flag(format!("--record={}", key.display()));
    let outcome = finish(&mut host.daemon_command());
    assert!(outcome.code == Some(1) && outcome.stderr.contains("--record"));
    assert_eq!(fs::read(key).unwrap(), before);
}

/// Of the long ones, `inputs/0.1.0` has only the start.
#[test]
fn every_command_replaces_what_it_or_the_last_release_wrote() {
    let folder = Folder::new();
    folder.write("packed.json", trace(1, "b"));
    let gzip = std::process::Command::new("gzip")
        .arg(folder.path("packed.json"))
        .status();
    assert!(gzip.unwrap().success());
    for (command, path) in [
        (format!("{ALIGN} rank0.json --out a"), "a/rank0.json"),
        (
            format!("{ALIGN} --merge packed.json.gz --out b"),
            "b/merged.json.gz",
        ),
        (format!("{REPORT} report.html"), "report.html"),
        (format!("{DRAW} edge.svg"), "edge.svg"),
        ("init --force c".into(), "cluster.toml"),
        ("manual --out c".into(), "c/man/man1/unisono-run.1"),
        (
            "manual --out c".into(),
            "c/bash-completion/completions/unisono",
        ),
        (
            "manual --out c".into(),
            "c/fish/vendor_completions.d/unisono.fish",
        ),
        ("manual --out c".into(), "c/zsh/site-functions/_unisono"),
    ] {
        let name = path.rsplit('/').next().unwrap();
        let earlier = fs::read(stored(name)).unwrap();
        folder.write(path, &earlier);
        folder.run(&command).succeeded();
        assert_ne!(folder.read(path), earlier, "{path}");
        folder.run(&command).succeeded();
    }
}

#[test]
fn an_earlier_jobs_traces_are_all_replaced_or_refused() {
    let folder = Folder::new();
    folder.write("out/notes.txt", "mine");
    let align = |args| folder.run(&format!("{ALIGN} --out out {args}"));
    align("rank0.json rank1.json").succeeded();
    let before = folder.read("out/rank0.json");
    folder.write("rank0.json", trace(0, "b"));
    align("rank0.json").refused(&["out/rank1.json", "earlier", "--out"]);
    align("--merge rank0.json").refused(&["out/rank0.json and 1 more"]);
    assert_eq!(folder.read("out/rank0.json"), before);
    align("rank0.json rank1.json").succeeded();
    assert_ne!(folder.read("out/rank0.json"), before);
    assert_eq!(folder.path("out").read_dir().unwrap().count(), 3);

    fs::remove_file(folder.path("out/rank1.json")).unwrap();
    symlink("rank0.json", folder.path("out/rank1.json")).unwrap();
    align("rank0.json rank1.json").refused(&["out/rank1.json", "link"]);
}

#[test]
fn an_output_has_its_inputs_mode() {
    let folder = Folder::new();
    folder.chmod("rank0.json", 0o600);
    folder.chmod("rank1.json", 0o444);
    for _ in 0..2 {
        let outcome = folder.run(&format!("{ALIGN} --out a rank0.json rank1.json"));
        outcome.succeeded();
        let modes = ["a/rank0.json", "a/rank1.json"].map(|name| folder.mode(name));
        assert_eq!(modes, [0o600, 0o444]);
    }
    folder.write("hosts", "n1\n");
    folder.write("small.toml", "nodes = 2\nduration = '2s'\nwarm_up = '1s'");
    let merge = format!("{ALIGN} --merge --out b rank0.json rank1.json");
    for (input, mode, command, output, expected) in [
        ("rank1.json", 0o664, merge, "b/merged.json", 0o600),
        ("capture.csv", 0o640, format!("{DRAW} p"), "p", 0o640),
        (HISTORY_OF_B, 0o600, format!("{REPORT} r"), "r", 0o600),
        (
            "small.toml",
            0o600,
            "report --sim small.toml --out s".into(),
            "s",
            0o600,
        ),
        (
            "hosts",
            0o400,
            "init --hostfile hosts --out c".into(),
            "c",
            0o600,
        ),
    ] {
        folder.chmod(input, mode);
        folder.run(&command).succeeded();
        assert_eq!(folder.mode(output), expected, "{command}");
    }
}

#[test]
fn standard_output_gets_the_output_and_nothing_else() {
    let folder = Folder::new();
    for (command, end) in [(REPORT, "</html>"), (DRAW, "</svg>")] {
        let line = format!("{command} /dev/stdout");
        let [file, pipe] = [folder.run(&line), folder.pipe("capture.csv", &line)];
        assert_eq!(file.stdout, pipe.stdout);
        assert!(pipe.succeeded().stdout.trim_end().ends_with(end));
    }
}
