//! Runs a record, or a CSV of probes, through the estimator again.

mod capture;
mod edges;
mod plot;
mod sketch;
mod summary;

use std::cmp::Reverse;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use unisono_api::config::{self, Config};
use unisono_core::settings::Settings;
use unisono_daemon::record::Reader;
use unisono_output::text::{bom_len, say};

use edges::Replay;
pub use edges::Selection;
pub use plot::PICTURE;
use summary::RecordSummary;
pub use summary::Summary;

const MOST_DRAWN: usize = 6;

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
        let mut replay = Replay::new(&settings, selection);
        capture::read(input, size, &settings, |step| replay.take(step))?;
        return replay.finish(None);
    }

    let (mut reader, header) = Reader::open(input)?;
    let (settings, unknown_settings) = match settings {
        Some(settings) => (settings, Vec::new()),
        None => header
            .settings()
            .context("line 1 has unusable settings; pass others with --config")?,
    };
    let mut replay = Replay::new(&settings, selection);
    replay.is_own_release = header.release == env!("CARGO_PKG_VERSION");
    while let Some(step) = reader.next_step()? {
        replay.take(step);
    }
    replay.finish(Some(RecordSummary {
        host: header.host,
        release: header.release,
        started: header.started,
        lost_steps: reader.end.as_ref().map(|end| end.lost_steps),
        end: reader.end.map_or("cut".into(), |end| end.cause),
        unknown_settings,
    }))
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
