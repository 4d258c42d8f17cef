//! `unisono status`

use anyhow::{Result, bail, ensure};
use unisono_core::State;
use unisono_core::telemetry::HostState;
use unisono_report::status::Text;
use unisono_report::tables;

use super::shared::RunDir;
use crate::output::print_as;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    run_dir: RunDir,
    /// List every host of the cluster; fails unless all are synced or in holdover
    #[arg(long)]
    all: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    if args.all {
        return list_all(&args);
    }
    let status = unisono_api::control::request_status(&args.run_dir.path())?;
    print_as(args.json, &status, Text(&status))?;
    let (name, advice) = (
        &status.name,
        "see the warnings, and that the hosts it follows run and can be reached",
    );
    match status.state {
        State::Synced | State::Holdover => Ok(()),
        State::Starting => bail!("{name} has no time yet; if this lasts, {advice}"),
        State::Stale => bail!("{name} is stale, and reads fail; {advice}"),
    }
}

fn list_all(args: &Args) -> Result<()> {
    let telemetry = unisono_api::control::request_telemetry(&args.run_dir.path())?;
    print_as(args.json, &telemetry, tables::hosts(&telemetry))?;
    tables::check_complete(&telemetry)?;
    let failing = [HostState::Starting, HostState::Stale, HostState::Silent].into_iter();
    let failing = Vec::from_iter(failing.filter_map(|state| tables::those(&telemetry, state)));
    ensure!(
        failing.is_empty(),
        "some hosts are {}; run `unisono doctor` on them",
        failing.join("; ")
    );
    if let Some(unknown) = tables::those(&telemetry, HostState::Unknown) {
        bail!("the root is new, and some hosts are still {unknown}; ask again in a few seconds");
    }
    Ok(())
}
