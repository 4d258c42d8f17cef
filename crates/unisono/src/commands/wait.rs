//! `unisono wait`

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use unisono_api::control::is_listening;
use unisono_client::Clock;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    run_dir: super::RunDir,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    timeout: humantime::Duration,
}

/// In `unisono run & unisono wait`, the page may still be another cluster's. A daemon that is
/// starting has withdrawn that by this time.
const START_PATIENCE: Duration = Duration::from_secs(1);

pub fn run(args: Args) -> Result<()> {
    let (began, run_dir) = (Instant::now(), args.run_dir.path());
    loop {
        let is_settled = began.elapsed() >= START_PATIENCE || is_listening(&run_dir);
        // Even a missing or damaged page is worth waiting on: a starting daemon mends it.
        let read = Clock::open(&run_dir).and_then(|clock| clock.now());
        if (read.is_ok() && is_settled) || began.elapsed() >= *args.timeout {
            return (read.map(drop)).with_context(|| format!("no time after {}", args.timeout));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
