//! Cuts a job into its steps.

use std::cmp::Reverse;

use itertools::Itertools;

use super::findings::Column;
use super::periods::Periods;
use crate::collectives::{Matching, Rank};

/// Longer jobs have several steps to a column.
const MOST_COLUMNS: usize = 100;
/// A job that marks no steps is cut into this many parts.
const EQUAL_PARTS: i64 = 20;

/// The steps of one rank, which stand for those of all.
pub struct Steps {
    pub all: Vec<Column>,
    /// The median step's length.
    pub usual_ns: i64,
}

impl Steps {
    /// Only the steps in which collectives were matched count, and not a job's start-up or its end.
    pub fn of(matching: &Matching, transfer: &Periods) -> Self {
        let fullest = matching
            .ranks
            .iter()
            .min_by_key(|it| Reverse(it.steps.len()));
        let rank = fullest.unwrap_or(&matching.ranks[0]);
        let matched = matching
            .collectives
            .iter()
            .flat_map(|it| [it.first_start_ns, it.first_end_ns]);
        let (from_ns, to_ns) = matched
            .minmax()
            .into_option()
            .unwrap_or(rank.sources[0].extent.into());
        let mut all = Vec::from_iter(
            marked(rank, to_ns).filter(|(_, [start, end])| from_ns < *end && *start < to_ns),
        );
        if all.is_empty() {
            let (from_ns, to_ns) = (
                rank.sources[0].extent[0],
                rank.source_at(i64::MAX).extent[1],
            );
            let length_ns = (to_ns - from_ns) / EQUAL_PARTS + 1;
            all.extend(
                (0..EQUAL_PARTS).map(|at| (None, [at, at + 1].map(|at| from_ns + at * length_ns))),
            );
        }
        let column = |(steps, times)| Column {
            steps,
            times,
            transfer_ns: transfer.within(times),
        };
        Self {
            usual_ns: median(all.iter().map(|(_, [start, end])| end - start)),
            all: all.into_iter().map(column).collect(),
        }
    }

    pub fn span_ns(&self) -> i64 {
        self.all.iter().map(|it| it.times[1] - it.times[0]).sum()
    }

    pub fn are_marked(&self) -> bool {
        self.all[0].steps.is_some()
    }

    pub fn columns(&self) -> Vec<Column> {
        let join = |some: &[Column]| {
            let (first, last) = (some[0], some[some.len() - 1]);
            Column {
                steps: first
                    .steps
                    .zip(last.steps)
                    .map(|(first, last)| [first[0], last[1]]),
                times: [first.times[0], last.times[1]],
                transfer_ns: some.iter().map(|it| it.transfer_ns).sum(),
            }
        };
        self.all
            .chunks(self.all.len().div_ceil(MOST_COLUMNS))
            .map(join)
            .collect()
    }
}

/// Each step lasts until the next. The last of a trace lasts until `last_end_ns`, or as long as others do.
fn marked(rank: &Rank, last_end_ns: i64) -> impl Iterator<Item = (Option<[i64; 2]>, [i64; 2])> {
    let starts = || rank.steps.iter().map(|it| it.start_ns);
    let usual_ns = median(starts().tuple_windows().map(|(one, next)| next - one));
    let ends = starts().skip(1).chain(
        starts()
            .next_back()
            .map(|ns| last_end_ns.max(ns + usual_ns)),
    );
    rank.steps.iter().zip(ends).map(|(step, end_ns)| {
        (
            Some([step.number; 2]),
            [
                step.start_ns,
                end_ns.min(rank.source_at(step.start_ns).extent[1]),
            ],
        )
    })
}

/// The lower one. That of nothing is 0.
pub fn median(values: impl Iterator<Item = i64>) -> i64 {
    let sorted = Vec::from_iter(values.sorted_unstable());
    sorted
        .get(sorted.len().saturating_sub(1) / 2)
        .copied()
        .unwrap_or(0)
}
