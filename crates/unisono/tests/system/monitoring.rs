//! The metrics, the rules and the dashboard under Prometheus's own tool, and `top` in a terminal.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::network::Network;
use unisono_testkit::scrape::{Scrape, with_metrics};
use unisono_testkit::{checkout, eventually, program};

fn read(path: &str) -> String {
    fs::read_to_string(checkout().join(path)).unwrap()
}

fn words_starting<'a>(prefix: &str, text: &'a str) -> BTreeSet<&'a str> {
    let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with(prefix)).collect()
}

#[track_caller]
fn promtool(args: &[&str]) {
    finish(Command::new("promtool").args(args).current_dir(checkout())).succeeded();
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_rules_and_the_dashboards_queries() {
    promtool(&["check", "rules", "--lint-fatal", "monitoring/alerts.yml"]);
    promtool(&["test", "rules", "monitoring/alerts.test.yml"]);
    let alerts = read("monitoring/alerts.yml");
    for other in ["monitoring/alerts.test.yml", "docs/guides/monitoring.md"].map(read) {
        assert_eq!(
            words_starting("Unisono", &other),
            words_starting("Unisono", &alerts)
        );
    }

    // As recording rules, the queries go through Prometheus's parser.
    let dashboard: Value = serde_json::from_str(&read("monitoring/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules = Vec::from_iter(targets.enumerate().map(|(number, target)| {
        let query = target["expr"].as_str().unwrap();
        let query = query
            .replace("$__rate_interval", "1m")
            .replace("$__range", "1h");
        json!({"record": format!("query{number}"), "expr": query})
    }));
    let file = tempfile::NamedTempFile::new().unwrap();
    let groups = json!({"groups": [{"name": "dashboard", "rules": rules}]});
    fs::write(&file, groups.to_string()).unwrap();
    promtool(&["check", "rules", file.path().to_str().unwrap()]);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_all_that_are_named_exist() {
    let cluster =
        Cluster::new(Network::Loopback, 2).configured("utc.system_clock_error.h0 = '1us'");
    let cluster = with_metrics(cluster).started();
    let (host, manual) = (&cluster.hosts[1], read("docs/guides/monitoring.md"));
    let Scrape(text) = Scrape::until(host, "a sample of every metric", |scrape| {
        let mut names = words_starting("unisono_", &scrape.0).into_iter();
        names.all(|name| scrape.get(&name["unisono_".len()..]).is_some())
    });
    let path = host.directory.join("scrape");
    fs::write(&path, &text).unwrap();
    let mut check = Command::new("promtool");
    let check = check
        .args(["check", "metrics"])
        .stdin(File::open(path).unwrap());
    let check = check.output().unwrap();
    assert!(check.status.success(), "{check:?}");

    let served = words_starting("unisono_", &text);
    assert_eq!(words_starting("unisono_", &manual), served);
    for file in ["monitoring/alerts.yml", "monitoring/dashboard.json"].map(read) {
        let named = words_starting("unisono_", &file);
        assert!(!named.is_empty() && named.is_subset(&served), "{named:?}");
    }
}

/// A tmux server of the test's own, on this socket.
struct Tmux(PathBuf);

impl Tmux {
    fn run(&self, args: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        let tmux = tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(&self.0);
        finish(tmux.args(args)).stdout
    }

    #[track_caller]
    fn await_text(&self, text: &str) -> String {
        let screen = || self.run(&["capture-pane", "-p"]);
        eventually(text, || Some(screen()).filter(|shown| shown.contains(text)))
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        self.run(&["kill-server"]);
    }
}

#[test]
#[ignore = "needs tmux"]
fn top_follows_its_keys_and_its_daemon_and_gives_the_terminal_back() {
    let mut cluster = Cluster::new(Network::Loopback, 2).started();
    let root = &mut cluster.hosts[0];
    let (tmux, run_dir) = (Tmux(root.directory.join("tmux")), root.run_dir());
    let script = r#"before=$(stty -g); "$0" top --interval 100ms --run-dir "$1" &&
        [ "$(stty -g)" = "$before" ] && echo restored; sleep 60"#;
    let shell = ["sh", "-c", script, program(), run_dir.to_str().unwrap()];
    tmux.run(&[&["new-session", "-d", "-x80", "-y24"], &shell[..]].concat());

    assert!(tmux.await_text("2 synced").contains("└ h1"));
    tmux.run(&["send-keys", "s"]);
    tmux.await_text("Hosts, worst first");
    root.kill();
    assert!(!tmux.await_text("No answer").contains("synced"));
    root.start();
    tmux.await_text("2 hosts");
    tmux.run(&["send-keys", "q"]);
    assert!(!tmux.await_text("restored").contains("hosts"));
}
