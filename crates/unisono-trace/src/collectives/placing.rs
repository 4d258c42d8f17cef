//! Puts traces on the lowest rank's clock by their collectives alone.

use std::collections::{BTreeMap, HashMap, VecDeque};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::groups::{WORLD, is_lane, regroup};
use super::matching::Matching;
use super::offset::{self, Call, Failure, Offset};
use super::rank::{Rank, ranks};
use crate::formats::activity::Group;
use crate::formats::work::{Pattern, hash};
use crate::formats::{Placed, about};
use crate::history::Run;
use crate::progress::{Progress, proceed};
use crate::traces::Trace;

const ADVICE: &str = "record the job under `unisono exec`, and pass --history";
/// As many bits as a daemon's timeline has, so that JSON's readers keep it exact.
const TIMELINE_BITS: u32 = 53;

/// Each trace with its line to that clock. `hosts` are those that the user gave for ranks.
pub fn place(
    traces: &mut [Trace],
    hosts: &HashMap<u64, &str>,
    progress: Progress,
) -> Result<Vec<Vec<Placed>>> {
    let mut ranks = ranks(traces, |_, ns| ns)?;
    ensure!(
        ranks.len() > 1,
        "collectives align only the traces of several ranks; pass the others too"
    );
    let path = |rank: &Rank| &traces[rank.sources[0].trace].input.path;
    for rank in &mut ranks {
        if rank.series.keys().any(|it| is_lane(&it.group))
            && !rank.groups.iter().map(Vec::len).all_equal()
        {
            let cause = format!(
                "its match is ambiguous: it has several process groups, and its collectives name none; {ADVICE}"
            );
            return Err(about(path(rank), cause));
        }
        regroup(rank, |_| WORLD);
    }
    let offsets = offsets(&ranks, traces, progress)?;

    let timeline = hash(ranks[0].sources[0].extent) >> (u64::BITS - TIMELINE_BITS);
    let mut placed = vec![Vec::new(); traces.len()];
    for (rank, offset) in ranks.iter_mut().zip(offsets) {
        for source in &mut rank.sources {
            let trace = &traces[source.trace];
            let mut part = trace.parts[0].clone();
            part.calibration = None;
            let run = Run::line(
                timeline,
                part.extent(),
                (offset.at(part.first_ns), offset.drift),
                offset.bound_ns,
            );
            let given = trace
                .input
                .host
                .as_deref()
                .or(trace.rank.and_then(|it| hosts.get(&it).copied()));
            let host = given
                .or(part.host_name.as_deref())
                .unwrap_or_default()
                .into();
            placed[source.trace] = vec![Placed::new(part, run, host, &trace.name, trace.rank)];
            source.extent = source.extent.map(|ns| ns + offset.at(ns));
        }
        let times = rank
            .series
            .values_mut()
            .flat_map(|it| it.calls.as_flattened_mut());
        times.for_each(|ns| *ns += offset.at(*ns));
        rank.bound_ns = offset.bound_ns;
    }
    // Each rank was placed by one group and one other rank. The rest must agree.
    Matching::new(ranks, ADVICE)?;
    Ok(placed)
}

/// Each rank is placed against one that is fewer groups away from the first.
fn offsets(ranks: &[Rank], traces: &[Trace], progress: Progress) -> Result<Vec<Offset>> {
    let mut members = BTreeMap::<Group, Vec<usize>>::new();
    for (at, rank) in ranks.iter().enumerate() {
        groups_of(rank).for_each(|group| members.entry(group).or_default().push(at));
    }
    let trace = |at: usize| &traces[ranks[at].sources[0].trace];
    let (mut offsets, mut failures) = (vec![None; ranks.len()], HashMap::new());
    // The ranks of one file have one clock.
    let mut of_files = HashMap::from([(ranks[0].sources[0].trace, Offset::default())]);
    offsets[0] = Some(Offset::default());
    let mut queue = VecDeque::from([(0, Offset::default())]);
    while let Some((known, moved)) = queue.pop_front() {
        for group in groups_of(&ranks[known]) {
            let others = Vec::from_iter(
                members
                    .remove(&group)
                    .into_iter()
                    .flatten()
                    .filter(|&it| offsets[it].is_none()),
            );
            let mut placed = calls(&ranks[known], group);
            placed
                .iter_mut()
                .for_each(|it| it.times = it.times.map(|ns| ns + moved.at(ns)));
            for other in others {
                proceed(progress)?;
                let (rank, file) = (&ranks[other], ranks[other].sources[0].trace);
                let extent = [
                    rank.sources[0].extent[0],
                    rank.source_at(i64::MAX).extent[1],
                ];
                let slack_ns = trace(known).parts[0]
                    .digit_ns
                    .saturating_add(trace(other).parts[0].digit_ns)
                    .min(1 << 40);
                let find = || {
                    let offset = offset::find(&placed, &calls(rank, group), extent, slack_ns)?;
                    Ok(offset.widened(moved.bound_ns))
                };
                match of_files.get(&file).map_or_else(find, |&it| Ok(it)) {
                    Ok(offset) => {
                        offsets[other] = Some(offset);
                        of_files.insert(file, offset);
                        queue.push_back((other, offset));
                    }
                    // The first group is the busiest, and its failure says most.
                    Err(failure) => _ = failures.entry(other).or_insert((failure, known)),
                }
            }
        }
    }
    let offset = |(at, offset): (usize, Option<Offset>)| {
        if let Some(offset) = offset.or(of_files.get(&ranks[at].sources[0].trace).copied()) {
            return Ok(offset);
        }
        let cause = match failures
            .get(&at)
            .map(|&(failure, known)| (failure, trace(known).name.display()))
        {
            Some((Failure::Ambiguous, other)) => {
                format!(
                    "its match with {other} is ambiguous: their collectives fit in several ways, and in none far better, as where steps are even"
                )
            }
            Some((Failure::OtherSteps, other)) => format!(
                "its match with {other} is ambiguous: their collectives fit best where the numbers of their steps differ"
            ),
            Some((Failure::Impossible, other)) => format!(
                "its collectives fit those of {other} in no way: they share too few, are of different jobs, or have several process groups"
            ),
            None => format!(
                "no all-reduce, all-gather, reduce-scatter, all-to-all or barrier links it to {}",
                trace(0).name.display()
            ),
        };
        bail!("{}: {cause}; {ADVICE}", trace(at).input.path.display())
    };
    offsets.into_iter().enumerate().map(offset).collect()
}

/// Those in which it must wait for all others, the busiest first.
fn groups_of(rank: &Rank) -> impl Iterator<Item = Group> {
    let mutual = rank
        .series
        .iter()
        .filter(|it| it.0.kind.pattern == Pattern::Mutual);
    let counts = mutual
        .map(|(key, it)| (key.group, it.calls.len()))
        .into_grouping_map()
        .sum();
    counts
        .into_iter()
        .sorted_by_key(|&(group, count)| (usize::MAX - count, group))
        .map(|it| it.0)
}

fn calls(rank: &Rank, group: Group) -> Vec<Call> {
    let series = rank
        .series
        .iter()
        .filter(|it| it.0.group == group && it.0.kind.pattern == Pattern::Mutual);
    let calls = series.flat_map(|(key, series)| {
        (series.calls.iter().enumerate()).map(|(at, &times)| Call {
            times,
            kind: key.kind.name,
            id: series.ids.get(at).copied(),
            step: rank.step_at(times[0]).map(|it| it.number),
        })
    });
    calls.sorted_by_key(|it| it.times).collect()
}
