//! A report's figures, from what hosts have recorded.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use indicatif::ProgressIterator;
use itertools::Itertools;
use unisono_core::survey::{HostRow, Standing, Survey};
use unisono_core::time::{SECOND, nanos};
use unisono_trace::history::{History, Span};

use super::Subject;
use super::chart::moment;
use super::course::{Course, Reign, TimeBase};

/// A host whose history ends this long before the last one counts as silent.
const SILENCE: i64 = 5 * SECOND;

#[derive(Debug, clap::Args)]
pub struct Period {
    /// Leave out history before this: a time in UTC such as 2026-03-01T14:00:00, or an age such as 1h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Leave out history after this
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
}

fn parse_time(text: &str) -> Result<i64, &'static str> {
    let ago = |age| SystemTime::now().checked_sub(age);
    let time = humantime::parse_rfc3339_weak(&text.trim().to_uppercase()).ok();
    let time = time.or_else(|| humantime::parse_duration(text).ok().and_then(ago));
    let time =
        time.ok_or("give a time in UTC such as 2026-03-01T14:00:00, or an age such as 1h")?;
    Ok(time.duration_since(UNIX_EPOCH).map_or(0, nanos))
}

pub fn read(directories: &[PathBuf], period: &Period) -> Result<Subject> {
    let found = directories.iter().map(|directory| History::find(directory));
    let histories: Vec<History> = found.flatten_ok().try_collect()?;
    let period = period.since.unwrap_or(0)..=period.until.unwrap_or(i64::MAX);
    let (mut course, mut ends) = (Course::new(TimeBase::Utc), BTreeMap::<&str, Span>::new());
    for history in histories.iter().progress() {
        let name = history.host();
        let mut track = course.tracks.remove(name).unwrap_or_default();
        let (mut standing, mut end) = (None, ends.remove(name));
        for span in history.spans() {
            let span = span?;
            if !period.contains(&span.start.cluster_ns) {
                continue;
            }
            track.push(span.start.cluster_ns..=span.end.cluster_ns, span.bound_ns());
            if standing.as_ref() != Some(&span.standing) {
                let standing = standing.insert(span.standing.clone());
                let reign = Reign {
                    timeline: standing.timeline,
                    term: standing.term,
                    root: standing.root.clone(),
                };
                course.see(reign, span.start.cluster_ns);
            }
            end = (end.into_iter().chain([span])).max_by_key(|span| span.end.cluster_ns);
        }
        course.tracks.insert(name.into(), track);
        ends.extend(end.map(|end| (name, end)));
    }
    let end_ns = ends.values().map(|span| span.end.cluster_ns).max();
    let end_ns =
        end_ns.context("the history has no time in this period; see --since and --until")?;
    let mut survey = Survey::default();
    survey.complete = true;
    survey.hosts = Vec::from_iter(course.tracks.keys().map(|name| match ends.get(&**name) {
        Some(last) => row(name, last, end_ns),
        None => HostRow::silent(name),
    }));
    Ok(Subject {
        title: "History",
        origin: format!(
            "Measured, and read from the hosts' histories up to {}.",
            moment(TimeBase::Utc, end_ns)
        ),
        survey,
        course,
        notes: vec!["History holds no delays; a report of the live cluster has them.".into()],
        files: histories
            .iter()
            .flat_map(History::paths)
            .map(Into::into)
            .collect(),
    })
}

/// A host as its last span has it.
fn row(name: &str, last: &Span, end_ns: i64) -> HostRow {
    let (mut row, standing) = (HostRow::silent(name), &last.standing);
    row.parent = standing.parent.clone();
    if end_ns.saturating_sub(last.end.cluster_ns) <= SILENCE {
        row.state = match standing.holdover {
            true => Standing::Holdover,
            false => Standing::Synced,
        };
        row.root = Some(standing.root.clone());
        (row.term, row.timeline) = (Some(standing.term), Some(standing.timeline));
        (row.bound_ns, row.bound_parts) = (Some(last.bound_ns()), last.parts);
    }
    row
}
