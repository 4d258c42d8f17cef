//! `unisono report`

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use unisono_core::time::nanos;
use unisono_output::Inputs;
use unisono_output::text::line;
use unisono_report::html;

use super::shared::{RunDir, write_page};
use super::sim::{Overrides, load};
use crate::output::print;

/// The flags of reports on real clusters.
const MEASURED: [&str; 4] = ["run_dir", "history", "since", "until"];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file to write, or - for standard output
    #[arg(long, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
    #[command(flatten)]
    run_dir: RunDir,
    /// A host's state directory, or a directory of them. No daemon is asked, unless --run-dir is given too
    #[arg(long, value_name = "DIR", num_args = 1..)]
    history: Vec<PathBuf>,
    /// Leave out history before this: a time in UTC such as 2026-03-01T14:00:00, or an age such as 1h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Leave out history after this
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
    #[command(flatten)]
    simulation: Simulated,
}

#[derive(Debug, clap::Args)]
#[command(mut_group("overrides", |group| group.requires("sim").conflicts_with_all(MEASURED)))]
struct Simulated {
    /// Report on a run of this scenario, as `unisono sim` takes it
    #[arg(long, value_name = "SCENARIO", conflicts_with_all = MEASURED)]
    sim: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
}

fn parse_time(text: &str) -> Result<i64, &'static str> {
    let ago = |age| SystemTime::now().checked_sub(age);
    let time = humantime::parse_rfc3339_weak(&text.trim().to_uppercase()).ok();
    let time = time.or_else(|| humantime::parse_duration(text).ok().and_then(ago));
    let time =
        time.ok_or("give a time in UTC such as 2026-03-01T14:00:00, or an age such as 1h")?;
    Ok(time.duration_since(UNIX_EPOCH).map_or(0, nanos))
}

pub fn run(args: Args) -> Result<()> {
    let period = args.since.unwrap_or(0)..=args.until.unwrap_or(i64::MAX);
    let is_live = args.history.is_empty() || args.run_dir.run_dir.is_some();
    let subject = match &args.simulation.sim {
        Some(name) => html::from_simulation(name, load(name, &args.simulation.overrides)?)?,
        None if is_live => html::from_daemon(&args.run_dir.path(), &args.history, period)?,
        None => html::from_history(&args.history, period)?,
    };
    let page = html::render(&subject)?;
    if write_page(page, (&args.out, "--out"), Inputs::of(&subject.files))? {
        return Ok(());
    }
    print(format_args!("Wrote {}.\n", line(args.out.display())))
}
