//! `unisono exec`
//!
//! A launcher starts one of these for each task. The first on a host starts that host's keeper,
//! which meets the other hosts' keepers, runs the daemon, and stays until every host is done.

mod clock;
mod job;
mod keeper;
mod launcher;
mod local;
mod meeting;
mod monitor;
mod notes;
mod processes;
mod secret;
mod signals;
mod source;
mod task;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use unisono_api::config::TransportChoice;
use unisono_api::units::parse_signed_duration;

use super::run::parse_ppm;

const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    placement: job::Placement,
    /// Do not start the command without a clock, and end it if the clock is lost
    #[arg(long)]
    require_clock: bool,
    /// Be the keeper of this job directory
    #[arg(long, hide = true, exclusive = true)]
    keeper: Option<PathBuf>,
    /// The command and its arguments
    #[arg(
        value_name = "COMMAND",
        trailing_var_arg = true,
        required_unless_present = "keeper"
    )]
    command: Vec<OsString>,
}

/// The flags that a host's keeper takes from the task that starts it.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[group(skip)]
struct Options {
    /// Where each host's history and ranks go, under JOB/HOST
    #[arg(long, value_name = "DIR", default_value = "clocks")]
    state_dir: PathBuf,
    /// A key that every host has
    /// [default: the digits in $UNISONO_KEY, else $XDG_STATE_HOME/unisono/exec.key, made if missing]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Use the daemon that runs here, whatever the other hosts do
    #[arg(long, value_name = "DIR")]
    run_dir: Option<PathBuf>,
    /// How long to wait for the other hosts, and then again for the time
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_timeout)]
    timeout: Duration,
    /// What to probe over: auto, udp or rdma
    #[arg(long, default_value = "auto")]
    transport: TransportChoice,
    /// The RDMA device or network interface to use
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// For tests: make every clock of this host's daemon read ahead by this much, such as -3ms
    #[arg(long, value_name = "DURATION", value_parser = parse_signed_duration, allow_hyphen_values = true)]
    skew_offset: Option<i64>,
    /// For tests: make every clock of this host's daemon run fast by this much
    #[arg(long, value_name = "PPM", value_parser = parse_ppm, allow_hyphen_values = true)]
    skew_ppm: Option<f64>,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = humantime::parse_duration(text.trim()).map_err(|error| error.to_string())?;
    if timeout > LONGEST_TIMEOUT {
        return Err("the limit is an hour".into());
    }
    Ok(timeout)
}

pub fn run(args: Args) -> Result<()> {
    match &args.keeper {
        Some(directory) => keeper::run(directory),
        None => task::run(&args),
    }
}
