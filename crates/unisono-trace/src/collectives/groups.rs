//! Finds the process group of collectives that name none, as gloo's and those in Nsight's exports.
//!
//! Each thread or stream, here a *lane*, serves one group. Its calls overlap those of the other
//! members, and end when theirs do.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;

use itertools::Itertools;

use super::rank::Rank;
use crate::formats::activity::{Group, Key, Series};
use crate::formats::work::{Kind, PROFILER_ERROR_NS, Pattern, hash};

/// A lane is judged by this many of its calls, and a group by this many of its members.
const SAMPLED_CALLS: usize = 128;
const SAMPLED_MEMBERS: usize = 8;
/// How many calls of a lane may lie between one and its match, in the order of their starts.
const NEIGHBORS: usize = 3;
/// A group fits as well as a smaller one, if its ends are at most this many times as far apart.
const TOLERANCE: f64 = 3.0;
/// Ends closer than this say nothing.
const LEAST_DISTANCE_NS: f64 = 5000.0;
/// gloo starts this many threads for each group, so their ids are in the groups' order.
const THREADS_TO_A_GROUP: usize = 2;

/// How well a lane's calls fit those of other ranks.
#[derive(Clone, Copy, Debug, Default)]
struct Fit {
    /// The share of the calls that overlap none of their kind there.
    missed: f64,
    /// The mean distance of the others' ends from the nearest end.
    distance_ns: f64,
}

/// The key of every group that has all ranks.
pub const WORLD: Group = Group::Named(0);

/// Gives every series a named group. The ranks must be on one time axis.
pub fn name_groups(ranks: &mut [Rank]) {
    let places = HashMap::from_iter(ranks.iter().enumerate().map(|(at, it)| (it.number, at)));
    let found = Vec::from_iter((0..ranks.len()).map(|at| groups_of_lanes(ranks, &places, at)));
    for (rank, found) in ranks.iter_mut().zip(found) {
        regroup(rank, |lane| found[&lane]);
    }
}

/// Moves the calls of each lane to the group that `group_of` gives.
pub fn regroup(rank: &mut Rank, group_of: impl Fn(Group) -> Group) {
    for (key, series) in take(&mut rank.series) {
        let group = if is_lane(&key.group) {
            group_of(key.group)
        } else {
            key.group
        };
        match rank.series.get_mut(&Key { group, ..key }) {
            Some(known) => known.absorb(series),
            None => _ = rank.series.insert(Key { group, ..key }, series),
        }
    }
}

pub fn is_lane(group: &Group) -> bool {
    matches!(group, Group::Thread(_) | Group::Stream(_))
}

fn groups_of_lanes(
    ranks: &[Rank],
    places: &HashMap<u64, usize>,
    own: usize,
) -> BTreeMap<Group, Group> {
    let (rank, all) = (&ranks[own], || Vec::from_iter(0..ranks.len()));
    let lanes = Vec::from_iter(
        rank.series
            .keys()
            .map(|it| it.group)
            .filter(is_lane)
            .dedup(),
    );
    let members = |numbers: &Vec<u64>| match numbers.is_empty() {
        true => all(),
        false => numbers
            .iter()
            .flat_map(|it| places.get(it).copied())
            .sorted()
            .dedup()
            .collect(),
    };
    let listed = Vec::from_iter(
        rank.groups
            .iter()
            .filter(|_| !lanes.is_empty())
            .map(members),
    );
    let group_of = |(position, &lane): (usize, &Group)| {
        let calls = sample(rank, lane);
        let fit_of = |members: &[usize]| {
            let others = Vec::from_iter(members.iter().filter(|&&it| it != own));
            let sampled = others
                .iter()
                .step_by(others.len().div_ceil(SAMPLED_MEMBERS).max(1));
            sampled
                .map(|&&it| fit(&calls, rank, &ranks[it]))
                .reduce(worse)
        };
        let members = if listed.is_empty() {
            match fit_of(&all()).is_none_or(|it| it.missed < 0.1) {
                true => all(),
                false => closest(&calls, ranks, own),
            }
        } else if listed.iter().all_equal() {
            listed[0].clone()
        } else {
            let later = (lanes.len() - 1 - position) / THREADS_TO_A_GROUP;
            let is_in_order = |at: usize| {
                matches!(lane, Group::Stream(_))
                    || at >= position / THREADS_TO_A_GROUP && at + later < listed.len()
            };
            let fits = listed
                .iter()
                .enumerate()
                .map(|(at, it)| (it, fit_of(it), is_in_order(at)));
            choose(fits.collect()).cloned().unwrap_or_else(|| vec![own])
        };
        (
            lane,
            if members.len() == ranks.len() {
                WORLD
            } else {
                Group::Named(hash(members))
            },
        )
    };
    lanes.iter().enumerate().map(group_of).collect()
}

