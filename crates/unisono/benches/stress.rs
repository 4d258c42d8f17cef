//! Sick roots, dead neighbors and too many daemons, against the targets. Needs root and a quiet machine.
//!
//! An argument picks the runs whose names contain it.

use std::process::ExitCode;

use unisono_testkit::SECOND;
use unisono_testkit::report::Report;
use unisono_testkit::sickness::{self, Sickness};

const SICK_ROOTS: [(&str, Sickness); 5] = [
    ("root behind a queue of 150 ms", Sickness::Queue(150)),
    ("root behind a queue of 300 ms", Sickness::Queue(300)),
    ("root runs 12 ms in 120", Sickness::Throttle(12, 120)),
    ("root runs 20 ms in 100", Sickness::Throttle(20, 100)),
    ("root runs 120 ms in 1,200", Sickness::Throttle(120, 1200)),
];
const DEAD_NEIGHBORS: &str = "3 hosts up in a mesh of 60";
const CROWD: &str = "200 daemons";

/// The worst host's half-width at this percentile, in microseconds.
fn half_width_us(report: &Report, percent: usize) -> f64 {
    let hosts = report.hosts.iter();
    let each = hosts.map(|host| host.half_widths.percentile(percent).unwrap_or(i64::MAX));
    each.max().unwrap() as f64 / 1e3
}

fn main() -> ExitCode {
    let (flags, filters): (Vec<_>, Vec<_>) =
        (std::env::args().skip(1)).partition(|argument| argument.starts_with('-'));
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return ExitCode::SUCCESS;
    }
    let is_picked = |name: &str| filters.is_empty() || filters.iter().any(|f| name.contains(f));
    let (mut rows, mut misses) = (Vec::new(), 0);
    let mut row = |name: &str, report: &Report, note: String, is_met: bool| {
        let [median, widest] = [50, 100].map(|percent| half_width_us(report, percent));
        let verdict = if is_met { "" } else { " (missed)" };
        rows.push(format!(
            "| {name} | {median:.1} µs | {widest:.1} µs | {note}{verdict} |"
        ));
        misses += usize::from(!is_met);
    };
    for (name, sickness) in SICK_ROOTS.into_iter().filter(|(name, _)| is_picked(name)) {
        let run = sickness::sick_root(sickness, 30 * SECOND, 40 * SECOND);
        let note = if run.was_deposed { "deposed" } else { "kept" };
        row(
            name,
            &run.report,
            note.into(),
            half_width_us(&run.report, 50) < 100.0,
        );
    }
    if is_picked(DEAD_NEIGHBORS) {
        let report = sickness::dead_neighbors(5 * SECOND, 40 * SECOND);
        row(
            DEAD_NEIGHBORS,
            &report,
            "one term".into(),
            half_width_us(&report, 100) < 15.0,
        );
    }
    if is_picked(CROWD) {
        let run = sickness::crowd(200, 120 * SECOND);
        let (after, lines, term) = (run.readable_after, run.longest_log, run.term.unwrap_or(0));
        let note = format!("readable after {after:.1?}, term {term}, at most {lines} lines of log");
        row(CROWD, &run.report, note, after < 60 * SECOND);
    }
    println!("No healthy host's read failed, and each run had one timeline.\n");
    println!(
        "| Case | Median half-width | Widest | |\n|---|--:|--:|---|\n{}",
        rows.join("\n")
    );
    println!("Targets missed: {misses}");
    ExitCode::from(u8::from(misses > 0 || rows.is_empty()))
}
