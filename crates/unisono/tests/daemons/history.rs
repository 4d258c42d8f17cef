//! Daemons with wrong clocks keep histories, with which `convert` and `align` recover the root's time.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;
use std::thread::sleep;

use rustix::process::Signal;
use rustix::time::{ClockId, clock_gettime};
use unisono_client::{Clock, Time};
use unisono_trace::history::History;

use crate::support::cluster::Cluster;
use crate::support::command::{Outcome, UNISONO, finish};
use crate::support::host::Host;
use crate::support::network::Network;
use crate::support::truth::raw_ns;
use crate::support::{SECOND, eventually};

/// A host's clocks, read between two reads of cluster time.
struct Moment {
    before: Time,
    system_ns: i64,
    monotonic_ns: i64,
    after: Time,
}

impl Moment {
    fn take(root: &Clock, host: &Host) -> Self {
        let (before, skew) = (root.now().unwrap(), host.skew);
        let now = clock_gettime(ClockId::Monotonic);
        let ahead_ns = skew.offset_ns + (skew.ppm * 1e-6 * raw_ns() as f64) as i64;
        Self {
            before,
            monotonic_ns: now.tv_sec * 1_000_000_000 + now.tv_nsec + ahead_ns,
            system_ns: skew.system_ns(),
            after: root.now().unwrap(),
        }
    }

    /// Checks a line of `convert`, and gives the bound's width.
    #[track_caller]
    fn check(&self, line: &str) -> i64 {
        let words = Vec::from_iter(line.split(' '));
        let [estimate, earliest, latest] = [0, 1, 2].map(|at| words[at].parse::<i64>().unwrap());
        let (before, after) = (self.before, self.after);
        assert!(
            (earliest..=latest).contains(&estimate)
                && earliest <= after.latest_ns
                && latest >= before.earliest_ns,
            "{line} is not between {before:?} and {after:?}"
        );
        assert_eq!(words[3], before.timeline.to_string());
        latest - earliest
    }
}

