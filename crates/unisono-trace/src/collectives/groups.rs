//! Finds the process group of collectives that name none, as gloo's and those in Nsight's exports.
//!
//! Each thread or stream, here a *lane*, serves one group. Its calls overlap those of the other
//! members, and end when theirs do.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::take;
use std::ops::Range;

use itertools::Itertools;

use super::rank::Rank;
use crate::formats::activity::{Group, Key, Series};
use crate::formats::work::{Kind, PROFILER_ERROR_NS, Pattern, hash};

/// A group is judged by this many calls and members, and a member's lanes are told apart by this many calls.
const SAMPLED_CALLS: usize = 512;
const SAMPLED_MEMBERS: usize = 8;
const FEW_CALLS: usize = 32;
/// How many calls of a lane may lie between one and its match, in the order of their starts.
const NEIGHBORS: usize = 3;
/// A stream's group fits as well as a part of it, if its ends are at most this many times as far apart.
const TOLERANCE: f64 = 3.0;
/// Ends closer than this say nothing.
const LEAST_DISTANCE_NS: f64 = 5000.0;
/// A group that none of a lane's calls can test counts as missing this share of them.
const UNTESTED: f64 = 0.1;

/// How well some calls fit those of other ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
struct Fit {
    /// The share of the calls that do not overlap one of their kind on all.
    missed: f64,
    /// The mean distance of the other calls' ends from the furthest end of their matches.
    distance_ns: f64,
}

type Calls = Vec<(Kind, [i64; 2])>;
/// Another rank, and the series of some of its lanes.
type Counterpart<'a> = (&'a Rank, Vec<(&'a Key, &'a Series)>);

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

fn lanes(rank: &Rank) -> Vec<Group> {
    rank.series
        .keys()
        .map(|it| it.group)
        .filter(is_lane)
        .dedup()
        .collect()
}

fn groups_of_lanes(
    ranks: &[Rank],
    places: &HashMap<u64, usize>,
    own: usize,
) -> BTreeMap<Group, Group> {
    let (rank, all) = (&ranks[own], || Vec::from_iter(0..ranks.len()));
    let (lanes, judge) = (lanes(rank), Judge { ranks, own });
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
    let name = |members: &[usize]| {
        if members.len() == ranks.len() {
            WORLD
        } else {
            Group::Named(hash(members))
        }
    };
    if let Ok(only) = listed.iter().all_equal_value() {
        return lanes.into_iter().map(|lane| (lane, name(only))).collect();
    }
    if listed.is_empty() {
        let members = |lane| match judge.fit(&[lane], &all()).missed <= UNTESTED {
            true => all(),
            false => judge.closest(lane),
        };
        return lanes
            .into_iter()
            .map(|lane| (lane, name(&members(lane))))
            .collect();
    }
    // gloo starts each group's threads when the group is made, so their ids are in the groups' order.
    let (teams, mut next, mut found) = (judge.teams(&lanes, &listed), 0, BTreeMap::new());
    for (position, (team, fits)) in teams.iter().enumerate() {
        let is_stream = matches!(team[0], Group::Stream(_));
        let in_order = if is_stream {
            0..listed.len()
        } else {
            next..(listed.len() + position + 1).saturating_sub(teams.len())
        };
        let chosen = choose(&listed, fits, in_order, is_stream);
        found.extend(team.iter().map(|&lane| (lane, name(&listed[chosen]))));
        next = chosen + 1;
    }
    found
}

/// Of the groups that the calls overlap, and then of those `in_order`, the one whose ends are closest. A part of
/// a group fits wherever the whole does, so the whole is taken. Only a GPU's ends are sharp enough to rule that out.
fn choose(
    groups: &[Vec<usize>],
    fits: &[Fit],
    in_order: Range<usize>,
    has_sharp_ends: bool,
) -> usize {
    let possible = (0..groups.len()).min_set_by(|&a, &b| fits[a].missed.total_cmp(&fits[b].missed));
    let left = possible
        .into_iter()
        .max_set_by_key(|it| in_order.contains(it));
    let best = left
        .iter()
        .copied()
        .min_by(|&a, &b| fits[a].distance_ns.total_cmp(&fits[b].distance_ns))
        .unwrap_or(0);
    let is_whole = |&it: &usize| {
        let is_near =
            fits[it].distance_ns <= TOLERANCE * fits[best].distance_ns.max(LEAST_DISTANCE_NS);
        (is_near || !has_sharp_ends)
            && groups[best]
                .iter()
                .all(|rank| groups[it].binary_search(rank).is_ok())
    };
    left.into_iter()
        .filter(is_whole)
        .min_by_key(|&it| Reverse(groups[it].len()))
        .unwrap_or(best)
}

struct Judge<'a> {
    ranks: &'a [Rank],
    own: usize,
}

