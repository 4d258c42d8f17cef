//! `unisono exec`

use std::ffi::OsString;
use std::path::PathBuf;

use signal_hook::consts::SIGTERM;
use unisono_job::{Options, Placement, agent, task};

use super::shared::flag_on;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    placement: Placement,
    /// Do not start the command without a clock, and end it if the clock is lost
    #[arg(long)]
    require_clock: bool,
    /// Be the host agent of this job directory
    #[arg(long = "keeper", hide = true, exclusive = true)]
    agent: Option<PathBuf>,
    /// The command and its arguments
    #[arg(
        value_name = "COMMAND",
        trailing_var_arg = true,
        required_unless_present = "agent"
    )]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match &args.agent {
        Some(directory) => agent::run(directory, &*flag_on(&[SIGTERM])?),
        None => task::run(
            &args.options,
            &args.placement,
            args.require_clock,
            &args.command,
        ),
    }
}
