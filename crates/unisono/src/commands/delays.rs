//! `unisono delays`

use anyhow::Result;
use unisono_core::telemetry::HostState;
use unisono_output::text::say;
use unisono_report::tables;

use super::shared::RunDir;
use crate::output::{print, print_as};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    run_dir: RunDir,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print comma-separated values
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn run(args: Args) -> Result<()> {
    let telemetry = unisono_api::control::request_telemetry(&args.run_dir.path())?;
    match args.csv {
        true => print(tables::csv(&telemetry))?,
        false => print_as(args.json, &telemetry, tables::links(&telemetry))?,
    }
    tables::check_complete(&telemetry)?;
    let unheard = [HostState::Silent, HostState::Unknown].into_iter();
    for hosts in unheard.filter_map(|state| tables::those(&telemetry, state)) {
        say(format_args!(
            "links may be missing, since some hosts are {hosts}"
        ));
    }
    Ok(())
}
