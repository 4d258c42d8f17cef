//! One rank's collectives and steps, from all its traces.

use std::collections::BTreeMap;
use std::mem::take;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use crate::decimal;
use crate::formats::about;
use crate::formats::activity::{Key, Series};
use crate::formats::steps::Step;
use crate::traces::Trace;

/// Sums of a few hundred such lengths cannot overflow.
const LONGEST_NS: u64 = 1 << 55;

#[derive(Debug, Default)]
pub struct Rank {
    pub number: u64,
    pub series: BTreeMap<Key, Series>,
    pub steps: Vec<Step>,
    /// The ranks of each of its process groups, if its trace lists them.
    pub groups: Vec<Vec<u64>>,
    /// In the order of time.
    pub sources: Vec<Source>,
    /// How far its times may be from the shared ones.
    pub bound_ns: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Source {
    /// The index of the trace.
    pub trace: usize,
    pub process: i64,
    pub extent: [i64; 2],
}

impl Rank {
    /// The trace that has an instant, or else the last before it.
    pub fn source_at(&self, ns: i64) -> &Source {
        &self.sources[self.sources.partition_point(|it| it.extent[0] <= ns).max(1) - 1]
    }

    /// The step that is under way at an instant.
    pub fn step_at(&self, ns: i64) -> Option<Step> {
        let begun = &self.steps[..self.steps.partition_point(|it| it.start_ns <= ns)];
        let is_current = |it: &&Step| it.start_ns >= self.source_at(ns).extent[0];
        begun.last().filter(is_current).copied()
    }

    pub fn call_count(&self) -> usize {
        self.series.values().map(|it| it.calls.len()).sum()
    }
}

/// Takes the traces' activities. `map` puts a time of the trace with some index on the shared axis.
/// If the traces state no ranks, each process is numbered in turn.
pub fn ranks(traces: &mut [Trace], map: impl Fn(usize, i64) -> i64) -> Result<Vec<Rank>> {
    let ends = traces
        .iter()
        .flat_map(|it| [it.parts[0].first_ns, it.parts[0].last_ns]);
    let (first_ns, last_ns) = ends.minmax().into_option().unwrap_or_default();
    ensure!(
        first_ns.abs_diff(last_ns) < LONGEST_NS && last_ns.unsigned_abs() < decimal::LIMIT,
        "the traces' times are over a year apart, or after the year 2116; pass the traces of one job"
    );
    let is_numbered = |it: &Trace| it.rank.is_some() && it.recording.activities.len() == 1;
    let are_numbered = traces.iter().any(is_numbered);
    let mut order = Vec::from_iter(0..traces.len());
    if !are_numbered {
        order.sort_by_key(|&at| (traces[at].rank, traces[at].name.clone()));
    }
    let mut ranks = Vec::<Rank>::new();
    for index in order {
        let trace = &traces[index];
        if are_numbered && !is_numbered(trace) {
            let cause = format!(
                "it is not of one known rank, as the others are; leave it out, or pass --rank {}=RANK",
                trace.name.display()
            );
            return Err(about(&trace.input.path, cause));
        }
        let extent = [trace.parts[0].first_ns, trace.parts[0].last_ns].map(|ns| map(index, ns));
        let stated = trace.rank.filter(|_| are_numbered);
        if let Some(rank) = ranks.last().filter(|it| Some(it.number) == stated)
            && let Some(other) = rank.sources.last().filter(|it| it.extent[1] > extent[0])
        {
            bail!(
                "{} and {} are both rank {} at one time; pass the traces of one job, each once",
                traces[other.trace].input.path.display(),
                trace.input.path.display(),
                rank.number
            );
        }
        for mut activity in take(&mut traces[index].recording.activities) {
            activity.retime(|ns| map(index, ns));
            let number = stated.unwrap_or(ranks.len() as u64);
            if ranks.last().is_none_or(|it| it.number != number) {
                ranks.push(Rank {
                    number,
                    groups: activity.groups,
                    ..Rank::default()
                });
            }
            let last = ranks.len() - 1;
            let rank = &mut ranks[last];
            for (key, series) in activity.series {
                rank.series.entry(key).or_default().absorb(series);
            }
            rank.steps.extend(activity.steps);
            rank.sources.push(Source {
                trace: index,
                process: activity.process,
                extent,
            });
        }
        traces[index].rank = stated;
    }
    ensure!(
        ranks.iter().any(|it| it.call_count() > 0),
        "the traces have no collectives of NCCL or gloo; for NCCL, the profiler must record CUDA kernels"
    );
    if let Some(idle) = ranks.iter().find(|it| it.call_count() == 0) {
        let cause = "it has no collectives, so it does not show when its rank came to those of the others; leave it out";
        return Err(about(&traces[idle.sources[0].trace].input.path, cause));
    }
    Ok(ranks)
}
