//! A report's figures, from what hosts have recorded.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result};
use indicatif::ProgressIterator;
use unisono_core::telemetry::{HostRow, HostState, LinkRow, Telemetry};
use unisono_core::time::SECOND;
use unisono_trace::archive::Archive;
use unisono_trace::history::{Direction, Directions, Span, loss};
use unisono_trace::progress::UNWATCHED;

use super::chart::moment;
use super::page::Subject;
use super::series::{RootTerm, TimeBase, TimeSeries};

/// A host whose history ends this long before the last one counts as silent.
const SILENCE: i64 = 5 * SECOND;

/// Reads the spans that start in `period`, which is in nanoseconds of cluster time.
pub fn from_history(directories: &[PathBuf], period: RangeInclusive<i64>) -> Result<Subject> {
    let archive = Archive::open(directories, None, UNWATCHED)?;
    let histories = archive
        .read(std::slice::from_ref(&period), UNWATCHED)?
        .histories;
    let mut series = TimeSeries::new(TimeBase::Utc);
    let mut ends = BTreeMap::<&str, Span>::new();
    let mut directions = Directions::default();
    for history in histories.iter().progress() {
        let name = history.host();
        for link in history.links(period.clone()) {
            let link = link?;
            directions.add(name, &link, link.length_ns());
        }
        let mut track = series.tracks.remove(name).unwrap_or_default();
        let (mut provenance, mut end) = (None, ends.remove(name));
        for span in history.spans(period.clone()) {
            let span = span?;
            track.push(span.start.cluster_ns..=span.end.cluster_ns, span.bound_ns());
            if provenance.as_ref() != Some(&span.provenance) {
                let provenance = provenance.insert(span.provenance.clone());
                let root_term = RootTerm {
                    timeline: provenance.timeline,
                    term: provenance.term,
                    root: provenance.root.clone(),
                };
                series.see(root_term, span.start.cluster_ns);
            }
            end = (end.into_iter().chain([span])).max_by_key(|span| span.end.cluster_ns);
        }
        series.tracks.insert(name.into(), track);
        ends.extend(end.map(|end| (name, end)));
    }
    let end_ns = ends.values().map(|span| span.end.cluster_ns).max();
    let end_ns =
        end_ns.context("the history has no time in this period; see --since and --until")?;
    let mut telemetry = Telemetry::default();
    telemetry.complete = true;
    telemetry.hosts = Vec::from_iter(series.tracks.keys().map(|name| match ends.get(&**name) {
        Some(last) => row(name, last, end_ns),
        None => HostRow::silent(name),
    }));
    let links = directions.judged(Direction::worst_tail_ns);
    telemetry.links = links
        .iter()
        .filter(|it| it.0.rail.is_none())
        .map(|it| link_row(&it.0))
        .collect();
    let end = moment(TimeBase::Utc, end_ns);
    let files = histories.iter().flat_map(|it| it.paths(&period));
    Ok(Subject {
        title: "History",
        origin: format!("Measured, and read from the hosts' histories up to {end}."),
        telemetry,
        series,
        slow_links: Some(links),
        notes: Vec::new(),
        files: files.collect(),
    })
}

fn link_row(direction: &Direction) -> LinkRow {
    let (mut row, traffic) = (LinkRow::default(), &direction.traffic);
    (row.from, row.to) = (direction.from.clone(), direction.to.clone());
    let delay = &mut row.delay;
    [delay.min_ns, delay.p50_ns, delay.p99_ns, delay.max_ns] =
        [0, 1, 2, 3].map(|at| traffic.delays_ns.map(|it| it[at]));
    (delay.loss, delay.worst_path_loss) = (loss(traffic), loss(traffic));
    delay.bound_ns = Some(direction.bound_ns);
    row
}

/// A host as its last span has it.
fn row(name: &str, last: &Span, end_ns: i64) -> HostRow {
    let (mut row, provenance) = (HostRow::silent(name), &last.provenance);
    row.parent = provenance.parent.clone();
    if end_ns.saturating_sub(last.end.cluster_ns) <= SILENCE {
        row.state = match provenance.holdover {
            true => HostState::Holdover,
            false => HostState::Synced,
        };
        row.root = Some(provenance.root.clone());
        (row.term, row.timeline) = (Some(provenance.term), Some(provenance.timeline));
        (row.bound_ns, row.bound_parts) = (Some(last.bound_ns()), last.parts);
    }
    row
}
