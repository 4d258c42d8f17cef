//! `unisono selftest`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use unisono_api::config::Config;
use unisono_daemon::selftest::examine;
use unisono_daemon::verbs_options;
use unisono_output::text::{line, say};
use unisono_output::{Inputs, Kind, Target, cannot_write, head};

use crate::output::print_as;

const RESULTS: Kind = Kind {
    name: "the results of a self-test",
    matches: |file| head(file).starts_with("{\"selftest\":"),
    may_stream: true,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A configuration, for its RDMA settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Test only this RDMA device
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// How long to probe
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=60))]
    seconds: u32,
    /// The file for the results
    #[arg(long, value_name = "FILE", default_value = "unisono-selftest.json")]
    out: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.config.as_deref().map(Config::load).transpose()?;
    let mut options = config
        .as_ref()
        .map(|it| verbs_options(it, None))
        .unwrap_or_default();
    (options.device, options.hardware_timestamps) = (args.device.or(options.device), true);
    let settings = config
        .map(|it| it.roster.settings().clone())
        .unwrap_or_default();
    let advice = cannot_write(&args.out, "--out");
    let target = Target::new(&args.out, RESULTS, Inputs::default()).map_err(&advice)?;

    let outcome = examine(
        &options,
        &settings,
        Duration::from_secs(args.seconds.into()),
    )?;
    if !target.is_standard_output() {
        print_as(args.json, &outcome, &outcome)?;
    }
    target
        .write(serde_json::to_string(&outcome)? + "\n")
        .map_err(&advice)?;
    let path = line(args.out.display());
    say(format_args!(
        "wrote {path}, which names no host or address; please attach it to an issue, whatever the verdict"
    ));
    let problems = outcome.report.problems();
    ensure!(problems == 0, "problems found: {problems}");
    Ok(())
}
