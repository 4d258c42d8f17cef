//! Cuts a job into its steps.

use itertools::Itertools;

use super::findings::Column;
use super::periods::Periods;
use crate::collectives::Rank;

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
    pub fn of(rank: &Rank, transfer: &Periods) -> Self {
        let column = |steps, times| Column {
            steps,
            times,
            transfer_ns: transfer.within(times),
        };
        let next_starts = rank
            .steps
            .iter()
            .skip(1)
            .map(|it| it.start_ns)
            .chain([i64::MAX]);
        let mut all = Vec::from_iter(rank.steps.iter().zip(next_starts).map(|(step, next_ns)| {
            let end_ns = next_ns.min(rank.source_at(step.start_ns).extent[1]);
            column(Some([step.number; 2]), [step.start_ns, end_ns])
        }));
        if all.is_empty() {
            let (from_ns, to_ns) = (
                rank.sources[0].extent[0],
                rank.source_at(i64::MAX).extent[1],
            );
            let length_ns = (to_ns - from_ns) / EQUAL_PARTS + 1;
            all.extend(
                (0..EQUAL_PARTS)
                    .map(|at| column(None, [at, at + 1].map(|at| from_ns + at * length_ns))),
            );
        }
        Self {
            usual_ns: median(all.iter().map(|it| it.times[1] - it.times[0])),
            all,
        }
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

/// The lower one. That of nothing is 0.
pub fn median(values: impl Iterator<Item = i64>) -> i64 {
    let sorted = Vec::from_iter(values.sorted_unstable());
    sorted
        .get(sorted.len().saturating_sub(1) / 2)
        .copied()
        .unwrap_or(0)
}
