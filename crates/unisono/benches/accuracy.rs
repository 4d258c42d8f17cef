//! The accuracy of real daemons on rigs/testnet, against its targets. Needs root and a quiet machine.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use unisono_testkit::cluster::Cluster;
use unisono_testkit::network::Network;

/// Errors and bounds count from this long after the start.
const SETTLING: Duration = Duration::from_secs(8);
const MEASURING: Duration = Duration::from_secs(20);

/// The most that each figure may be, on the worst host.
struct Targets {
    hosts: usize,
    layout: &'static str,
    readable_ms: Option<i64>,
    median_error_ns: Option<i64>,
    p99_error_ns: Option<i64>,
    half_width_ns: Option<i64>,
}

const RUNS: [Targets; 2] = [
    Targets {
        hosts: 5,
        layout: "star",
        readable_ms: Some(3000),
        median_error_ns: Some(100),
        p99_error_ns: Some(1000),
        half_width_ns: Some(10_000),
    },
    Targets {
        hosts: 13,
        layout: "tree",
        readable_ms: None,
        median_error_ns: Some(300),
        p99_error_ns: None,
        half_width_ns: None,
    },
];
const RESIDENT_KB: i64 = 9999;

fn main() -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let misses: usize = RUNS.iter().map(measure).sum();
    println!("Targets missed: {misses}");
    ExitCode::from(u8::from(misses > 0))
}

/// Prints one run's figures, and counts those that miss their targets.
fn measure(targets: &Targets) -> usize {
    let Targets { hosts, layout, .. } = *targets;
    println!(
        "{hosts} daemons in a {layout}, for {MEASURING:?} from {SETTLING:?} after the start\n"
    );
    let cluster = Cluster::with_layout(Network::Testnet, hosts, layout);
    let began = Instant::now();
    let cluster = cluster.started();
    let readable = began.elapsed();
    let mut judge = cluster.judge();
    let early = judge.watch(SETTLING.saturating_sub(readable)).report();
    let settled = judge.watch(MEASURING).report();
    println!("{settled}");
    let faults = [early.faults(), settled.faults()].concat();
    faults.iter().for_each(|fault| println!("fault: {fault}"));

    let resident = cluster.hosts.iter().map(|host| host.peak_resident_bytes());
    let figures = [
        (
            "readable after (ms)",
            readable.as_millis() as i64,
            targets.readable_ms,
        ),
        (
            "median error (ns)",
            settled.worst(|host| host.errors.percentile(50)),
            targets.median_error_ns,
        ),
        (
            "p99 error (ns)",
            settled.worst(|host| host.errors.percentile(99)),
            targets.p99_error_ns,
        ),
        (
            "median half-width (ns)",
            settled.worst(|host| host.half_widths.percentile(50)),
            targets.half_width_ns,
        ),
        (
            "peak resident (kB)",
            resident.max().unwrap() as i64 / 1000,
            Some(RESIDENT_KB),
        ),
        (
            "violations",
            (early.violations + settled.violations) as i64,
            Some(0),
        ),
        ("faults of any kind", faults.len() as i64, Some(0)),
    ];
    println!("{:<24}{:>10}{:>10}", "worst host", "measured", "at most");
    let mut misses = 0;
    for (label, measured, target) in figures {
        let missed = target.is_some_and(|target| measured > target);
        let target = target.map_or("-".into(), |target| target.to_string());
        let verdict = if missed { "  MISSED" } else { "" };
        println!("{label:<24}{measured:>10}{target:>10}{verdict}");
        misses += usize::from(missed);
    }
    println!();
    misses
}
