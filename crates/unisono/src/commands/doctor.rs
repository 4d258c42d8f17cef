//! `unisono doctor`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use unisono_daemon::doctor::examine;

use super::shared::RunDir;
use crate::output::print_as;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The daemon's configuration, for its devices and peers
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// This host's name in the configuration [default: the machine's name]
    #[arg(long, requires = "config")]
    name: Option<String>,
    #[command(flatten)]
    run_dir: RunDir,
    /// How long to watch the daemon's loops
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(0..=3600))]
    seconds: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let run_dir = args.run_dir.path();
    let watch = Duration::from_secs(args.seconds.into());
    let report = examine(args.config.as_deref(), args.name, &run_dir, watch);
    print_as(args.json, &report, &report)?;
    let problems = report.problems();
    ensure!(problems == 0, "problems found: {problems}");
    Ok(())
}
