//! A report's figures, from a running daemon.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use unisono_api::control::{request_status, request_telemetry};
use unisono_output::text::{line, say};

use super::history::from_history;
use super::page::Subject;
use super::series::{TimeBase, TimeSeries};

/// Asks the daemon in `run_dir`. The bound over time comes from `histories`, or else from its own.
pub fn from_daemon(
    run_dir: &Path,
    histories: &[PathBuf],
    period: RangeInclusive<i64>,
) -> Result<Subject> {
    let (status, telemetry) = (request_status(run_dir)?, request_telemetry(run_dir)?);
    let (name, now) = (line(&status.name), SystemTime::now());
    let now = humantime::format_rfc3339_seconds(now);
    let mut notes = Vec::new();
    let past = if histories.is_empty() {
        // The daemon's user may not share its history, and the rest is worth having without it.
        let own = status.state_dir.context("the daemon keeps no history");
        let own = own.and_then(|own| from_history(&[own], period));
        notes.push(match &own {
            Ok(_) => {
                format!("The bound over time is that of {name} alone; --history adds other hosts.")
            }
            Err(error) => format!("The bound over time is left out: {error:#}."),
        });
        own.inspect_err(|_| say(&notes[0])).ok()
    } else {
        Some(from_history(histories, period)?)
    };
    let (series, files) = past.map(|past| (past.series, past.files)).unzip();
    Ok(Subject {
        title: "Live cluster",
        origin: format!("Measured, and asked on {name} at {now}."),
        telemetry,
        series: series.unwrap_or(TimeSeries::new(TimeBase::Utc)),
        slow_links: None,
        notes,
        files: files.unwrap_or_default(),
    })
}
