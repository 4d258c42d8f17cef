//! `unisono run`

use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::process::{Signal, set_parent_process_death_signal};
use unisono_core::time::Rate;
use unisono_net::clock::Skew;

use super::RunDir;
use crate::config::{self, Config, TransportChoice};
use crate::daemon::Daemon;
use crate::units::parse_signed_duration;

const LARGEST_SKEW_PPM: f64 = 2000.0;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file that `unisono init` wrote
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// This host's name in the configuration [default: the machine's name]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    run_dir: RunDir,
    /// The directory of what must survive a restart [default: $XDG_STATE_HOME/unisono/NAME]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// What to probe over: auto, udp or rdma [default: network.transport]
    #[arg(long)]
    transport: Option<TransportChoice>,
    /// The RDMA device or network interface to use [default: network.device]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    #[command(flatten)]
    record: crate::record::Options,
    /// For tests: make every clock of this daemon read ahead by this much, such as -3ms
    #[arg(long, value_name = "DURATION", value_parser = parse_signed_duration, allow_hyphen_values = true)]
    skew_offset: Option<i64>,
    /// For tests: make every clock of this daemon run fast by this much
    #[arg(long, value_name = "PPM", value_parser = parse_ppm, allow_hyphen_values = true)]
    skew_ppm: Option<f64>,
    /// Stop when the process that started this one ends
    #[arg(long, hide = true)]
    stop_with_parent: bool,
}

fn parse_ppm(text: &str) -> Result<f64, String> {
    let ppm = text
        .trim()
        .parse()
        .ok()
        .filter(|ppm: &f64| ppm.abs() <= LARGEST_SKEW_PPM);
    ppm.ok_or(format!(
        "give a number from -{LARGEST_SKEW_PPM} to {LARGEST_SKEW_PPM}"
    ))
}

pub fn run(args: Args) -> Result<()> {
    let stop = super::stop_flag()?;
    if args.stop_with_parent {
        set_parent_process_death_signal(Some(Signal::TERM))?;
    }
    let mut config = Config::load(&args.config)?;
    config.network.transport = args.transport.unwrap_or(config.network.transport);
    config.network.device = args.device.or(config.network.device);
    let place = config.place_of(&args.name.unwrap_or_else(config::host_name))?;

    let state_dir = args
        .state_dir
        .or_else(|| default_state_dir(&config.hosts[place].name));
    let state_dir = state_dir.context("this user has no home directory; pass --state-dir")?;
    std::fs::create_dir_all(&state_dir).with_context(|| {
        format!(
            "cannot create {}; pass another --state-dir",
            state_dir.display()
        )
    })?;

    let skew = Skew {
        offset_ns: args.skew_offset.unwrap_or(0),
        rate: Rate::from_ppm(args.skew_ppm.unwrap_or(0.0)),
    };
    let mut daemon = Daemon::start(config, place, &args.run_dir.path(), skew)?;
    daemon.record(&args.record)?;
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    daemon.run(&stop);
    Ok(())
}

/// Named for the host, because a cluster's hosts often share their home directories.
fn default_state_dir(name: &str) -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    Some(
        chosen
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))?
            .join("unisono")
            .join(name),
    )
}
