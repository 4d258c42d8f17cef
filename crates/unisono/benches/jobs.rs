//! `stragglers` against `align`, and `logs` against `sort -m`. Needs 22 GB under `target`, and GNU time.
//!
//! `cargo bench -p unisono --bench jobs -- [stragglers|logs]`

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, UNIX_EPOCH};

use unisono_testkit::command::succeed;
use unisono_testkit::history::write_wrong;
use unisono_testkit::training::{BASE_NS, Fault, Model};
use unisono_testkit::{program, scratch};

const MS: i64 = 1_000_000;
const HOSTS: usize = 128;
const LOGS: usize = 256;
const LOG_LINES: i64 = 40_000;

fn ahead_ns(host: usize) -> i64 {
    (host as i64 * 37 % 200 - 100) * MS
}

/// The seconds and the resident megabytes of a command line, in which `$0` is the program.
fn cost(home: &Path, line: &str) -> (f64, f64) {
    let script = format!("sync; /usr/bin/time -o cost -f '%e %M' {line}");
    succeed(
        Command::new("sh")
            .args(["-c", &script, program()])
            .current_dir(home),
    );
    let text = fs::read_to_string(home.join("cost")).unwrap();
    let [seconds, kilobytes] = [0, 1].map(|at| {
        text.split_whitespace()
            .nth(at)
            .unwrap()
            .parse::<f64>()
            .unwrap()
    });
    println!("{seconds:6.1} s {:5.0} MB  {line}", kilobytes / 1e3);
    (seconds, kilobytes / 1e3)
}

fn stragglers(home: &Path) -> bool {
    let fault = Fault {
        ranks: 613..614,
        phase: 0,
        steps: vec![17, 40, 41],
        ns: 400e6,
    };
    let model = Model {
        ranks: 8 * HOSTS,
        width: 8,
        steps: 60,
        layers: 16,
        operations: 24,
        first_steps: 3,
        fault: Some(fault),
        ..Model::plain()
    };
    model.write(&home.join("traces"), |rank, ns| ns + ahead_ns(rank / 8));
    println!(
        "A trace has {} bytes.",
        home.join("traces/rank0.json").metadata().unwrap().len()
    );
    let (align_s, _) = cost(
        home,
        "$0 align --history clocks --out aligned traces >/dev/null",
    );
    fs::remove_dir_all(home.join("aligned")).unwrap();
    let (own_s, megabytes) = cost(
        home,
        "$0 stragglers --history clocks --html ../job.html traces >verdict",
    );
    let verdict = fs::read_to_string(home.join("verdict")).unwrap();
    assert!(verdict.starts_with("Rank 613 on gpu0076"), "{verdict}");
    fs::remove_dir_all(home.join("traces")).unwrap();
    own_s <= 1.5 * align_s && megabytes < 500.0
}

fn logs(home: &Path) -> bool {
    let mut rng = fastrand::Rng::with_seed(1);
    fs::create_dir(home.join("logs")).unwrap();
    for log in 0..LOGS {
        let mut file = BufWriter::new(
            File::create(home.join(format!("logs/gpu{:04}.{log}.log", log % HOSTS))).unwrap(),
        );
        for line in 0..LOG_LINES {
            let ns =
                BASE_NS + 1000 * MS + line * 20 * MS + rng.i64(0..20 * MS) + ahead_ns(log % HOSTS);
            let time =
                humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_nanos(ns as u64));
            writeln!(
                file,
                "{time} INFO trainer.py:412 step {line:6} loss {:.6} rate 0.000300 tokens 4096",
                rng.f64()
            )
            .unwrap();
        }
    }
    let best = |line| {
        [(); 2]
            .map(|()| cost(home, line))
            .into_iter()
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .unwrap()
    };
    let (sort_s, _) = best("env LC_ALL=C sort -m --batch-size=512 logs/* >merged");
    let bytes = home.join("merged").metadata().unwrap().len();
    let (own_s, megabytes) = best("$0 logs --history clocks logs >merged");
    println!("The logs have {bytes} bytes.");
    assert!(home.join("merged").metadata().unwrap().len() > bytes);
    own_s <= 3.0 * sort_s && megabytes < 100.0
}

fn main() -> ExitCode {
    let words = Vec::from_iter(std::env::args().skip(1));
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !words.iter().any(|it| it == "--bench") {
        return ExitCode::SUCCESS;
    }
    let home = tempfile::tempdir_in(scratch()).unwrap();
    for host in 0..HOSTS {
        let name = format!("gpu{host:04}");
        let uptimes_ns = (-1..8 * 810).map(|it| it * 125 * MS);
        write_wrong(
            &home.path().join("clocks").join(&name),
            (&name, ahead_ns(host)),
            &name,
            BASE_NS + ahead_ns(host),
            uptimes_ns,
        );
    }
    let parts = [
        ("stragglers", stragglers as fn(&Path) -> bool),
        ("logs", logs),
    ];
    let chosen = parts
        .iter()
        .filter(|(name, _)| words.len() == 1 || words.iter().any(|it| it == name));
    let misses = chosen.filter(|(_, part)| !part(home.path())).count();
    println!("Targets missed: {misses}");
    ExitCode::from(u8::from(misses > 0))
}
