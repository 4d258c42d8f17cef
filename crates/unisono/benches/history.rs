//! What questions to large histories cost, on those of rigs/make_history.py. Needs 9 GB under `target`, and GNU time.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{Process, finish, succeed};
use unisono_testkit::network::Network;
use unisono_testkit::usage::CpuMeter;
use unisono_testkit::{SECOND, program, rig, scratch};

const START_S: i64 = 1_797_000_000;
const TRIES: usize = 3;
/// Less CPU time than this counts as none.
const QUICK_S: f64 = 0.2;

#[derive(Clone, Copy)]
struct Cost {
    wall_s: f64,
    cpu_s: f64,
    megabytes: f64,
}

fn make(home: &Path, words: &str) {
    succeed(
        Command::new("python3")
            .arg(rig("make_history.py"))
            .args(words.split(' '))
            .current_dir(home),
    );
}

/// The best of a few tries, with the files in the page cache.
fn cost(home: &Path, words: &str, input: &str) -> Cost {
    fs::write(home.join("input"), input).unwrap();
    let measure = |_| {
        let _ = fs::remove_dir_all(home.join("out"));
        let script =
            format!("/usr/bin/time -o cost -f '%e %U %S %M' \"$0\" {words} <input >output");
        succeed(
            Command::new("sh")
                .args(["-c", &script, program()])
                .current_dir(home),
        );
        let text = fs::read_to_string(home.join("cost")).unwrap();
        let it = Vec::from_iter(text.split_whitespace().map(|it| it.parse::<f64>().unwrap()));
        Cost {
            wall_s: it[0],
            cpu_s: it[1] + it[2],
            megabytes: it[3] / 1e3,
        }
    };
    (0..TRIES)
        .map(measure)
        .min_by(|a, b| a.cpu_s.total_cmp(&b.cpu_s))
        .unwrap()
}

/// Of `align`, `convert` and `report`, about a job of `ranks` that began `start_s` into `history`.
fn questions(home: &Path, history: &str, (ranks, per_host): (u32, u32), start_s: i64) -> [Cost; 3] {
    let _ = fs::remove_dir_all(home.join("traces"));
    make(home, &format!("traces traces {ranks} {per_host} {start_s}"));
    let since = humantime::format_rfc3339(
        std::time::UNIX_EPOCH + Duration::from_secs((START_S + start_s) as u64),
    );
    [
        cost(
            home,
            &format!("align --history {history} --out out traces"),
            "",
        ),
        cost(
            home,
            &format!("convert --history {history} --host gpu0003"),
            &format!("{}000000000\n", START_S + start_s),
        ),
        cost(
            home,
            &format!("report --history {history} --since {since}"),
            "",
        ),
    ]
}

/// The share of a core that `convert` takes at ten lines a second, from a running daemon with a week of files beside its own.
fn following(home: &Path) -> f64 {
    let cluster = Cluster::new(Network::Loopback, 1).started();
    let (host, old) = (&cluster.hosts[0], home.join("gaps/gpu0000/history"));
    sleep(2 * SECOND);
    for file in fs::read_dir(old).unwrap().flatten() {
        fs::copy(
            file.path(),
            host.state_dir().join("history").join(file.file_name()),
        )
        .unwrap();
    }
    let mut command = unisono_testkit::convert::command(&host.state_dir(), &["--host", "h0"]);
    let mut convert = Process(
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let (meter, mut input) = (
        CpuMeter::start(Pid::from_child(&convert.0)),
        convert.0.stdin.take().unwrap(),
    );
    for _ in 0..200 {
        writeln!(input, "{} line", host.skew.system_ns()).unwrap();
        sleep(SECOND / 10);
    }
    let cores = meter.cores();
    drop(input);
    assert_eq!(
        BufReader::new(convert.0.stdout.take().unwrap())
            .lines()
            .count(),
        200
    );
    cores
}

/// How long `align` takes to end on Ctrl-C, while it reads every run for a trace that none has.
fn interruption(home: &Path) -> Duration {
    make(home, "traces lost 1 1 -90000");
    let words = "align --history runs1000 --out out-lost lost".split(' ');
    let mut align = Process(
        Command::new(program())
            .args(words)
            .current_dir(home)
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    sleep(SECOND / 4);
    assert!(align.0.try_wait().unwrap().is_none(), "it ended too soon");
    let began = Instant::now();
    kill_process(Pid::from_child(&align.0), Signal::INT).unwrap();
    align.0.wait().unwrap();
    began.elapsed()
}

fn main() -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let directory = tempfile::tempdir_in(scratch()).unwrap();
    let (home, mut misses) = (directory.path(), 0);
    let runs = [100, 1000].map(|count| {
        make(home, &format!("runs runs{count} {count} 16 8"));
        questions(
            home,
            &format!("runs{count}"),
            (128, 8),
            (count - 1) * 70 + 10,
        )
    });
    let [day, week, ten] = [24, 168, 240].map(|hours| {
        make(home, &format!("hours hours 128 {hours}"));
        finish(&mut Command::new("sync"));
        questions(home, "hours", (128, 1), hours * 3600 - 600)
    });
    println!("| Work | Usual | Ten times the history |\n|---|--:|--:|");
    for (history, costs) in [
        ("100 runs of 16 hosts", runs),
        ("a day of 128 hosts", [day, ten]),
    ] {
        for (at, name) in [
            "`align` of 128 ranks",
            "`convert` of one line",
            "`report --since`",
        ]
        .iter()
        .enumerate()
        {
            let [usual, large] = costs.map(|it| it[at]);
            let missed = large.megabytes > 2.0 * usual.megabytes
                || large.cpu_s > QUICK_S.max(2.0 * usual.cpu_s);
            let [usual, large] =
                [usual, large].map(|it| format!("{:.2} s, {:.0} MB", it.cpu_s, it.megabytes));
            println!(
                "| {name}, from {history} | {usual} | {large}{} |",
                if missed { " (missed)" } else { "" }
            );
            misses += u8::from(missed);
        }
    }
    make(home, "hours gaps 1 168 720");
    // The last half second of every 360 is a gap.
    let line = |step: i64| {
        format!(
            "{}\n",
            (START_S + step / 600 * 360) * 1_000_000_000 + step % 600 * 500_000_000 + 1000
        )
    };
    let lines = cost(
        home,
        "convert --history gaps",
        &String::from_iter((0..1_000_000).map(line)),
    );
    let (cores, stopped) = (following(home), interruption(home));
    println!("`align` from a week of 128 hosts: {:.2} s", week[0].wall_s);
    println!(
        "`convert` of a million lines, with 1,680 gaps: {:.2} s, {:.0} MB",
        lines.cpu_s, lines.megabytes
    );
    println!("`tail -f | convert`: {:.2}% of a core", 100.0 * cores);
    println!("Ctrl-C ends `align` after {stopped:.0?}");
    misses +=
        u8::from(week[0].wall_s >= 1.0) + u8::from(cores >= 0.01) + u8::from(stopped >= SECOND);
    println!("Targets missed: {misses}");
    ExitCode::from(misses.min(1))
}
