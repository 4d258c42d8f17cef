//! What all formats have in common: the times that one clock stamped, before and after it is known.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::Path;

use serde::{Deserialize, Serialize};
use unisono_core::time::SECOND;

use crate::history::{Clock, Run};

/// No larger time is counted from a boot or from a base, and no smaller one is a date.
pub const DATES_NS: i64 = 3650 * 86_400 * SECOND;
/// Process ids are evidence of the host, for which this many are plenty.
pub const MOST_PIDS: usize = 1024;
/// Marks a binary output as aligned, in a field that its format leaves free.
pub const MARK: [u8; 4] = *b"unis";

/// What `align` recorded in its output.
#[derive(Clone, Debug, Deserialize)]
pub struct Mark {
    pub timeline: u64,
    pub host: String,
    pub shift_ns: i64,
    pub bound_ns: i64,
}

/// What the first pass needs to know.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    /// The clock of times that are no dates.
    pub clock: Option<Clock>,
    pub will_merge: bool,
    /// Whether its collectives and steps are wanted.
    pub wants_activity: bool,
    pub may_be_aligned: bool,
    /// Whether the file only lies in a directory that was given.
    pub is_found: bool,
}

/// The times in a file that one clock stamped.
#[derive(Clone, Debug, Default)]
pub struct Part {
    pub rank: Option<u64>,
    pub world_size: Option<u64>,
    pub host_name: Option<String>,
    pub pids: BTreeSet<u32>,
    /// What stands in place of process ids, if that is text.
    pub process_names: BTreeSet<String>,
    pub clock: Clock,
    /// The earliest time and the latest.
    pub first_ns: i64,
    pub last_ns: i64,
    /// The largest error from the rounding of its times.
    pub digit_ns: i64,
    /// Where the recorder compared the clock with the CPU's counter, if it timed events on a line between.
    pub calibration: Option<[i64; 2]>,
    pub events: u64,
    pub strays: u64,
    pub mark: Option<Mark>,
}

impl Part {
    /// One with no time yet.
    pub fn empty() -> Self {
        Self {
            first_ns: i64::MAX,
            last_ns: i64::MIN,
            ..Self::default()
        }
    }

    pub fn include(&mut self, ns: i64) {
        (self.first_ns, self.last_ns) = (self.first_ns.min(ns), self.last_ns.max(ns));
    }

    /// Its extent as its own clock had it, before any alignment.
    pub fn readings(&self) -> RangeInclusive<i64> {
        let shift_ns = self.mark.as_ref().map_or(0, |it| it.shift_ns);
        self.first_ns.saturating_sub(shift_ns)..=self.last_ns.saturating_sub(shift_ns)
    }

    pub fn extent(&self) -> RangeInclusive<i64> {
        self.first_ns..=self.last_ns
    }
}

/// What was done to one trace, or to one host's part of it.
#[derive(Clone, Debug, Serialize)]
pub struct Aligned {
    /// Its rank, if it has one.
    pub rank: Option<u64>,
    /// Its host.
    pub host: String,
    /// Its file's name, after the directories that tell it from another's.
    pub file: String,
    /// Its events.
    pub events: u64,
    /// Those whose times mean nothing, and were left as they are.
    pub strays: u64,
    /// What was added to its first time.
    pub shift_ns: i64,
    /// What was added to its last time.
    pub end_shift_ns: i64,
    /// How far any of its times may be from cluster time.
    pub bound_ns: i64,
}

/// A part whose clock is known.
#[derive(Clone, Debug)]
pub struct Placed {
    pub part: Part,
    pub run: Run,
    pub aligned: Aligned,
    /// The index of its clock in the catalog that found it.
    pub clock: Option<usize>,
}

impl Placed {
    /// `run` covers the part. `rank` is its own, or the one that the user gave.
    pub fn new(part: Part, run: Run, host: String, file: &Path, rank: Option<u64>) -> Self {
        let straight = (part.calibration).and_then(|ends| run.straightened(ends, part.extent()));
        let run = straight.unwrap_or(run);
        let shift_at = |ns| run.estimate_ns(ns) - ns;
        let aligned = Aligned {
            rank,
            host,
            file: file.to_string_lossy().into(),
            events: part.events,
            strays: part.strays,
            shift_ns: shift_at(part.first_ns),
            end_shift_ns: shift_at(part.last_ns),
            bound_ns: run.bound_ns(part.extent()).saturating_add(part.digit_ns),
        };
        Self {
            part,
            run,
            aligned,
            clock: None,
        }
    }

    /// Cluster time at a reading. One outside the part moves with the nearest inside it.
    #[inline]
    pub fn moved(&self, ns: i64) -> i64 {
        let near_ns = ns.clamp(self.part.first_ns, self.part.last_ns);
        ns.saturating_add(self.run.estimate_ns(near_ns) - near_ns)
    }
}

/// A file that is ready for its second pass. `T` is what its format kept from the first.
pub struct Source<'a, T> {
    pub path: &'a Path,
    pub kept: &'a T,
    /// There is at least one.
    pub parts: &'a [Placed],
}

impl<'a, T> Source<'a, T> {
    pub fn with<U>(&self, kept: &'a U) -> Source<'a, U> {
        Source {
            path: self.path,
            kept,
            parts: self.parts,
        }
    }
}
