//! The error between modeled adapters under real daemons, against its target. Needs libibverbs-dev.

use std::process::ExitCode;

use unisono_testkit::adapter::{Fabric, NANOS};
use unisono_testkit::truth::raw_ns;

const HOSTS: usize = 3;
/// Errors count from this long after the start. The counters wrap halfway through the measurement.
const SETTLING: i64 = 10 * NANOS;
const MEASURING: i64 = 20 * NANOS;
const P99_TARGET_NS: i64 = 10;
/// How much later than a datagram an acknowledgement is stamped. The daemons compensate for it.
const RC_EXTRA_NS: i64 = 110;

fn main() -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    println!(
        "{HOSTS} daemons on modeled adapters, for {} s across a wrap. The worst host, in ns; the target is p99 <= {P99_TARGET_NS}.\n",
        MEASURING / NANOS
    );
    println!("mode        instants  median     p99     max  half-width  violations  faults");
    let met = ["two-way", "one-sided"].map(measure);
    ExitCode::from(u8::from(met.contains(&false)))
}

/// Prints one mode's figures, and tells whether they meet the target.
fn measure(mode: &str) -> bool {
    let settings = format!("[probes]\nmode = '{mode}'\nrc_compensation_ns = {RC_EXTRA_NS}");
    let mut fabric = Fabric::new(HOSTS, &settings);
    fabric.set_all("RC_EXTRA_NS", RC_EXTRA_NS);
    let settled_at = raw_ns() + SETTLING;
    fabric.wrap_from(settled_at + MEASURING / 2);
    fabric.start();
    fabric.await_link(1, |link| link["rdma"]["mode"] == mode);
    let mut judge = fabric.judge();
    let runs = [settled_at, settled_at + MEASURING].map(|end| judge.watch_until(end));

    let (mut violations, mut faults) = (0, 0);
    for run in &runs {
        violations += run.violations + run.pages.violations;
        faults += run.failures.len() + run.pages.faults().len();
    }
    let [_, settled] = runs;
    let [median, p99, max] = [50, 99, 100].map(|percent| {
        let each = settled
            .errors
            .iter()
            .map(|errors| errors.percentile(percent));
        each.fold(0, |worst, error| worst.max(error.unwrap_or(i64::MAX)))
    });
    let half_width = settled.half_widths.percentile(50).unwrap_or(i64::MAX);
    let met = p99 <= P99_TARGET_NS && violations == 0 && faults == 0;
    println!(
        "{mode:<10}{:>10}{median:>8}{p99:>8}{max:>8}{half_width:>12}{violations:>12}{faults:>8}{}",
        settled.conversions,
        if met { "" } else { "  MISSED" }
    );
    met
}
