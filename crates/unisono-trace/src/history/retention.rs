//! Tells which files are old, without trusting any clock's date.
//!
//! Cluster time never steps, so within a timeline it gives a file's age. Times of two timelines
//! cannot be compared. So each file also states the *elapsed time* at its start: how long the host
//! has been on all its timelines together. That count never runs ahead of true time.

use std::path::PathBuf;

use super::Span;
use super::file::Head;

/// An instant of a host's history.
#[derive(Clone, Copy)]
struct Moment {
    timeline: u64,
    cluster_ns: i64,
    elapsed_ns: i64,
}

/// The ages of one host's files.
pub struct Ages {
    /// In the order of writing, each with its start.
    files: Vec<(Head, Moment)>,
    now: Moment,
}

impl Ages {
    /// As they are at the start of `span`.
    pub fn new(mut heads: Vec<Head>, span: &Span) -> Self {
        heads.sort_by(|a, b| (a.elapsed_ns(), &a.path).cmp(&(b.elapsed_ns(), &b.path)));
        let with_start = |head: Head| {
            let start = start(head.first.as_ref()?, head.elapsed_ns().unwrap_or(0));
            Some((head, start))
        };
        let files = Vec::from_iter(heads.into_iter().filter_map(with_start));
        let mut now = start(span, 0);
        if let Some((newest, start)) = files.last() {
            let end = end(newest).unwrap_or(*start);
            now.elapsed_ns = end.elapsed_ns;
            if end.timeline == now.timeline {
                now.elapsed_ns += (now.cluster_ns - end.cluster_ns).max(0);
            }
        }
        Self { files, now }
    }

    /// The elapsed time now.
    pub fn elapsed_ns(&self) -> i64 {
        self.now.elapsed_ns
    }

    /// The files whose last span is older than `age_ns`.
    pub fn older_than(&self, age_ns: i64) -> Vec<PathBuf> {
        let old = self
            .files
            .iter()
            .enumerate()
            .filter(|(index, (head, start))| {
                let is_old = |moment| self.age_ns(*index, moment) > age_ns;
                // The start is checked first, since finding the end reads the whole file.
                is_old(*start) && end(head).is_some_and(is_old)
            });
        old.map(|(_, (head, _))| head.path.clone()).collect()
    }

    /// A moment of an earlier timeline begins to age when the next timeline starts.
    fn age_ns(&self, index: usize, moment: Moment) -> i64 {
        if moment.timeline == self.now.timeline {
            return self.now.cluster_ns - moment.cluster_ns;
        }
        let mut later = self.files[index + 1..].iter().map(|(_, start)| start);
        let next = later.find(|start| start.timeline != moment.timeline);
        let since_ns = next.unwrap_or(&self.now).elapsed_ns.max(moment.elapsed_ns);
        self.now.elapsed_ns - since_ns
    }
}

fn start(span: &Span, elapsed_ns: i64) -> Moment {
    Moment {
        timeline: span.provenance.timeline,
        cluster_ns: span.start.cluster_ns,
        elapsed_ns,
    }
}

fn end(head: &Head) -> Option<Moment> {
    let (first, last) = (head.first.as_ref()?, head.spans().last()?.ok()?);
    let length_ns = (last.end.monotonic_ns - first.start.monotonic_ns).max(0);
    Some(Moment {
        timeline: last.provenance.timeline,
        cluster_ns: last.end.cluster_ns,
        elapsed_ns: head.elapsed_ns().map_or(0, |ns| ns + length_ns),
    })
}
