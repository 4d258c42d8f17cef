//! `unisono replay`

mod capture;
mod edges;
mod plot;
mod sketch;
mod sort;
mod summary;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use unisono_api::config::{self, Config};
use unisono_core::settings::Settings;
use unisono_core::time::nanos;
use unisono_daemon::record::Reader;
use unisono_daemon::record::format::Step;
use unisono_output::{Inputs, Target};

use super::cannot_write;
use crate::messages::say;
use edges::{Edge, Replay};
use summary::{RecordSummary, Summary};

const MOST_DRAWN: usize = 6;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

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
    ensure!(
        args.from.unwrap_or_default() < args.to.unwrap_or(Duration::MAX),
        "--to must be later than --from"
    );
    let picture = args.svg.as_deref().map(|path| {
        let inputs = Inputs::of(args.config.iter().chain([&args.file]));
        Target::new(path, plot::PICTURE, inputs).map_err(cannot_write(path, "--svg"))
    });
    let picture = picture.transpose()?;
    let settings = args
        .config
        .as_deref()
        .map(|path| read_settings(path).context("--config"))
        .transpose()?;
    let (record, edges) =
        replay(&args, settings).with_context(|| args.file.display().to_string())?;

    if let Some(picture) = picture {
        let mut drawn = Vec::from_iter(&edges);
        if drawn.len() > MOST_DRAWN {
            say(format_args!(
                "drawing the {MOST_DRAWN} of {} edges with the most probes; choose others with --peer, --from and --to",
                drawn.len()
            ));
            drawn.sort_by_key(|edge| Reverse(edge.summary.probes()));
            drawn.truncate(MOST_DRAWN);
        }
        picture
            .write(plot::draw(&drawn)?)
            .map_err(cannot_write(picture.path(), "--svg"))?;
        if picture.is_standard_output() {
            return Ok(());
        }
    }
    let summary = Summary {
        version: summary::VERSION,
        record,
        edges: edges.iter().map(|edge| &edge.summary).collect(),
    };
    if args.json {
        super::print_json(&summary)
    } else {
        super::print(summary)
    }
}

/// Takes a whole configuration, or only its sections of settings.
fn read_settings(path: &Path) -> Result<Settings> {
    let text = config::read_text(path)?;
    if config::parse_toml::<toml::Table>(&text)?.contains_key("version") {
        return Ok(Config::parse_without_key(&text)?.roster.settings().clone());
    }
    let settings: Settings = config::parse_toml(&text)?;
    settings.validate()?;
    Ok(settings)
}

fn replay(args: &Args, settings: Option<Settings>) -> Result<(Option<RecordSummary>, Vec<Edge>)> {
    let mut input = BufReader::new(File::open(&args.file)?);
    if input.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        input.consume(BYTE_ORDER_MARK.len());
    }
    let start = input.fill_buf()?;
    ensure!(
        !start.iter().take(64).contains(&0),
        "line 1 is not UTF-8 text; unpack the file, or save it as UTF-8"
    );
    if !start.starts_with(b"{") {
        let settings = settings.unwrap_or_default();
        return Ok((
            None,
            select(args, &settings, |take| {
                capture::read(input, &settings, take)
            })?,
        ));
    }

    let (mut reader, header) = Reader::open(input)?;
    let (settings, unknown_settings) = match settings {
        Some(settings) => (settings, Vec::new()),
        None => header
            .settings()
            .context("line 1 has unusable settings; pass others with --config")?,
    };
    let edges = select(args, &settings, |take| {
        while let Some(step) = reader.next_step()? {
            take(step);
        }
        Ok(())
    })?;
    let record = RecordSummary {
        host: header.host,
        release: header.release,
        started: header.started,
        lost_steps: reader.end.as_ref().map(|end| end.lost_steps),
        end: reader.end.map_or("cut".into(), |end| end.cause),
        unknown_settings,
    };
    Ok((Some(record), edges))
}

/// Replays those steps from `read` that the flags ask for, or says why there are none.
fn select(
    args: &Args,
    settings: &Settings,
    read: impl FnOnce(&mut dyn FnMut(Step)) -> Result<()>,
) -> Result<Vec<Edge>> {
    let [from, to] = [
        args.from.unwrap_or_default(),
        args.to.unwrap_or(Duration::MAX),
    ]
    .map(|time| nanos(time).unsigned_abs());
    let mut replay = Replay::new(settings, from..=to);
    let (mut other_peers, mut span) = (BTreeSet::new(), None);
    read(&mut |step| {
        if args
            .peer
            .as_ref()
            .is_none_or(|peer| peer.trim().eq_ignore_ascii_case(&step.peer))
        {
            let at = summary::seconds(&step);
            span.get_or_insert((at, at)).1 = at;
            replay.take(&step);
        } else {
            other_peers.insert(step.peer);
        }
    })?;
    match (span, &args.peer) {
        _ if !replay.edges.is_empty() => Ok(replay.edges),
        (Some((first, last)), _) => bail!(
            "no fit lies between --from and --to; the fits run from {first:.3} s to {last:.3} s"
        ),
        (None, Some(peer)) if !other_peers.is_empty() => {
            bail!(
                "there is no edge to {peer:?}; pass --peer with one of: {}",
                other_peers.iter().join(", ")
            )
        }
        _ => bail!(
            "the record holds no probes; record on a host that follows another, since the root follows none"
        ),
    }
}
