//! Finds collectives that end on one rank before they start on another, which cannot be.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};
use serde::Serialize;
use unisono_core::time::MILLISECOND;

use crate::formats::part::Aligned;
use crate::formats::work::{PROFILER_ERROR_NS, Pattern, Work};

/// The most collectives that are checked, which keeps the memory small.
const MOST_COLLECTIVES: usize = 100_000;
/// A gap that the traces had before alignment is put down to the profiler too, up to this size.
const LARGEST_PROFILER_ERROR_NS: i64 = 10 * MILLISECOND;

/// The check of causality.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Collectives {
    /// Those that the traces of at least two ranks identify.
    pub matched: u64,
    /// Of those, how many ended on one rank before they started on another.
    pub impossible_before: u64,
    /// How many still do.
    pub impossible_after: u64,
    /// The events of collectives, on all ranks, that could not be checked for want of an identifier.
    pub unidentified: u64,
    /// Whether some were left out, for being too many.
    pub is_partial: bool,
}

/// A start and an end, before alignment and after.
type Extents = [[i64; 2]; 2];

/// The collectives of one trace, by a hash of what identifies each.
#[derive(Debug, Default)]
pub struct Found {
    extents: HashMap<u64, Extents>,
    unidentified: u64,
    is_partial: bool,
}

impl Found {
    #[inline]
    pub fn note(&mut self, work: &Work, before: [i64; 2]) {
        let (kind, after) = (work.does_the_work().then(|| work.kind()), work.times);
        let Some(kind) = kind.flatten().filter(|it| it.pattern == Pattern::Mutual) else {
            return;
        };
        let Some(identity) = work.identity(kind) else {
            self.unidentified += 1;
            return;
        };
        if self.extents.len() == MOST_COLLECTIVES && !self.extents.contains_key(&identity) {
            self.is_partial = true;
            return;
        }
        // One collective may take several kernels.
        let extents = self.extents.entry(identity).or_insert([before, after]);
        for (extent, [start, end]) in extents.iter_mut().zip([before, after]) {
            *extent = [extent[0].min(start), extent[1].max(end)];
        }
    }
}

/// One collective, over all the traces that have it.
#[derive(Debug)]
struct Collective {
    first_rank: Option<u64>,
    has_other_rank: bool,
    /// Whether a rank has it twice, as replicas and restarts do. Then it is not one collective.
    is_reused: bool,
    /// The latest start and the earliest end.
    overlaps: Extents,
    /// The indexes of the traces that have those, after alignment.
    traces: [usize; 2],
}

/// The collectives of all traces.
#[derive(Debug, Default)]
pub struct Table {
    by_identity: HashMap<u64, Collective>,
    traces: Vec<Aligned>,
    /// The identifiers of each rank that has several traces.
    repeated: HashMap<Option<u64>, HashSet<u64>>,
    unidentified: u64,
    is_partial: bool,
}

impl Table {
    pub fn new(ranks: impl Iterator<Item = Option<u64>>) -> Self {
        let mut seen = HashSet::new();
        let repeated = ranks.filter(|rank| !seen.insert(*rank));
        Self {
            repeated: repeated.map(|rank| (rank, HashSet::new())).collect(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, trace: &Aligned, found: Found) {
        let (rank, index) = (trace.rank, self.traces.len());
        self.traces.push(trace.clone());
        self.is_partial |= found.is_partial;
        self.unidentified += found.unidentified;
        for (identity, extents) in found.extents {
            if self.by_identity.len() == MOST_COLLECTIVES
                && !self.by_identity.contains_key(&identity)
            {
                self.is_partial = true;
                continue;
            }
            let collective = self.by_identity.entry(identity).or_insert(Collective {
                first_rank: rank,
                has_other_rank: false,
                is_reused: false,
                overlaps: extents,
                traces: [index; 2],
            });
            let repeated = self.repeated.get_mut(&rank);
            collective.is_reused |= repeated.is_some_and(|had| !had.insert(identity));
            let ([start, end], [latest_start, earliest_end]) = (extents[1], collective.overlaps[1]);
            if start > latest_start {
                collective.traces[0] = index;
            }
            if end < earliest_end {
                collective.traces[1] = index;
            }
            collective.has_other_rank |= rank != collective.first_rank;
            for (overlap, [start, end]) in collective.overlaps.iter_mut().zip(extents) {
                *overlap = [overlap[0].max(start), overlap[1].min(end)];
            }
        }
    }

    /// Fails if a collective proves a trace to be on a wrong clock: it has a gap that neither the
    /// bounds nor a profiler's own error explain.
    pub fn check(&self) -> Result<()> {
        let sound = self.by_identity.values().filter(|it| !it.is_reused);
        let found = sound.filter_map(|collective| {
            let [before_ns, gap_ns] = collective.overlaps.map(|[start, end]| start - end);
            let [starts, ends] = collective.traces.map(|index| &self.traces[index]);
            let profiler_ns = PROFILER_ERROR_NS + before_ns.clamp(0, LARGEST_PROFILER_ERROR_NS);
            let bounds_ns = starts.bound_ns.saturating_add(ends.bound_ns);
            (gap_ns - profiler_ns > bounds_ns).then_some((gap_ns, [starts, ends]))
        });
        let Some((gap_ns, traces)) = found.max_by_key(|&(gap_ns, _)| gap_ns) else {
            return Ok(());
        };
        let [starts, ends] = traces.map(|it| format!("{} on {}", it.file, it.host));
        bail!(
            "a collective would end in {ends} {:.3} ms before it starts in {starts}, far outside the bounds, so one of those hosts is wrong; \
             pass --host FILE=NAME, or --ignore-collectives if the profiler is wrong or the traces are of different runs",
            gap_ns as f64 / 1e6
        )
    }

    pub fn count(&self) -> Collectives {
        let matched = || self.by_identity.values().filter(|it| it.has_other_rank);
        let impossible = |when: usize| {
            let overlaps = matched().map(|collective| collective.overlaps[when]);
            overlaps.filter(|[start, end]| end < start).count() as u64
        };
        Collectives {
            matched: matched().count() as u64,
            impossible_before: impossible(0),
            impossible_after: impossible(1),
            unidentified: self.unidentified,
            is_partial: self.is_partial,
        }
    }
}
