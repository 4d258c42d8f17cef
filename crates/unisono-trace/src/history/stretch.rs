//! Orders a host's files, and finds those of a period, while opening few.
//!
//! A file is an hour long, unless its daemon stopped or the system clock took a large step. So where
//! the names are an hour apart, the files at both ends speak for those between.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use unisono_core::time::SECOND;

use super::file::{FILE_NS, Head, Spans, parse_name};
use super::span::STEP_NS;
use super::{Span, kernel};

/// An hour's file ends with a whole span, and is timed by a clock that may be slewed.
const LONGEST_OVERRUN_NS: i64 = 5 * SECOND;
/// A file may have readings this far outside those from its start to the next one's.
const MARGIN_NS: i64 = 60 * SECOND;

/// One file. What has been read of it is shared by all copies of its history.
#[derive(Debug)]
pub struct File {
    name: OsString,
    head: OnceLock<Option<Arc<Head>>>,
    scan: Mutex<Option<Box<(Spans, Scan)>>>,
}

/// What a pass over a whole file gives.
#[derive(Clone, Debug, Default)]
pub struct Scan {
    /// The system clock's lowest and highest reading.
    pub system: Option<[i64; 2]>,
    /// The same of cluster time.
    pub cluster: Option<[i64; 2]>,
    pub has_namesake: bool,
    pub last: Option<Span>,
}

impl File {
    pub fn path(&self, directory: &Path) -> PathBuf {
        directory.join(&self.name)
    }

    /// Cluster time at its start, as its name says.
    pub fn start_ns(&self) -> Option<i64> {
        Some(parse_name(&self.name)?.1)
    }

    pub fn head(&self, directory: &Path) -> Result<Option<&Arc<Head>>> {
        if self.head.get().is_none() {
            let _ = self
                .head
                .set(Head::read(self.path(directory))?.map(Arc::new));
        }
        Ok(self.head.get().and_then(Option::as_ref))
    }

    /// Each call reads only what was appended since the last.
    pub fn scan(&self, directory: &Path) -> Result<Scan> {
        let mut known = self.scan.lock().expect("no reader panicked");
        let new = || Box::new((Spans::new(self.path(directory)), Scan::default()));
        let (spans, scan) = &mut **known.get_or_insert_with(new);
        spans.read(|span| {
            let widen = |extent: &mut Option<[i64; 2]>, start: i64, end: i64| {
                let [low, high] = extent.unwrap_or([start, end]);
                *extent = Some([low.min(start).min(end), high.max(start).max(end)]);
            };
            widen(&mut scan.system, span.start.system_ns, span.end.system_ns);
            widen(
                &mut scan.cluster,
                span.start.cluster_ns,
                span.end.cluster_ns,
            );
            scan.has_namesake |= span.provenance.has_namesake;
            scan.last = Some(span);
        })?;
        Ok(scan.clone())
    }
}

/// Files of one host, boot and timeline, over which no clock went back. The last may hold anything.
#[derive(Clone, Debug)]
pub struct Stretch {
    /// That of the first.
    pub head: Arc<Head>,
    pub files: Vec<Arc<File>>,
    /// The latest that was read when it was put together.
    reached: Arc<Head>,
    is_steady: Arc<OnceLock<bool>>,
}

impl Stretch {
    pub fn last(&self) -> &File {
        &self.files[self.files.len() - 1]
    }

    /// Whether the system clock really took no step before the last file. Release 0.1.0 made every
    /// file an hour long, so only the heads of all its files tell.
    pub fn is_steady(&self, directory: &Path) -> bool {
        let agrees = |file: &Arc<File>| {
            let head = Head::read(file.path(directory)).ok().flatten();
            head.is_some_and(|it| leads_to(&self.head, &it))
        };
        *self
            .is_steady
            .get_or_init(|| self.head.context.is_some() || self.files[1..].iter().all(agrees))
    }

