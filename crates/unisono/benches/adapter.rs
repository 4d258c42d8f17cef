//! The error between modeled adapters under real daemons, against its target. Needs libibverbs-dev.

use std::process::ExitCode;

use serde_json::Value;
use unisono_testkit::adapter::{Fabric, NANOS};
use unisono_testkit::eventually;
use unisono_testkit::report::Samples;
use unisono_testkit::truth::raw_ns;

const HOSTS: usize = 3;
/// Errors count from this long after the start. The counters wrap halfway through the measurement.
const SETTLING: i64 = 10 * NANOS;
const MEASURING: i64 = 20 * NANOS;
const P99_TARGET_NS: i64 = 10;
const GPU_HOSTS: usize = 4;
const RAILS_TARGET_NS: i64 = 20;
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
    ExitCode::from(u8::from(met.contains(&false) | !measure_rails()))
}

/// The same on GPU hosts with no setting. The rail in use then flaps on the root.
fn measure_rails() -> bool {
    let (mut fabric, began) = (Fabric::of_gpu_hosts(GPU_HOSTS), raw_ns());
    let flap = began + SETTLING + MEASURING;
    fabric.set(0, "mlx5_4_FLAP_AT_NS", flap);
    fabric.set(0, "mlx5_4_FLAP_NS", 3 * NANOS);
    fabric.start();
    for host in &fabric.cluster.hosts {
        let is_best =
            |link: &Value| link["transport"] == "rdma" && link["timestamps"] == "hardware";
        eventually("RDMA", || {
            host.status()["links"]
                .as_array()?
                .iter()
                .all(is_best)
                .then_some(())
        });
    }
    let up_after = raw_ns() - began;
    let mut judge = fabric.judge();
    let runs = [began + SETTLING, flap, flap + SETTLING].map(|end| judge.watch_until(end));
    let p99 = |errors: &[Samples]| {
        errors
            .iter()
            .map(|it| it.percentile(99).unwrap_or(i64::MAX))
            .fold(0, i64::max)
    };
    let (in_use, others) = runs[1].errors.split_at(GPU_HOSTS - 1);
    let violations: u64 = runs
        .iter()
        .map(|it| it.violations + it.pages.violations)
        .sum();
    let faults: usize = runs
        .iter()
        .map(|it| it.failures.len() + it.pages.faults().len())
        .sum();
    let met =
        up_after <= 5 * NANOS && p99(in_use) <= RAILS_TARGET_NS && violations == 0 && faults == 0;
    println!(
        "\n{GPU_HOSTS} hosts with eight rails: every link on hardware stamps and every host readable after {:.1} s; p99 {} ns on the rail in use (target {RAILS_TARGET_NS}), {} ns on the worst other adapter, {} ns through the flap; {violations} violations, {faults} faults{}",
        up_after as f64 / 1e9,
        p99(in_use),
        p99(others),
        p99(&runs[2].errors),
        if met { "" } else { "  MISSED" }
    );
    met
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
