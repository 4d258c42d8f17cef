//! `unisono top`

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::shared::{RunDir, flag_on};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    run_dir: RunDir,
    /// The time between updates
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
    /// Use no color, as when NO_COLOR is set
    #[arg(long)]
    no_color: bool,
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(60);
    let interval = humantime::parse_duration(text).ok();
    let interval = interval.filter(|interval| allowed.contains(interval));
    interval.ok_or("give a duration from 100ms to 1min")
}

pub fn run(args: Args) -> Result<()> {
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal; in a script, use `unisono status --all` and `unisono delays`"
    );
    let plain = args.no_color || std::env::var_os("NO_COLOR").is_some_and(|set| !set.is_empty());
    let run_dir = args.run_dir.path();
    // Before signals are caught, so that Ctrl-C ends the wait for a daemon that is stopped.
    let first = unisono_api::control::request_telemetry(&run_dir)?;
    let stop = flag_on(&[SIGINT, SIGTERM])?;
    unisono_report::top::run(first, run_dir, args.interval, !plain, &stop)
}