fn worse(one: Fit, other: Fit) -> Fit {
    Fit {
        missed: one.missed.max(other.missed),
        distance_ns: one.distance_ns.max(other.distance_ns),
    }
}

/// Of the groups that its calls overlap, and then of those in the threads' order, the largest whose ends agree.
fn choose(groups: Vec<(&Vec<usize>, Option<Fit>, bool)>) -> Option<&Vec<usize>> {
    // With no other member at hand, a group is neither proved nor ruled out.
    let unproved = Fit {
        missed: 0.1,
        distance_ns: f64::MAX,
    };
    let mut left = Vec::from_iter(
        groups
            .into_iter()
            .map(|(it, fit, is_in_order)| (it, fit.unwrap_or(unproved), is_in_order)),
    );
    let least_missed = left.iter().map(|it| it.1.missed).reduce(f64::min)?;
    left.retain(|it| it.1.missed <= least_missed + 0.02);
    let has_any_in_order = left.iter().any(|it| it.2);
    left.retain(|it| it.2 == has_any_in_order);
    let least_ns = left.iter().map(|it| it.1.distance_ns).reduce(f64::min)?;
    left.retain(|it| it.1.distance_ns <= TOLERANCE * least_ns.max(LEAST_DISTANCE_NS));
    let best = left
        .into_iter()
        .max_by_key(|(members, fit, _)| (members.len(), -(fit.distance_ns as i64)));
    best.map(|it| it.0)
}

/// The ranks whose calls fit about as well as any do.
fn closest(calls: &[(Kind, [i64; 2])], ranks: &[Rank], own: usize) -> Vec<usize> {
    let fits = ranks
        .iter()
        .map(|it| fit(calls, &ranks[own], it))
        .enumerate();
    let fits = Vec::from_iter(fits.filter(|(at, fit)| *at != own && fit.missed < 0.1));
    let least_ns = fits
        .iter()
        .map(|it| it.1.distance_ns)
        .fold(f64::MAX, f64::min);
    let near = fits
        .iter()
        .filter(|it| it.1.distance_ns <= TOLERANCE * least_ns.max(LEAST_DISTANCE_NS));
    near.map(|it| it.0).chain([own]).sorted().collect()
}

fn sample(rank: &Rank, lane: Group) -> Vec<(Kind, [i64; 2])> {
    let series = || rank.series.iter().filter(move |it| it.0.group == lane);
    // The most binding pattern that the lane has.
    let pattern = series()
        .map(|it| it.0.kind.pattern)
        .min()
        .filter(|&it| it != Pattern::Pairwise);
    let series = series().filter(|it| Some(it.0.kind.pattern) == pattern);
    let all =
        Vec::from_iter(series.flat_map(|(key, it)| it.calls.iter().map(|&call| (key.kind, call))));
    all.iter()
        .copied()
        .step_by(all.len().div_ceil(SAMPLED_CALLS).max(1))
        .collect()
}

fn fit(calls: &[(Kind, [i64; 2])], own: &Rank, other: &Rank) -> Fit {
    let slack_ns = own.bound_ns + other.bound_ns + PROFILER_ERROR_NS;
    let distance = |&(kind, [start, end]): &(Kind, [i64; 2])| {
        let near = |series: &Series| {
            let begun = &series.calls[..series.calls.partition_point(|it| it[0] <= end + slack_ns)];
            let overlapping = begun
                .iter()
                .rev()
                .take(NEIGHBORS)
                .filter(|it| it[1] + slack_ns >= start);
            overlapping.map(|it| (it[1] - end).abs()).min()
        };
        other
            .series
            .iter()
            .filter(|it| it.0.kind == kind)
            .flat_map(|it| near(it.1))
            .min()
    };
    let is_covered = |(_, call): &&(Kind, [i64; 2])| {
        let [first, last] = other.source_at(call[0]).extent;
        first <= call[0] && call[1] <= last
    };
    let distances = Vec::from_iter(calls.iter().filter(is_covered).map(distance));
    let met = distances.iter().flatten().count();
    Fit {
        missed: (distances.len() - met) as f64 / distances.len().max(1) as f64,
        distance_ns: distances.iter().flatten().map(|&ns| ns as f64).sum::<f64>()
            / met.max(1) as f64,
    }
}
