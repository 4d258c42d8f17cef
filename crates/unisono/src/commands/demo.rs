//! `unisono demo`

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use unisono_api::units::{duration, span};
use unisono_job::demo::{Demo, HOSTS};

use super::shared::flag_on;
use crate::output::print;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How long to measure, once all hosts are synchronized
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=3600))]
    seconds: u32,
}

fn percentile(values: &mut [i64], percent: usize) -> String {
    let (_, value, _) = values.select_nth_unstable((values.len() - 1) * percent / 100);
    span(*value)
}

pub fn run(Args { seconds }: Args) -> Result<()> {
    let stop = flag_on(&[SIGINT, SIGTERM, SIGHUP])?;
    let (count, began) = (HOSTS.len(), Instant::now());
    print(format!(
        "Starting {count} daemons on loopback, with wrong clocks.\n"
    ))?;
    let demo = Demo::start(&stop)?;
    let took = began.elapsed().as_secs_f64();
    print(format!(
        "Synchronized after {took:.1} s. Measuring against the root for {seconds} s.\n\n"
    ))?;
    let mut tallies = demo.measure(Duration::from_secs(seconds.into()), &stop)?;

    let row = |host: &str, before: &str, drift: &str, [median, p99, bound]: [&str; 3]| {
        print(format!(
            "{host:<6}{before:>14}{drift:>10}{median:>16}{p99:>10}{bound:>12}\n"
        ))
    };
    let after = ["error after", "p99", "bound"];
    row("host", "error before", "drift", after)?;
    for ((name, ahead_ns, ppm), tally) in HOSTS[1..].iter().zip(&mut tallies) {
        let (before, drift) = (duration(*ahead_ns), format!("{ppm:+} ppm"));
        let [median, p99] = [50, 99].map(|percent| percentile(&mut tally.errors, percent));
        let bound = format!("±{}", percentile(&mut tally.bounds, 50));
        row(name, &before, &drift, [&median, &p99, &bound])?;
    }
    let violations: usize = tallies.iter().map(|tally| tally.violations).sum();
    ensure!(
        violations == 0,
        "{violations} reads missed the root's time; this is a bug in unisono, or the CPUs' counters disagree"
    );
    print(
        "\nEvery interval held the root's time. Errors and bounds are medians, measured on one machine.\n",
    )
}