fn convert(history: &Path, flags: &[&str], input: &str) -> Outcome {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).unwrap();
    file.rewind().unwrap();
    let mut command = Command::new(UNISONO);
    command.args(["convert", "--history"]).arg(history);
    let output = command.args(flags).stdin(file).output().unwrap();
    Outcome {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[test]
fn a_history_gives_the_roots_time_up_to_the_daemons_end() {
    let mut cluster = Cluster::new(Network::Loopback, 2).started();
    let (root, state) = (cluster.hosts[0].clock(), cluster.hosts[1].state_dir());
    let child = &mut cluster.hosts[1];
    let mut moments = Vec::new();
    for turn in 0..30 {
        match turn {
            10 => child.signal(Signal::STOP),
            15 => child.signal(Signal::CONT),
            _ => {}
        }
        moments.push(Moment::take(&root, child));
        sleep(SECOND / 20);
    }
    let now = Moment::take(&root, child);
    let live = eventually("the history of a running daemon", || {
        Some(convert(&state, &[], &now.system_ns.to_string())).filter(|it| it.code == Some(0))
    });
    now.check(live.stdout.trim_end());
    moments.push(Moment::take(&root, child));
    assert_eq!(child.stop(), Some(0));

    let lines = |read: fn(&Moment) -> i64| {
        String::from_iter(moments.iter().map(|moment| format!("{}\n", read(moment))))
    };
    let (system, monotonic) = (lines(|it| it.system_ns), lines(|it| it.monotonic_ns));
    for (clock, input) in [("system", &system), ("monotonic", &monotonic)] {
        let output = convert(&state, &["--clock", clock], input)
            .succeeded()
            .stdout;
        assert_eq!(output.lines().count(), moments.len());
        for (moment, line) in moments.iter().zip(output.lines()) {
            assert!(moment.check(line) < 10_000_000, "{line}");
        }
    }
    let history = History::find(&state).unwrap().remove(0);
    let span = history.spans().next().unwrap().unwrap();
    assert_eq!(span.standing.parent.as_deref(), Some("h0"));
    assert!(span.parts.unwrap().edge_ns > 0);

    check_spellings(&state, moments[0].system_ns);
    check_align(&cluster.hosts[1], &moments[0]);
    let both = cluster.config().with_file_name("");
    convert(&both, &[], &system).refused(&["several hosts", "h0, h1"]);
    convert(&both, &["--host", "H1"], &system).succeeded();
    check_cut(&state, &system);
}

fn check_spellings(state: &Path, system_ns: i64) {
    let clean = convert(state, &[], &format!("{system_ns} loss=3\n")).succeeded();
    assert!(clean.stdout.ends_with(" loss=3\n"));
    let date = std::time::UNIX_EPOCH + std::time::Duration::from_nanos(system_ns as u64);
    let date = humantime::format_rfc3339_nanos(date);
    for input in [
        format!("\u{feff}# a log\r\n\r\n  {system_ns} loss=3 \r\n"),
        format!("{date} loss=3"),
    ] {
        assert_eq!(convert(state, &[], &input).stdout, clean.stdout);
    }
    let estimate = clean.stdout.split(' ').next().unwrap();
    let seconds = |ns: &str| format!("{}.{}", &ns[..10], &ns[10..]);
    let input = seconds(&system_ns.to_string());
    let output = convert(state, &["--unit", "s"], &format!("{input},x")).stdout;
    assert!(output.starts_with(&(seconds(estimate) + ",")), "{output}");
    let json = convert(state, &["--unit", "s", "--json"], &input).json();
    assert_eq!(json["times"][0]["estimate_ns"].to_string(), estimate);
    convert(state, &[], &input).refused(&["line 1", "history begins", "--unit"]);
    convert(state, &[], "\nnoon").refused(&["line 2", "\"noon\" is no timestamp"]);
}

fn check_align(host: &Host, moment: &Moment) {
    let trace = serde_json::json!({
        "baseTimeNanoseconds": moment.system_ns,
        "distributedInfo": {"rank": 4},
        "traceEvents": [{"ph": "X", "ts": 0, "dur": 1000}],
    });
    fs::write(host.directory.join("t.json"), trace.to_string()).unwrap();
    let args = ["align", "--history", "state", "--out", "out", "t.json"];
    host.unisono(&args).refused(&["t.json", "--host 4=NAME"]);
    let table = host.unisono(&[&args[..], &["--host", "4=h1"]].concat());
    assert!(table.succeeded().stdout.contains("   4  h1      +1.40 s"));
}

fn check_cut(state: &Path, input: &str) {
    let file = fs::read_dir(state.join("history")).unwrap().next();
    let file = File::options()
        .write(true)
        .open(file.unwrap().unwrap().path());
    let (file, whole) = (file.unwrap(), convert(state, &[], input).stdout);
    file.set_len(file.metadata().unwrap().len() - 5).unwrap();
    let cut = convert(state, &[], input);
    assert!(
        cut.code == Some(1) && cut.stderr.contains("history ends"),
        "{cut:?}"
    );
    assert!(cut.stdout.lines().count() > 15);
    assert_eq!(cut.stdout.lines().next(), whole.lines().next());
}

#[test]
fn a_history_that_cannot_be_written_costs_only_a_warning_and_a_gap() {
    let mut cluster = Cluster::new(Network::Loopback, 1);
    let (state, obstacle) = (cluster.hosts[0].state_dir(), "history");
    fs::create_dir(&state).unwrap();
    fs::write(state.join(obstacle), "").unwrap();
    cluster = cluster.started();
    let (mut judge, host) = (cluster.judge(), &cluster.hosts[0]);
    judge.watch_until("a warning", || host.log().contains("the history has a gap"));
    fs::remove_file(state.join(obstacle)).unwrap();
    eventually("a history", || History::find(&state).ok());
    judge.watch(SECOND / 4).report().assert_uninterrupted();
    let failure = host.status()["history_failure"].to_string();
    assert!(failure.contains("lost") && failure.contains("state/history"));
    assert_eq!(cluster.hosts[0].stop(), Some(0));
}

#[test]
fn a_daemon_that_cannot_complete_its_history_exits_with_a_failure() {
    let mut cluster = Cluster::new(Network::Loopback, 2);
    fs::create_dir(cluster.hosts[1].state_dir()).unwrap();
    fs::write(cluster.hosts[1].state_dir().join("history"), "").unwrap();
    cluster = cluster.started();
    assert!(cluster.hosts[0].status()["history_failure"].is_null());
    assert_eq!(cluster.hosts[1].stop(), Some(1));
    assert!(cluster.hosts[1].log().contains("the history is incomplete"));
    assert_eq!(cluster.hosts[0].stop(), Some(0));
}

#[test]
fn a_retention_of_zero_keeps_no_history() {
    let cluster = Cluster::new(Network::Loopback, 1).configured("history.retention = '1s'");
    let check = ["check", "--config", "../cluster.toml"];
    cluster.hosts[0]
        .unisono(&check)
        .refused(&["history.retention", "10 s"]);
    let mut cluster = cluster.configured("history.retention = '0s'").started();
    assert_eq!(cluster.hosts[0].stop(), Some(0));
    assert!(!cluster.hosts[0].state_dir().join("history").exists());
}

#[test]
fn convert_finds_this_hosts_history_by_itself() {
    let mut cluster = Cluster::new(Network::Loopback, 1).started();
    let host = &mut cluster.hosts[0];
    let (state, home) = (host.state_dir(), host.directory.join("home"));
    let convert = |run_dir: &Path, system_ns: i64| {
        let script = format!(r#"echo {system_ns} | "$0" convert"#);
        let mut shell = Command::new("sh");
        shell.env("UNISONO_RUN_DIR", run_dir);
        finish(
            shell
                .env("XDG_STATE_HOME", &home)
                .args(["-c", &script, UNISONO]),
        )
    };
    let system_ns = host.skew.system_ns();
    let running = convert(&host.run_dir(), system_ns).succeeded();
    assert_eq!(host.stop(), Some(0));
    convert(&host.run_dir(), system_ns).refused(&["pass --history", "home/unisono"]);

    let machine = rustix::system::uname();
    let own = home
        .join("unisono")
        .join(&*machine.nodename().to_string_lossy());
    fs::create_dir_all(own.parent().unwrap()).unwrap();
    fs::rename(state, own).unwrap();
    let stopped = convert(&host.run_dir(), system_ns).succeeded();
    assert_eq!(
        stopped.stdout.split(' ').next(),
        running.stdout.split(' ').next()
    );
}
