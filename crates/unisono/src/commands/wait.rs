//! `unisono wait`

use super::shared::RunDir;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    run_dir: RunDir,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    timeout: humantime::Duration,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    unisono_api::poll::await_time(&args.run_dir.path(), args.timeout)
}
