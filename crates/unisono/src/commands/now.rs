//! `unisono now`

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use unisono_api::units::duration;
use unisono_client::{Clock, Time};

use super::shared::RunDir;
use crate::output::{print, print_json};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    run_dir: RunDir,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let Time {
        earliest_ns,
        estimate_ns,
        latest_ns,
        timeline,
    } = Clock::open(args.run_dir.path())?.now()?;
    if args.json {
        return print_json(&serde_json::json!({
            "earliest_ns": earliest_ns,
            "estimate_ns": estimate_ns,
            "latest_ns": latest_ns,
            "timeline": timeline,
        }));
    }
    let date = |nanos: i64| {
        humantime::format_rfc3339_nanos(UNIX_EPOCH + Duration::from_nanos(nanos.max(0) as u64))
    };
    print(format_args!(
        "earliest  {}\nestimate  {}\nlatest    {}\nbound     ±{}\ntimeline  {timeline}\n",
        date(earliest_ns),
        date(estimate_ns),
        date(latest_ns),
        duration(latest_ns.abs_diff(earliest_ns) as f64 / 2.0),
    ))
}