impl Judge<'_> {
    /// The lanes that serve one group together, in their order, with their fit to each group. gloo starts
    /// two threads for a group, one just after the other.
    fn teams(&self, lanes: &[Group], groups: &[Vec<usize>]) -> Vec<(Vec<Group>, Vec<Fit>)> {
        let fits = |team: &[Group]| Vec::from_iter(groups.iter().map(|it| self.fit(team, it)));
        let least = |fits: &[Fit]| fits.iter().map(|it| it.missed).fold(1.0, f64::min);
        let mut alone = BTreeSet::from_iter(lanes.iter().copied());
        let mut teams = Vec::new();
        for (_, pair) in pairs(lanes).sorted() {
            let both = pair
                .iter()
                .all(|it| alone.contains(it))
                .then(|| fits(&pair));
            let is_team = |both: &Vec<Fit>| {
                least(both) == 0.0 || pair.iter().any(|&it| least(both) <= least(&fits(&[it])))
            };
            if let Some(both) = both.filter(is_team) {
                alone.retain(|it| !pair.contains(it));
                teams.push((pair.to_vec(), both));
            }
        }
        teams.extend(alone.into_iter().map(|it| (vec![it], fits(&[it]))));
        teams.sort_by_key(|it| it.0[0]);
        teams
    }

    /// That of the calls of some of its own lanes to a group.
    fn fit(&self, team: &[Group], members: &[usize]) -> Fit {
        let calls = sample(&self.ranks[self.own], team, SAMPLED_CALLS);
        let few = sample(&self.ranks[self.own], team, FEW_CALLS);
        let sampled = members
            .iter()
            .step_by(members.len().div_ceil(SAMPLED_MEMBERS).max(1));
        let others = sampled
            .filter(|&&it| it != self.own)
            .map(|&it| self.counterpart(&few, it).1);
        self.fit_to(&calls, &Vec::from_iter(others))
    }

    /// The lane or the pair of lanes of another rank that fits best.
    fn counterpart(&self, calls: &Calls, other: usize) -> (Fit, Counterpart<'_>) {
        let (rank, lanes) = (&self.ranks[other], lanes(&self.ranks[other]));
        let teams = pairs(&lanes)
            .map(|it| it.1)
            .chain(lanes.iter().map(|&it| [it; 2]));
        let counterpart = |team: [Group; 2]| {
            (
                rank,
                Vec::from_iter(rank.series.iter().filter(|it| team.contains(&it.0.group))),
            )
        };
        let fits = teams
            .map(counterpart)
            .map(|it| (self.fit_to(calls, std::slice::from_ref(&it)), it));
        let none = (
            Fit {
                missed: 1.0,
                distance_ns: 0.0,
            },
            (rank, Vec::new()),
        );
        fits.min_by(|a, b| a.0.partial_cmp(&b.0).unwrap_or(Ordering::Equal))
            .unwrap_or(none)
    }

    fn fit_to(&self, calls: &Calls, others: &[Counterpart]) -> Fit {
        let widest_ns = others
            .iter()
            .map(|it| it.0.bound_ns)
            .fold(self.ranks[self.own].bound_ns, i64::max);
        let slack_ns = 2 * widest_ns + PROFILER_ERROR_NS;
        let distance = |&(kind, [start, end]): &(Kind, [i64; 2])| {
            let (mut overlap, mut distance_ns) = ([start, end], 0);
            for (_, series) in others {
                let near = series
                    .iter()
                    .filter(|it| it.0.kind == kind)
                    .flat_map(|(_, it)| {
                        it.calls[..it.calls.partition_point(|it| it[0] <= end + slack_ns)]
                            .iter()
                            .rev()
                            .take(NEIGHBORS)
                    });
                let overlapping = near
                    .filter(|it| it[0] <= overlap[1] + slack_ns && overlap[0] <= it[1] + slack_ns);
                let call = overlapping.min_by_key(|it| (it[1] - end).abs())?;
                overlap = [overlap[0].max(call[0]), overlap[1].min(call[1])];
                distance_ns = distance_ns.max((call[1] - end).abs());
            }
            Some(distance_ns as f64)
        };
        let is_covered = |(_, call): &&(Kind, [i64; 2])| {
            let mut extents = others.iter().map(|it| it.0.source_at(call[0]).extent);
            !others.is_empty() && extents.all(|[first, last]| first <= call[0] && call[1] <= last)
        };
        let distances = Vec::from_iter(calls.iter().filter(is_covered).map(distance));
        let met = distances.iter().flatten().count();
        Fit {
            missed: if distances.is_empty() {
                UNTESTED
            } else {
                1.0 - met as f64 / distances.len() as f64
            },
            distance_ns: distances.iter().flatten().sum::<f64>() / met.max(1) as f64,
        }
    }

    /// The ranks whose calls fit about as well as any do.
    fn closest(&self, lane: Group) -> Vec<usize> {
        let calls = sample(&self.ranks[self.own], &[lane], FEW_CALLS);
        let fits = (0..self.ranks.len())
            .filter(|&it| it != self.own)
            .map(|it| (it, self.counterpart(&calls, it).0));
        let fits = Vec::from_iter(fits.filter(|it| it.1.missed < UNTESTED));
        let least_ns = fits
            .iter()
            .map(|it| it.1.distance_ns)
            .fold(f64::MAX, f64::min);
        let near = fits
            .iter()
            .filter(|it| it.1.distance_ns <= TOLERANCE * least_ns.max(LEAST_DISTANCE_NS));
        near.map(|it| it.0).chain([self.own]).sorted().collect()
    }
}

/// Threads that are next to each other, with the difference of their ids.
fn pairs(lanes: &[Group]) -> impl Iterator<Item = (u64, [Group; 2])> {
    lanes
        .iter()
        .tuple_windows()
        .filter_map(|(&one, &other)| match (one, other) {
            (Group::Thread(low), Group::Thread(high)) => Some((high - low, [one, other])),
            _ => None,
        })
}

fn sample(rank: &Rank, team: &[Group], most: usize) -> Calls {
    let series = || rank.series.iter().filter(|it| team.contains(&it.0.group));
    // The most binding pattern that the lanes have.
    let pattern = series()
        .map(|it| it.0.kind.pattern)
        .min()
        .filter(|&it| it != Pattern::Pairwise);
    let series = Vec::from_iter(series().filter(|it| Some(it.0.kind.pattern) == pattern));
    let count: usize = series.iter().map(|it| it.1.calls.len()).sum();
    let all = series
        .into_iter()
        .flat_map(|(key, it)| it.calls.iter().map(|&call| (key.kind, call)));
    all.step_by(count.div_ceil(most).max(1)).collect()
}
