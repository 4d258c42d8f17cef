//! `unisono exec`

use std::ffi::OsString;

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
    /// Be the host agent that a task starts
    #[arg(long = "keeper", hide = true, exclusive = true)]
    agent: bool,
    /// The command and its arguments
    #[arg(
        value_name = "COMMAND",
        trailing_var_arg = true,
        required_unless_present = "agent"
    )]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match args.agent {
        true => agent::run(&*flag_on(&[SIGTERM])?),
        false => task::run(
            &args.options,
            &args.placement,
            args.require_clock,
            &args.command,
        ),
    }
}
