//! `unisono status`

use anyhow::{Result, bail};
use unisono_core::State;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    run_dir: super::RunDir,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let status = crate::control::request_status(&args.run_dir.path())?;
    if args.json {
        super::print_json(&status)?
    } else {
        super::print(&status)?
    }
    match status.state {
        State::Synced | State::Holdover => Ok(()),
        State::Starting => bail!(
            "{} has no time yet; if this lasts, see that its parent runs and can be reached",
            status.name
        ),
        State::Stale => bail!(
            "{} is stale, and reads fail; see that its parent runs and can be reached",
            status.name
        ),
    }
}
