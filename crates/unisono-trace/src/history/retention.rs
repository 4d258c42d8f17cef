//! Tells which files are old, without trusting any clock's date.
//!
//! Cluster time never steps, so within a timeline it gives a file's age. Times of two timelines
//! cannot be compared. So each file also states the *elapsed time* at its start: how long the host
//! has been on all its timelines together. That count never runs ahead of true time.

use std::path::PathBuf;

use super::Span;
use super::file::{Head, Spans};

/// An instant of a host's history.
#[derive(Clone, Copy)]
struct Moment {
    timeline: u64,
    cluster_ns: i64,
    elapsed_ns: i64,
}

/// At the start of `span`: the elapsed time, and those of a host's files whose last span is older
/// than `retention_ns`.
pub fn expired(mut heads: Vec<Head>, span: &Span, retention_ns: i64) -> (i64, Vec<PathBuf>) {
    heads.sort_by(|a, b| (a.elapsed_ns(), &a.path).cmp(&(b.elapsed_ns(), &b.path)));
    let files = Vec::from_iter(heads.iter().filter_map(|head| {
        let start = start(head.first.as_ref()?, head.elapsed_ns().unwrap_or(0));
        Some((head, start))
    }));
    let mut now = start(span, 0);
    if let Some(&(newest, start)) = files.last() {
        let end = end(newest).unwrap_or(start);
        now.elapsed_ns = end.elapsed_ns;
        if end.timeline == now.timeline {
            now.elapsed_ns += (now.cluster_ns - end.cluster_ns).max(0);
        }
    }
    let mut old = Vec::new();
    for (index, &(head, start)) in files.iter().enumerate() {
        let is_old = |moment| age_ns(moment, &files[index + 1..], now) > retention_ns;
        // The start is checked first, since finding the end reads the whole file.
        if is_old(start) && end(head).is_some_and(is_old) {
            old.push(head.path.clone());
        }
    }
    (now.elapsed_ns, old)
}

/// A moment of an earlier timeline begins to age when the next timeline starts.
fn age_ns(moment: Moment, later_files: &[(&Head, Moment)], now: Moment) -> i64 {
    if moment.timeline == now.timeline {
        return now.cluster_ns - moment.cluster_ns;
    }
    let mut starts = later_files.iter().map(|&(_, start)| start);
    let next = starts.find(|start| start.timeline != moment.timeline);
    now.elapsed_ns - next.unwrap_or(now).elapsed_ns.max(moment.elapsed_ns)
}

fn start(span: &Span, elapsed_ns: i64) -> Moment {
    Moment {
        timeline: span.provenance.timeline,
        cluster_ns: span.start.cluster_ns,
        elapsed_ns,
    }
}

fn end(head: &Head) -> Option<Moment> {
    let mut last = None;
    Spans::new(head.path.clone())
        .read(|span| last = Some(span))
        .ok()?;
    let (first, last) = (head.first.as_ref()?, last?);
    let length_ns = (last.end.monotonic_ns - first.start.monotonic_ns).max(0);
    Some(Moment {
        timeline: last.provenance.timeline,
        cluster_ns: last.end.cluster_ns,
        elapsed_ns: head.elapsed_ns().map_or(0, |ns| ns + length_ns),
    })
}
