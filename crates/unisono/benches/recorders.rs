//! How near the truth the files of real recorders come back. Needs what the system tests need.

use std::process::ExitCode;

use unisono_testkit::recorders::Stage;

const MOST_ERROR_NS: i64 = 10_000;

fn main() -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let stage = Stage::start();
    let rows = [
        ("nsys", stage.nsys()),
        ("tcpdump", stage.tcpdump()),
        ("OpenTelemetry SDK", stage.opentelemetry()),
    ];
    println!(
        "| Recorder | Events | Largest error | The truth is known to | Bound |\n|---|--:|--:|--:|--:|"
    );
    for (name, it) in &rows {
        let [error, doubt, bound] =
            [it.error_ns, it.doubt_ns, it.bound_ns].map(|ns| ns as f64 / 1e3);
        println!(
            "| {name} | {} | {error:.2} µs | ±{doubt:.1} µs | ±{bound:.1} µs |",
            it.count
        );
    }
    let misses = rows
        .iter()
        .filter(|it| it.1.error_ns > MOST_ERROR_NS)
        .count();
    println!("Targets missed: {misses}");
    ExitCode::from(u8::from(misses > 0))
}
