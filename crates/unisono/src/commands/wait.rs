//! `unisono wait`

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use unisono_client::Clock;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    run_dir: super::RunDir,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    timeout: humantime::Duration,
}

pub fn run(args: Args) -> Result<()> {
    let began = Instant::now();
    loop {
        // Even a missing or damaged page is worth waiting on: a starting daemon mends it.
        match Clock::open(args.run_dir.path()).and_then(|clock| clock.now()) {
            Err(_) if began.elapsed() < *args.timeout => {
                std::thread::sleep(Duration::from_millis(10))
            }
            read => {
                return read
                    .map(drop)
                    .with_context(|| format!("no time after {}", args.timeout));
            }
        }
    }
}
