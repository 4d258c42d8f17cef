//! Five daemons on rigs/testnet through failures, against the targets. Needs root and a quiet machine.
//!
//! An argument picks the runs whose names contain it.

use std::process::ExitCode;
use std::time::Duration;

use unisono_testkit::failures::{self, Cut, Outcome, Schedule};
use unisono_testkit::flood::PACKETS_PER_SECOND;

const SCHEDULE: Schedule = Schedule {
    settling: Duration::from_secs(8),
    holding: Duration::from_secs(3),
};
const FAILOVER_MS: i64 = 3000;
const HALF_WIDTH_NS: i64 = 25_000;
const STEP_NS: i64 = 1000;

type Run = (&'static str, fn() -> Outcome);

#[rustfmt::skip]
const RUNS: [Run; 10] = [
    ("root dies", || failures::root_dies(SCHEDULE)),
    ("middle host dies", || failures::middle_host_dies(SCHEDULE)),
    ("root cut off", || failures::root_is_cut_off(SCHEDULE, Cut::Both)),
    ("root deaf", || failures::root_is_cut_off(SCHEDULE, Cut::Inward)),
    ("root mute", || failures::root_is_cut_off(SCHEDULE, Cut::Outward)),
    ("follower cut off", || failures::follower_is_cut_off(SCHEDULE, Cut::Both)),
    ("follower deaf", || failures::follower_is_cut_off(SCHEDULE, Cut::Inward)),
    ("follower mute", || failures::follower_is_cut_off(SCHEDULE, Cut::Outward)),
    ("30% loss", || failures::packets_are_lost(SCHEDULE)),
    ("junk at the root", || failures::root_is_flooded(SCHEDULE)),
];

fn main() -> ExitCode {
    let (flags, filters): (Vec<_>, Vec<_>) = std::env::args()
        .skip(1)
        .partition(|argument| argument.starts_with('-'));
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return ExitCode::SUCCESS;
    }
    let is_picked = |name: &str| filters.is_empty() || filters.iter().any(|f| name.contains(f));
    let (mut rows, mut misses) = (Vec::new(), 0);
    for (name, run) in RUNS.into_iter().filter(|(name, _)| is_picked(name)) {
        println!("{name}");
        let outcome = run();
        rows.push((name, figures(&outcome)));
        if let Some(rate) = outcome.junk_per_second {
            let missed = rate < u64::from(PACKETS_PER_SECOND) * 99 / 100;
            let verdict = if missed {
                "  MISSED: the machine is too busy"
            } else {
                ""
            };
            println!("{rate} junk packets a second, of {PACKETS_PER_SECOND}{verdict}\n");
            misses += usize::from(missed);
        }
    }

    println!("No read failed or broke the promise, and each run had one timeline.\n");
    let limits = [FAILOVER_MS, HALF_WIDTH_NS, STEP_NS];
    println!(
        "{:<18}{:>16}{:>16}{:>16}",
        "", "successor (ms)", "half-width (ns)", "step (ns)"
    );
    println!("{}", row("at most", limits.map(Some)));
    for &(name, figures) in &rows {
        let mut pairs = figures.iter().zip(limits);
        let missed = pairs.any(|(&figure, limit)| figure > Some(limit));
        println!(
            "{}{}",
            row(name, figures),
            if missed { "  MISSED" } else { "" }
        );
        misses += usize::from(missed);
    }
    println!("\nRuns: {}, misses: {misses}", rows.len());
    ExitCode::from(u8::from(misses > 0 || rows.is_empty()))
}

/// The widest bound is that of the other hosts. Steps count on the victim too.
fn figures(outcome: &Outcome) -> [Option<i64>; 3] {
    let hosts = outcome.report.hosts.iter();
    let others = hosts
        .clone()
        .enumerate()
        .filter(|&(place, _)| Some(place) != outcome.victim);
    [
        outcome.failover.map(|time| time.as_millis() as i64),
        others
            .filter_map(|(_, host)| host.half_widths.percentile(100))
            .max(),
        hosts.map(|host| host.step_ns).max(),
    ]
}

fn row(name: &str, figures: [Option<i64>; 3]) -> String {
    let [a, b, c] = figures.map(|figure| figure.map_or("-".into(), |figure| figure.to_string()));
    format!("{name:<18}{a:>16}{b:>16}{c:>16}")
}
