//! `unisono hand-over` and `unisono retire`

use anyhow::Result;
use unisono_api::control::{HAND_OVER, RETIRE};
use unisono_api::poll::order;

use super::shared::RunDir;
use crate::output::print;

#[derive(Debug, clap::Args)]
pub struct HandOver {
    /// The candidate that should become the root [default: any]
    host: Option<String>,
    #[command(flatten)]
    run_dir: RunDir,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    timeout: humantime::Duration,
}

#[derive(Debug, clap::Args)]
pub struct Retire {
    #[command(flatten)]
    run_dir: RunDir,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "45s")]
    timeout: humantime::Duration,
}

pub fn hand_over(args: HandOver) -> Result<()> {
    let host = args.host.unwrap_or_default();
    let outcome = order(&args.run_dir.path(), HAND_OVER, &host, args.timeout)?;
    print(format_args!("{outcome}\n"))
}

pub fn retire(args: Retire) -> Result<()> {
    let outcome = order(&args.run_dir.path(), RETIRE, "", args.timeout)?;
    print(format_args!("{outcome}\n"))
}
