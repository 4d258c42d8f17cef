//! `unisono replay`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use unisono_core::time::nanos;
use unisono_output::{Inputs, Target, cannot_write};
use unisono_report::replay::{PICTURE, Selection, draw, read_settings, replay};

use crate::output::print_as;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A record from `unisono run --record`, or a CSV with the columns direction,tx_ns,rx_ns
    file: PathBuf,
    /// Only the edges to this peer
    #[arg(long, value_name = "NAME")]
    peer: Option<String>,
    /// Report from this long after the input's start, such as 90s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    from: Option<Duration>,
    /// Report up to this long after the input's start
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    to: Option<Duration>,
    /// Use this configuration's settings in place of the recorded ones. No key is needed
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Draw the probes, the estimate and the bound to this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let from = args.from.unwrap_or_default();
    let to = args.to.unwrap_or(Duration::MAX);
    ensure!(from < to, "--to must be later than --from");
    let picture = args.svg.as_deref().map(|path| {
        let inputs = Inputs::of(args.config.iter().chain([&args.file]));
        Target::new(path, PICTURE, inputs).map_err(cannot_write(path, "--svg"))
    });
    let picture = picture.transpose()?;
    let settings = args.config.as_deref().map(read_settings);
    let settings = settings.transpose().context("--config")?;
    let selection = Selection {
        peer: args.peer,
        range: nanos(from).unsigned_abs()..=nanos(to).unsigned_abs(),
    };
    let summary =
        replay(&args.file, settings, &selection).context(args.file.display().to_string())?;
    if let Some(picture) = picture {
        (picture.write(draw(&summary)?)).map_err(cannot_write(picture.path(), "--svg"))?;
        if picture.is_standard_output() {
            return Ok(());
        }
    }
    print_as(args.json, &summary, &summary)
}
