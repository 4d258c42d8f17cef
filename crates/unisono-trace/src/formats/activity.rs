//! What the first pass keeps of one rank's work: its collectives and its steps.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use unisono_core::time::MILLISECOND;

use super::steps::{Ranges, Step};
use super::work::{Kind, Pattern, Place, Work, hash};

/// The most collectives and marked ranges of one rank.
const MOST_KEPT: usize = 4_000_000;

/// What the calls of a [`Series`] have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub group: Group,
    pub kind: Kind,
    /// A hash of the size, where that is known and must be the same on all ranks.
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    /// A hash of what names the process group.
    Named(u64),
    /// The calls name none, and ran on this thread of gloo's. Each thread serves one group.
    Thread(u64),
    /// The same of a CUDA stream.
    Stream(u64),
    /// The calls name none, but have identifiers.
    Unknown,
}

/// A rank's calls of one kind.
#[derive(Clone, Debug, Default)]
pub struct Series {
    /// Their starts and ends.
    pub calls: Vec<[i64; 2]>,
    /// Their identifiers, if all have one.
    pub ids: Vec<u64>,
}

impl Series {
    pub fn is_identified(&self) -> bool {
        self.ids.len() == self.calls.len()
    }

    /// Adds `other`, and puts the calls in the order of their starts.
    pub fn absorb(&mut self, other: Self) {
        self.calls.extend(other.calls);
        self.ids.extend(other.ids);
        if self.is_identified() {
            let mut both = Vec::from_iter(self.ids.iter().copied().zip(self.calls.iter().copied()));
            both.sort_unstable();
            // One collective may take several kernels.
            both.dedup_by(|next, (id, call)| {
                let near_ns = call[1].saturating_sub(call[0]).max(MILLISECOND);
                let is_same = next.0 == *id && next.1[0] < call[1].saturating_add(near_ns);
                if is_same {
                    call[1] = call[1].max(next.1[1]);
                }
                is_same
            });
            both.sort_unstable_by_key(|it| it.1);
            (self.ids, self.calls) = both.into_iter().unzip();
        } else {
            self.ids = Vec::new();
            self.calls.sort_unstable();
        }
        self.calls.shrink_to_fit();
    }
}

#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// As in [`Work::process`].
    pub process: i64,
    /// The rank and the size of the world, where the trace's part does not have them.
    pub rank: Option<(u64, Option<u64>)>,
    pub series: BTreeMap<Key, Series>,
    /// In the order of time.
    pub steps: Vec<Step>,
    /// The ranks of each of its process groups, in the order of their making. The world's may be empty.
    pub groups: Vec<Vec<u64>>,
}

impl Activity {
    /// `map` must never decrease.
    pub fn retime(&mut self, map: impl Fn(i64) -> i64) {
        let calls = self
            .series
            .values_mut()
            .flat_map(|it| it.calls.as_flattened_mut());
        let times = calls.chain(self.steps.iter_mut().map(|it| &mut it.start_ns));
        times.for_each(|ns| *ns = map(*ns));
    }
}

#[derive(Debug, Default)]
pub struct Gatherer {
    /// The calls that do the work, then those that queue it, which serve if there are no others.
    series: [BTreeMap<Key, Series>; 2],
    ranges: Ranges,
    call_count: usize,
}

impl Gatherer {
    #[inline]
    pub fn note(&mut self, work: &Work) -> Result<()> {
        self.ranges.note(work);
        let is_on_cpu = matches!(work.place, Place::Cpu | Place::CpuRange);
        if (work.does_the_work() || self.series[0].is_empty() && is_on_cpu)
            && let Some(kind) = work.kind()
        {
            self.note_call(work, kind);
            self.call_count += 1;
        }
        ensure!(
            self.call_count.max(self.ranges.len()) <= MOST_KEPT,
            "it has more than the limit of {MOST_KEPT} collectives or marked ranges; profile fewer steps"
        );
        Ok(())
    }

    fn note_call(&mut self, work: &Work, kind: Kind) {
        let id = (kind.pattern != Pattern::Pairwise)
            .then(|| work.identity(kind))
            .flatten();
        let number = str::from_utf8(work.lane)
            .ok()
            .and_then(|it| it.parse().ok());
        let lane = number.unwrap_or_else(|| hash(work.lane));
        let group = match work.group() {
            Some(group) => Group::Named(group),
            None if id.is_some() => Group::Unknown,
            None if work.place == Place::Kernel => Group::Stream(lane),
            None => Group::Thread(lane),
        };
        let size = (kind.name == "allreduce" && id.is_none())
            .then(|| (work.argument)("In msg nelems").or_else(|| (work.argument)("Input Dims")));
        let size = size.flatten().map_or(0, hash);
        let all = &mut self.series[usize::from(!work.does_the_work())];
        let series = all.entry(Key { group, kind, size }).or_default();
        series.calls.push(work.times);
        series.ids.extend(id);
    }

    /// Leaves out what starts outside `extent`, once `base_ns` is added.
    pub fn finish(self, base_ns: i64, extent: &RangeInclusive<i64>) -> Activity {
        let is_real = |ns: i64| extent.contains(&ns.saturating_add(base_ns));
        let mut series = self
            .series
            .into_iter()
            .find(|it| !it.is_empty())
            .unwrap_or_default();
        for series in series.values_mut() {
            if series.is_identified() {
                let mut calls = series.calls.iter();
                series
                    .ids
                    .retain(|_| calls.next().is_some_and(|it| is_real(it[0])));
            } else {
                series.ids.clear();
            }
            series.calls.retain(|it| is_real(it[0]));
            series.absorb(Series::default());
        }
        series.retain(|_, it| !it.calls.is_empty());
        let mut activity = Activity {
            series,
            steps: self.ranges.into_steps(is_real),
            ..Activity::default()
        };
        activity.retime(|ns| ns.saturating_add(base_ns).min(*extent.end()));
        activity
    }
}
