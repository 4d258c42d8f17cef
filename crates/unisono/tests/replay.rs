//! `unisono run --record` and `unisono replay`, as users run them.

use std::fs::{self, File};
use std::net::UdpSocket;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::{Value, json};
use tempfile::TempDir;
use unisono_testkit::command::Process;
use unisono_testkit::program;

/// Real probes between two sockets on one clock: the true offset and drift are zero.
const IDLE: &str = include_str!("../../unisono-core/tests/captures/idle.csv");
const HEADER: &str = "direction,tx_ns,rx_ns\n";
const SKEW_PPM: f64 = 150.0;

struct Folder(TempDir);

fn stop(mut daemon: Process) {
    kill_process(Pid::from_child(&daemon.0), Signal::TERM).unwrap();
    assert_eq!(daemon.wait(), Some(0));
}

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(input: impl AsRef<[u8]>) -> Self {
        let folder = Self::new();
        folder.write("input", input);
        folder
    }

    /// Configures the root `a` and its follower `b`.
    fn cluster() -> Self {
        let folder = Self::new();
        let sockets = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        let [a, b] = sockets.map(|socket| socket.local_addr().unwrap());
        folder.succeed(&format!("init a={a} b={b}"));
        // Not the default, so a replay agrees only if it takes the settings from the record.
        folder.write(
            "cluster.toml",
            folder.read("cluster.toml") + "[clock]\nwander_ppm = 30.3\n",
        );
        folder
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }

    fn command(&self, args: &str) -> Command {
        let mut command = Command::new(program());
        command.current_dir(&self.0).args(args.split_whitespace());
        command
    }

    fn succeed(&self, args: &str) -> String {
        let output = self.command(args).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    fn refuses(&self, args: &str, words: &str) {
        let output = self.command(args).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            matches!(output.status.code(), Some(1 | 2)) && message.contains(words),
            "{words}: {message}"
        );
    }

    fn replay(&self, args: &str) -> Value {
        serde_json::from_str(&self.succeed(&format!("replay input --json {args}"))).unwrap()
    }

    fn edge(&self, args: &str) -> Value {
        self.replay(args)["edges"][0].take()
    }

    fn start(&self, name: &str, args: &str) -> Process {
        let log = File::create(self.0.path().join(format!("{name}.log"))).unwrap();
        Process(
            self.command(&run_args(name, args))
                .stderr(log)
                .spawn()
                .unwrap(),
        )
    }

    fn await_file(&self, name: &str, done: impl Fn(&str) -> bool) {
        let began = Instant::now();
        while !done(&self.read(name)) {
            assert!(
                began.elapsed().as_secs() < 60,
                "{name}: {}",
                self.read("b.log")
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

fn run_args(name: &str, more: &str) -> String {
    format!(
        "run --config cluster.toml --transport udp --name {name} --run-dir {name} --state-dir {name} {more}"
    )
}

/// The record of a follower whose clock runs fast, and the cluster's key.
static RECORDED: LazyLock<(String, String)> = LazyLock::new(|| {
    let folder = Folder::cluster();
    let _root = folder.start("a", "");
    let follower = folder.start("b", &format!("--record input --skew-ppm {SKEW_PPM}"));
    folder.await_file("input", |record| record.matches("\"ready\"").count() >= 20);
    stop(follower);
    (folder.read("input"), folder.read("cluster.key"))
});

fn record_lines() -> Vec<String> {
    RECORDED.0.split_inclusive('\n').map(String::from).collect()
}

fn edited_record(line: usize, edit: impl FnOnce(&mut Value)) -> Folder {
    let mut lines = record_lines();
    let mut value = serde_json::from_str(&lines[line]).unwrap();
    edit(&mut value);
    lines[line] = format!("{value}\n");
    Folder::with(lines.concat())
}

/// The idle capture, with B's stamps passed through `clock`.
fn capture(clock: impl Fn(i64) -> i64) -> String {
    let rows = IDLE.lines().skip(1).map(|row| {
        let fields = Vec::from_iter(row.split(','));
        let [tx, rx]: [i64; 2] = [1, 2].map(|place| fields[place].parse().unwrap());
        match fields[0] {
            "ab" => format!("ab,{tx},{}\n", clock(rx)),
            _ => format!("ba,{},{rx}\n", clock(tx)),
        }
    });
    HEADER.to_owned() + &String::from_iter(rows)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn a_record_replays_to_the_same_fits_and_the_injected_drift() {
    let (record, key) = &*RECORDED;
    assert!(!record.contains(key.trim()));
    let summary = Folder::with(record).replay("--peer A");
    let edge = &summary["edges"][0];
    assert_eq!(summary["record"]["end"], "stopped");
    assert_eq!([&summary["record"]["host"], &edge["peer"]], ["b", "a"]);
    assert_eq!(edge["agreement"]["compared"], record_lines().len() - 2);
    assert_eq!(edge["agreement"]["differing"]["count"], 0);
    assert!(
        (number(&edge["drift_ppm"]) + SKEW_PPM).abs() < 5.0,
        "{edge}"
    );
}

#[test]
fn a_changed_fit_or_other_settings_disagree() {
    let folder = edited_record(2, |line| {
        line["step"]["fit"] = json!({"crossed": {"by_ns": 1}})
    });
    let recorded = folder.edge("");
    assert_eq!(recorded["agreement"]["differing"]["count"], 1);
    let whole = "version = 1\ncluster = 'c'\nkey_file = 'absent'\nhosts = ['a']\n";
    for start in ["", whole] {
        folder.write("other.toml", format!("{start}[clock]\nwander_ppm = 400"));
        let other = folder.edge("--config other.toml");
        assert!(number(&other["agreement"]["differing"]["count"]) >= 20.0);
        assert!(number(&other["widest_bound_ns"]) > number(&recorded["widest_bound_ns"]));
    }
}

#[test]
fn a_range_keeps_the_fits_of_the_whole() {
    let folder = Folder::with(&RECORDED.0);
    let whole = folder.edge("");
    let from = (number(&whole["to_s"]) * 1e3) as u64 - 1000;
    let late = folder.edge(&format!("--from {from}ms"));
    assert!(number(&late["fits"]) < number(&whole["fits"]));
    assert_eq!(late["agreement"]["differing"]["count"], 0);
    assert_eq!(late["drift_ppm"], whole["drift_ppm"]);
    assert_eq!(Folder::with(IDLE).edge("--from 5s --to 7s")["fits"], 16);
}

#[test]
fn a_cut_record_opens_up_to_the_cut() {
    let lines = record_lines();
    let length = lines[12].len();
    for kept in [0, 1, length / 2, length - 2] {
        let summary = Folder::with(lines[..12].concat() + &lines[12][..kept]).replay("");
        assert_eq!(summary["record"]["end"], "cut");
        assert_eq!(
            summary["edges"][0]["agreement"],
            json!({"compared": 11, "differing": {"count": 0, "at_s": []}})
        );
    }
}

#[test]
fn a_damaged_line_is_named_and_deleting_it_leaves_a_gap() {
    let mut lines = record_lines();
    lines[5].insert(20, '"');
    Folder::with(lines.concat()).refuses("replay input", "line 6 is damaged");
    lines.remove(5);
    let edge = Folder::with(lines.concat()).edge("");
    assert_eq!(
        [&edge["gaps"]["count"], &edge["agreement"]["compared"]],
        [1, 4]
    );
    assert!(number(&edge["ready_fits"]) > 0.0);
}

#[test]
fn records_with_fewer_or_more_settings_open() {
    let summary = edited_record(0, |header| {
        header["settings"] = json!({"clock": {"wander_ppm": 30.3, "later": 1}, "new": {}})
    })
    .replay("");
    assert_eq!(
        summary["record"]["unknown_settings"],
        json!(["clock.later", "new"])
    );
    assert_eq!(summary["edges"][0]["agreement"]["differing"]["count"], 0);
}

#[test]
fn a_peers_name_stays_text() {
    let folder = Folder::with(
        RECORDED
            .0
            .replace(r#""peer":"a""#, r#""peer":"<b>&\u001b""#),
    );
    assert!(
        !folder
            .succeed("replay input --svg out.svg")
            .contains('\u{1b}')
    );
    assert!(
        folder
            .read("out.svg")
            .contains("Edge to &lt;b&gt;&amp;\\u{1b} over udp")
    );
}

#[test]
fn recording_stops_at_its_limit_and_the_clock_goes_on() {
    let folder = Folder::cluster();
    let _root = folder.start("a", "");
    let follower = folder.start("b", "--record input --record-limit 40kB");
    folder.await_file("input", |record| record.contains("\"end\""));
    folder.succeed("wait --run-dir b");
    stop(follower);
    assert!(folder.read("input").len() <= 40_000);
    assert_eq!(folder.replay("")["record"]["end"], "limit");
    assert_eq!(folder.read("b.log").matches("--record-limit").count(), 1);
}

#[test]
fn failed_writes_leave_a_gap_and_one_warning() {
    let folder = Folder::cluster();
    let _root = folder.start("a", "");
    let follower = folder.start("b", "--record input");
    folder.await_file("input", |record| record.len() > 20_000);
    let inherited = rustix::process::getrlimit(Resource::Fsize);
    let limit_files = |current| {
        prlimit(
            Some(Pid::from_child(&follower.0)),
            Resource::Fsize,
            Rlimit {
                current,
                ..inherited
            },
        )
        .unwrap()
    };
    limit_files(Some(folder.read("input").len() as u64 + 50));
    folder.await_file("b.log", |log| log.contains("gap"));
    folder.succeed("wait --run-dir b");
    limit_files(inherited.current);
    let lines = folder.read("input").lines().count();
    folder.await_file("input", |record| record.lines().count() > lines + 2);
    stop(follower);
    let summary = folder.replay("");
    assert!(number(&summary["record"]["lost_steps"]) > 0.0);
    assert_eq!(summary["edges"][0]["gaps"]["count"], 1);
    assert_eq!(folder.read("b.log").matches("gap").count(), 1);
}

#[test]
fn a_capture_gives_back_its_offset_and_drift() {
    let offset = |time: i64| 1_700_000_000_123_456_789 - time * 37 / 1_000_000;
    let folder = Folder::with(capture(|time| time + offset(time)));
    let edge = folder.edge("--svg out.svg");
    let error = (edge["offset_ns"].as_i64().unwrap() - offset(20_000_000_000)).abs();
    assert!(
        error < 200 && error < edge["bound_ns"].as_i64().unwrap(),
        "{edge}"
    );
    assert!((number(&edge["drift_ppm"]) + 37.0).abs() < 0.05, "{edge}");
    assert_eq!(
        number(&edge["probes_ab"]) + number(&edge["probes_ba"]),
        (IDLE.lines().count() - 1) as f64
    );
    assert_eq!(edge["crossings"]["count"], 0);
    let svg = folder.read("out.svg");
    assert!(svg.contains("from the estimate (ns)") && svg.contains("from steady drift (ns)"));
}

#[test]
fn a_step_shows_as_a_crossing() {
    let stepped = capture(|time| time + i64::from(time > 10_060_000_000) * 100_000);
    let edge = Folder::with(stepped).edge("--svg out.svg");
    assert!(
        (10.0..10.2).contains(&number(&edge["crossings"]["at_s"][0])),
        "{edge}"
    );
    assert!(
        (number(&edge["offset_ns"]) - 100_000.0).abs() < 200.0,
        "{edge}"
    );
}

#[test]
fn the_picture_of_an_hour_is_small() {
    let rows = (0..14_400_i64)
        .map(|index| index * 250_000_000)
        .map(|at| format!("ab,{at},{}\nba,{},{}\n", at + 2000, at + 5000, at + 7000));
    let folder = Folder::with(HEADER.to_owned() + &String::from_iter(rows));
    let edge = folder.edge("--svg out.svg");
    assert_eq!(
        [&edge["offset_ns"], &edge["round_trip_ns"]].map(number),
        [0.0, 4000.0]
    );
    assert!((20_000..120_000).contains(&folder.read("out.svg").len()));
}

#[test]
fn an_untidy_capture_gives_the_same_result() {
    let rows = Vec::from_iter(IDLE.lines().skip(1))
        .into_iter()
        .rev()
        .map(|row| {
            let fields = Vec::from_iter(row.split(','));
            format!(
                " {} , \"{}\",note,\"{}\"\r\n\r\n",
                fields[2],
                fields[0].to_uppercase(),
                fields[1]
            )
        });
    let start = "\u{feff}# a \"title\r\n  # more\r\n,,,\r\nRX_ns, Direction ,x,tx_ns\r\n";
    let untidy = start.to_owned() + &String::from_iter(rows) + "# the end";
    assert_eq!(
        Folder::with(untidy).replay(""),
        Folder::with(IDLE).replay("")
    );
}

#[test]
fn bad_captures_are_refused_by_line() {
    for (rows, words) in [
        ("", "there are no probes"),
        ("ab,1,2", "no row has the direction ba"),
        (
            "ab,1,2\r\n\r\n# note\r\nba,1.5e9,2\r\n",
            "line 5: tx_ns is \"1.5e9\"",
        ),
        ("ab,1", "line 2: rx_ns is \"\""),
        (
            "up,1,2\nab,1,2\n",
            "line 2: direction is \"up\"; write ab or ba",
        ),
        ("ab,1,000,2,000", "line 2: the row has more fields"),
        ("ab,1,-9223372036854775808", "past the limit"),
    ] {
        Folder::with(format!("{HEADER}{rows}")).refuses("replay input", words);
    }
    Folder::with("\nab,1,2").refuses("replay input", "line 2: no column is called direction");
    Folder::with("direction,tx_ns,rx_ns\rab,1,2").refuses("replay input", "bare CR");
    for binary in [&b"\xff\xfed\0i\0"[..], b"d\0i\0", b"\x1f\x8b\x08"] {
        Folder::with(binary).refuses("replay input", "not UTF-8 text");
    }
}

#[test]
fn a_capture_past_the_limit_is_refused_unread() {
    let folder = Folder::with(IDLE);
    let file = File::options()
        .write(true)
        .open(folder.0.path().join("input"));
    file.unwrap().set_len((1 << 30) + 1).unwrap();
    folder.refuses("replay input", "larger than the limit of 1 GiB");
}

#[test]
fn a_record_may_start_with_a_byte_order_mark() {
    assert_eq!(
        Folder::with(format!("\u{feff}{}", RECORDED.0)).replay(""),
        Folder::with(&RECORDED.0).replay("")
    );
}

#[test]
fn bad_records_and_flags_are_refused() {
    edited_record(0, |header| {
        *header = json!({"format": "unisono-record", "version": 2})
    })
    .refuses("replay input", "version 2");
    edited_record(0, |header| {
        header["settings"]["estimator"]["epoch"] = "0s".into()
    })
    .refuses("replay input", "estimator.epoch");
    Folder::with(&RECORDED.0[..30]).refuses("replay input", "line 1");
    Folder::with(&record_lines()[0]).refuses("replay input", "no probes");
    Folder::with(RECORDED.0.repeat(2)).refuses("replay input", "follows the record's end");

    let folder = Folder::cluster();
    folder.write("input", &RECORDED.0);
    folder.write("typo.toml", "[clok]");
    folder.refuses("replay absent", "absent");
    folder.refuses("replay input --peer c", "one of: a");
    folder.refuses("replay input --from 1h", "the fits run from");
    folder.refuses("replay input --from 2s --to 1s", "later than");
    folder.refuses("replay input --config typo.toml", "clok");
    folder.refuses("replay input --svg ./input", "overwritten");
    folder.refuses(&run_args("b", "--record input"), "input exists");
    folder.refuses(
        &run_args("b", "--record new --record-limit 5"),
        "at least 10kB",
    );
    assert_eq!(folder.read("input"), RECORDED.0);
}
