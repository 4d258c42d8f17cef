//! `unisono now`

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use unisono_api::units::duration;

use super::shared::RunDir;
use crate::output::print_as;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    run_dir: RunDir,
    /// Print an interval that holds UTC, or fail
    #[arg(long)]
    utc: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let time = unisono_api::poll::read(&args.run_dir.path(), args.utc)?;
    let json = serde_json::json!({
        "earliest_ns": time.earliest_ns,
        "estimate_ns": time.estimate_ns,
        "latest_ns": time.latest_ns,
        "timeline": time.timeline,
    });
    let date = |nanos: i64| {
        humantime::format_rfc3339_nanos(UNIX_EPOCH + Duration::from_nanos(nanos.max(0) as u64))
    };
    let text = format!(
        "earliest  {}\nestimate  {}\nlatest    {}\nbound     ±{}\ntimeline  {}\n",
        date(time.earliest_ns),
        date(time.estimate_ns),
        date(time.latest_ns),
        duration(time.latest_ns.abs_diff(time.earliest_ns) as f64 / 2.0),
        if args.utc {
            "UTC".into()
        } else {
            time.timeline.to_string()
        },
    );
    print_as(args.json, &json, text)
}
