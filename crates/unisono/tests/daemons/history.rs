//! Daemons with wrong clocks keep histories, with which `convert` and `align` recover the root's time.

#[cfg(target_arch = "x86_64")]
mod adjusted;

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::SystemTime;

use rustix::process::Signal;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::convert::{Moment, convert};
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::{SECOND, eventually, program};
use unisono_trace::history::History;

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
    let (raw, boottime) = (lines(|it| it.own_raw_ns), lines(|it| it.boottime_ns));
    for (clock, input) in [
        ("system", &system),
        ("monotonic", &monotonic),
        ("raw", &raw),
        ("boottime", &boottime),
    ] {
        let output = convert(&state, &["--clock", clock], input)
            .succeeded()
            .stdout;
        assert_eq!(output.lines().count(), moments.len());
        let check = |(moment, line): (&Moment, _)| moment.check(line);
        let widths = Vec::from_iter(moments.iter().zip(output.lines()).map(check));
        // A stall widens the bound, and a loaded machine adds stalls of its own.
        assert!(widths.iter().any(|&ns| ns < 10_000_000), "{widths:?}");
    }
    let history = History::find(&state).unwrap().remove(0);
    let span = history.spans(0..=i64::MAX).next().unwrap().unwrap();
    assert_eq!(span.provenance.parent.as_deref(), Some("h0"));
    assert!(span.parts.unwrap().edge_ns > 0);

    check_spellings(&state, moments[0].system_ns);
    check_align(&cluster.hosts[1], &moments[0]);
    let both = cluster.config().with_file_name("");
    convert(&both, &[], &system).refused(&["several hosts", "h0, h1"]);
    convert(&both, &["--host", "H1"], &system).succeeded();
    check_cut(&state, &moments, &system);
}

fn check_spellings(state: &Path, system_ns: i64) {
    let clean = convert(state, &[], &format!("{system_ns} loss=3\n")).succeeded();
    assert!(clean.stdout.ends_with(" loss=3\n"));
    let date = std::time::UNIX_EPOCH + std::time::Duration::from_nanos(system_ns as u64);
    let date = humantime::format_rfc3339_nanos(date);
    for input in [
        format!("\u{feff}  {system_ns} loss=3\r\n"),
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

fn check_cut(state: &Path, moments: &[Moment], input: &str) {
    let file = fs::read_dir(state.join("history")).unwrap().next();
    let file = File::options()
        .write(true)
        .open(file.unwrap().unwrap().path());
    let (file, whole) = (file.unwrap(), convert(state, &[], input).stdout);
    // The file ends with the link's record, and the last span stands before that.
    let shorten = |_| {
        file.set_len(file.metadata().unwrap().len() - 15).unwrap();
        convert(state, &[], input).stdout
    };
    let cut = (0..8).map(shorten).find(|cut| *cut != whole).unwrap();
    assert!(cut.lines().count() > 15);
    assert_eq!(cut.lines().next(), whole.lines().next());
    for (moment, line) in moments.iter().zip(cut.lines()) {
        moment.check(line);
    }
}

#[test]
fn only_cluster_time_makes_a_file_old_and_its_deletion_is_logged() {
    let cluster = Cluster::new(Network::Loopback, 1).configured("history.retention = '10s'");
    let mut cluster = cluster.started();
    let host = &mut cluster.hosts[0];
    assert_eq!(host.stop(), Some(0));
    let directory = host.state_dir().join("history");
    let first = fs::read_dir(&directory)
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();

    // The machine comes back with its clock 8 days fast, and starts a timeline from it.
    let days = 8 * 86_400 * SECOND;
    let file = File::options().write(true).open(&first).unwrap();
    file.set_modified(SystemTime::now() - days).unwrap();
    fs::remove_dir_all(host.run_dir()).unwrap();
    host.skew.offset_ns += days.as_nanos() as i64;
    host.start();
    host.await_time();
    let (clock, name) = (host.clock(), first.display().to_string());
    let began_ns = clock.now().unwrap().estimate_ns;
    eventually("the deletion", || (!first.exists()).then_some(()));
    let age_ns = clock.now().unwrap().estimate_ns - began_ns;
    assert!(age_ns > 8_000_000_000, "deleted after {age_ns} ns");
    eventually("its log line", || {
        host.log().find(&format!("deleted {name}"))
    });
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
                .args(["-c", &script, program()]),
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
