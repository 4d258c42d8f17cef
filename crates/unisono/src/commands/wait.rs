//! `unisono wait`

use super::shared::RunDir;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    run_dir: RunDir,
    /// Wait for a bound to UTC too
    #[arg(long)]
    utc: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    timeout: humantime::Duration,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    unisono_api::poll::await_time(&args.run_dir.path(), args.utc, args.timeout)
}
