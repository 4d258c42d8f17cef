//! Runs a record, or a CSV of probes, through the estimator again.

mod capture;
mod edges;
mod plot;
mod sketch;
mod summary;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use unisono_api::config::{self, Config};
use unisono_core::settings::Settings;
use unisono_daemon::record::Reader;
use unisono_daemon::record::format::Step;
use unisono_output::text::{bom_len, say};

use edges::Replay;
pub use plot::PICTURE;
pub use summary::Summary;
use summary::{EdgeSummary, RecordSummary};

const MOST_DRAWN: usize = 6;

/// The fits that a replay reports.
#[derive(Debug)]
pub struct Selection {
    /// Only those of the edges to this peer.
    pub peer: Option<String>,
    /// In nanoseconds from the input's start.
    pub range: RangeInclusive<u64>,
}

/// Reads a whole configuration, or only its sections of settings.
pub fn read_settings(path: &Path) -> Result<Settings> {
    let text = config::read_text(path)?;
    if config::parse_toml::<toml::Table>(&text)?.contains_key("version") {
        return Ok(Config::parse_without_key(&text)?.roster.settings().clone());
    }
    let settings: Settings = config::parse_toml(&text)?;
    settings.validate()?;
    Ok(settings)
}

/// A file that starts with `{` is a record, and any other is a CSV. `settings` replace a record's own.
pub fn replay(path: &Path, settings: Option<Settings>, selection: &Selection) -> Result<Summary> {
    let file = File::open(path)?;
    let (size, mut input) = (file.metadata()?.len(), BufReader::new(file));
    let mark = bom_len(input.fill_buf()?);
    input.consume(mark);
    if !input.fill_buf()?.starts_with(b"{") {
        let settings = settings.unwrap_or_default();
        let edges = select(selection, &settings, |take| {
            capture::read(input, size, &settings, take)
        })?;
        return Ok(Summary::new(None, edges));
    }

    let (mut reader, header) = Reader::open(input)?;
    let (settings, unknown_settings) = match settings {
        Some(settings) => (settings, Vec::new()),
        None => header
            .settings()
            .context("line 1 has unusable settings; pass others with --config")?,
    };
    let edges = select(selection, &settings, |take| {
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
    Ok(Summary::new(Some(record), edges))
}

/// The edges with the most probes, as SVG.
pub fn draw(summary: &Summary) -> Result<String> {
    let mut drawn = Vec::from_iter(&summary.edges);
    if drawn.len() > MOST_DRAWN {
        say(format_args!(
            "drawing the {MOST_DRAWN} of {} edges with the most probes; choose others with --peer, --from and --to",
            drawn.len()
        ));
        drawn.sort_by_key(|edge| Reverse(edge.probes()));
        drawn.truncate(MOST_DRAWN);
    }
    plot::draw(&drawn)
}

/// Replays the selected steps from `read`, or says why there are none.
fn select(
    Selection { peer, range }: &Selection,
    settings: &Settings,
    read: impl FnOnce(&mut dyn FnMut(Step)) -> Result<()>,
) -> Result<Vec<EdgeSummary>> {
    let mut replay = Replay::new(settings, range.clone());
    let (mut other_peers, mut span) = (BTreeSet::new(), None);
    read(&mut |step| {
        if (peer.as_ref()).is_none_or(|peer| peer.trim().eq_ignore_ascii_case(&step.peer)) {
            let at = sketch::seconds(&step);
            span.get_or_insert((at, at)).1 = at;
            replay.take(&step);
        } else {
            other_peers.insert(step.peer);
        }
    })?;
    match (span, peer) {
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