    /// The indexes of the files that may have `readings` of the clock that `reading` gives at a span's start.
    pub fn search(
        &self,
        directory: &Path,
        readings: &RangeInclusive<i64>,
        reading: impl Fn(&Span) -> Option<i64>,
    ) -> Range<usize> {
        let first_ns = self.head.first.as_ref().and_then(&reading);
        // A file that cannot be read lies about where its name says.
        let start_ns = |file: &File| {
            let head = file.head(directory).ok().flatten();
            let by_name = || Some(first_ns? + (file.start_ns()? - self.files[0].start_ns()?));
            head.and_then(|it| reading(it.first.as_ref()?))
                .or_else(by_name)
        };
        let before = |ns| {
            self.files
                .partition_point(|file| start_ns(file) <= Some(ns))
        };
        let from = before(readings.start().saturating_sub(MARGIN_NS)).saturating_sub(1);
        from..before(readings.end().saturating_add(MARGIN_NS)).max(from)
    }
}

/// The stretches of each host that has files in `directory`, the oldest first.
pub fn by_host(directory: &Path, mut names: Vec<OsString>) -> Result<Vec<Vec<Stretch>>> {
    names.sort_unstable();
    let file = |name| {
        Arc::new(File {
            name,
            head: OnceLock::new(),
            scan: Mutex::new(None),
        })
    };
    let files = Vec::from_iter(names.into_iter().map(file));
    for hourly in files.chunk_by(|one, next| is_an_hour_before(one, next)) {
        read_heads(directory, hourly)?;
    }
    let mut hosts = BTreeMap::<_, Vec<Stretch>>::new();
    for files in files.chunk_by(|_, next| next.head.get().is_none()) {
        if let Some(head) = files[0].head(directory)? {
            hosts
                .entry(head.owner.host.to_lowercase())
                .or_default()
                .push(Stretch {
                    head: head.clone(),
                    files: files.into(),
                    reached: head.clone(),
                    is_steady: Arc::default(),
                });
        }
    }
    Ok(hosts.into_values().map(join).collect())
}

fn is_an_hour_before(one: &File, next: &File) -> bool {
    let both = parse_name(&one.name).zip(parse_name(&next.name));
    both.is_some_and(|((host, from_ns), (other, to_ns))| {
        host == other && (to_ns - from_ns - FILE_NS).abs() <= LONGEST_OVERRUN_NS
    })
}

/// Reads those at both ends, and bisects until each pair agrees.
fn read_heads(directory: &Path, files: &[Arc<File>]) -> Result<()> {
    let (first, last) = (
        files[0].head(directory)?,
        files[files.len() - 1].head(directory)?,
    );
    if files.len() > 2
        && !first
            .zip(last)
            .is_some_and(|(one, other)| leads_to(one, other))
    {
        read_heads(directory, &files[..=files.len() / 2])?;
        read_heads(directory, &files[files.len() / 2..])?;
    }
    Ok(())
}

/// Whether nothing but time has passed from one file's start to a later one's.
fn leads_to(head: &Head, later: &Head) -> bool {
    let kind = |it: &Span| {
        (
            it.provenance.timeline,
            it.provenance.has_namesake,
            it.leads.is_some(),
        )
    };
    let spans = head.first.as_ref().zip(later.first.as_ref());
    head.owner == later.owner
        && spans.is_some_and(|(one, other)| {
            kind(one) == kind(other)
                && one.start.monotonic_ns < other.start.monotonic_ns
                && (one.start.lead_ns() - other.start.lead_ns()).abs() <= STEP_NS
        })
}

/// `parts` are in the order of cluster time, which may go back where a new timeline begins.
fn join(mut parts: Vec<Stretch>) -> Vec<Stretch> {
    parts.sort_by_key(|it| it.head.elapsed_ns());
    let boots = parts.iter().map(|it| it.head.owner.boot.clone());
    let indexes: HashMap<_, _> = boots.zip(0..).collect();
    let running = (indexes.len() > 1).then(kernel::boot);
    parts.sort_by_key(|Stretch { head, .. }| {
        let (boot, first) = (&head.owner.boot, head.first.as_ref());
        (
            Some(boot) == running.as_ref(),
            indexes[boot],
            first.map(|it| it.start.monotonic_ns),
        )
    });
    parts.dedup_by(|next, kept| {
        let is_joined =
            is_an_hour_before(kept.last(), &next.files[0]) && leads_to(&kept.reached, &next.head);
        if is_joined {
            kept.files.append(&mut next.files);
            kept.reached = next.head.clone();
        }
        is_joined
    });
    parts
}
