//! `unisono ping`

use anyhow::Result;
use unisono_report::tables;

use super::shared::RunDir;
use crate::output::print_as;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Any other host of the cluster
    host: String,
    #[command(flatten)]
    run_dir: RunDir,
    /// The longest time to probe for
    #[arg(long, default_value = "5s")]
    timeout: humantime::Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let echo = unisono_api::poll::ping(&args.run_dir.path(), &args.host, args.timeout)?;
    print_as(args.json, &echo, tables::echo(&echo))
}
