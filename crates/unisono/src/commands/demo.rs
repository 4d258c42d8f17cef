//! `unisono demo`

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use unisono_api::units::{duration, span};
use unisono_job::demo::{Demo, HOSTS, train};
use unisono_output::Inputs;
use unisono_output::text::line;
use unisono_report::html::render_job;
use unisono_report::stragglers::describe;
use unisono_trace::stragglers::Search;
use unisono_trace::traces::{Selection, Subject};

use super::shared::{flag_on, write_page};
use crate::output::print;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What to show
    #[arg(value_enum, default_value_t = Story::Clocks, ignore_case = true)]
    story: Story,
    /// Also write the HTML page about the job; implies `stragglers`
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// How long to measure the clocks, once all hosts are synchronized
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=3600))]
    seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Story {
    /// Each host's true error and its bound
    Clocks,
    /// A job with a slow rank, and the verdict on it
    Stragglers,
}

fn percentile(values: &mut [i64], percent: usize) -> String {
    let (_, value, _) = values.select_nth_unstable((values.len() - 1) * percent / 100);
    span(*value)
}

pub fn run(
    Args {
        story,
        html,
        seconds,
    }: Args,
) -> Result<()> {
    let stop = flag_on(&[SIGINT, SIGTERM, SIGHUP])?;
    let (count, began) = (HOSTS.len(), Instant::now());
    print(format!(
        "Starting {count} daemons on loopback, with wrong clocks.\n"
    ))?;
    let mut demo = Demo::start(&stop)?;
    let took = began.elapsed().as_secs_f64();
    print(format!("Synchronized after {took:.1} s. "))?;
    match story == Story::Stragglers || html.is_some() {
        true => show_stragglers(&mut demo, html, &stop),
        false => show_clocks(&demo, seconds, &stop),
    }
}

fn show_stragglers(demo: &mut Demo, html: Option<PathBuf>, stop: &AtomicBool) -> Result<()> {
    print("Running a job of four ranks, each traced on its host's wrong clock.\n")?;
    let job = train(demo)?;
    demo.stop()?;
    let (rank, ns) = job.seems_late;
    print(format!(
        "By those clocks, rank {rank} is late by {}. In cluster time:\n\n",
        span(ns)
    ))?;
    let mut selection = Selection::default();
    (selection.traces, selection.histories) = (vec![job.traces], vec![demo.directory().into()]);
    selection.hosts = (0..)
        .map(Subject::Rank)
        .zip(job.hosts.into_iter().map(Into::into))
        .collect();
    let progress = |_| !stop.load(Ordering::Relaxed);
    let findings = Search::new(&selection, &progress)?.run(&progress)?;
    print(describe(&findings))?;
    match html {
        Some(path) if !write_page(render_job(&findings), (&path, "--html"), Inputs::default())? => {
            print(format!("Wrote {}.\n", line(path.display())))
        }
        _ => Ok(()),
    }
}

fn show_clocks(demo: &Demo, seconds: u32, stop: &AtomicBool) -> Result<()> {
    print(format!("Measuring against the root for {seconds} s.\n\n"))?;
    let mut tallies = demo.measure(Duration::from_secs(seconds.into()), stop)?;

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
