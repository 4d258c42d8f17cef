//! Matches the ranks' calls: by their identifiers, or else by their kind and their times.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::groups::name_groups;
use super::rank::Rank;
use crate::formats::activity::{Group, Key, Series};
use crate::formats::work::{PROFILER_ERROR_NS, Pattern};

const UNMATCHED: u32 = u32::MAX;
/// Times are usually far better than wide bounds say. With more slack, a call could be matched with the next.
const WIDEST_SLACK_NS: i64 = 300_000;
/// A kind in which ranks need not wait for each other counts only if this share of its calls overlap all the same.
const LEAST_LOOSE_SHARE: f64 = 0.9;
/// If more of the calls that must match do not, the traces are not of one job on one time axis.
const MOST_MISSED_SHARE: f64 = 0.2;

/// One collective, over all its ranks.
#[derive(Clone, Copy, Debug)]
pub struct Collective {
    pub name: &'static str,
    /// The index of its group.
    pub group: usize,
    pub first_start_ns: i64,
    /// The lower median.
    pub median_start_ns: i64,
    pub last_start_ns: i64,
    pub last_rank: usize,
    pub first_end_ns: i64,
    pub last_end_ns: i64,
}

/// One rank's part in some communication.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub start_ns: i64,
    pub end_ns: i64,
    /// The index of its collective, if it was matched.
    pub collective: Option<usize>,
}

/// Ranks are named by their indexes.
#[derive(Debug)]
pub struct Matching {
    pub ranks: Vec<Rank>,
    pub collectives: Vec<Collective>,
    /// The ranks of each group.
    pub groups: Vec<Vec<usize>>,
    /// The calls that found no match, although all their ranks were traced then.
    pub missed: usize,
    /// The collective of each call of each rank.
    indexes: Vec<BTreeMap<Key, Vec<u32>>>,
}

/// A rank's series.
type Member<'a> = (usize, &'a Series);
/// A member's position, and the index of its call.
type Part = (usize, usize);

impl Matching {
    /// Fails if the calls do not fit together. `advice` ends that message.
    pub fn new(mut ranks: Vec<Rank>, advice: &str) -> Result<Self> {
        name_groups(&mut ranks);
        let unmatched = |rank: &Rank| {
            rank.series
                .iter()
                .map(|(&key, it)| (key, vec![UNMATCHED; it.calls.len()]))
                .collect()
        };
        let mut matching = Self {
            indexes: ranks.iter().map(unmatched).collect(),
            ranks: Vec::new(),
            collectives: Vec::new(),
            groups: Vec::new(),
            missed: 0,
        };
        let mut by_key = BTreeMap::<Key, Vec<Member>>::new();
        for (at, rank) in ranks.iter().enumerate() {
            rank.series
                .iter()
                .for_each(|(&key, series)| by_key.entry(key).or_default().push((at, series)));
        }
        let (mut due, mut missed) = (0, 0);
        for (group, keys) in &by_key.iter().chunk_by(|it| it.0.group) {
            let keys = Vec::from_iter(keys);
            let all = Vec::from_iter(
                keys.iter()
                    .flat_map(|it| it.1)
                    .map(|it| it.0)
                    .sorted()
                    .dedup(),
            );
            let slack_ns =
                2 * all.iter().map(|&it| ranks[it].bound_ns).fold(0, i64::max) + PROFILER_ERROR_NS;
            let shared = shared_time(keys.iter().flat_map(|it| it.1));
            let whole = if group == Group::Unknown {
                2
            } else {
                all.len()
            };
            for (key, members) in keys
                .into_iter()
                .filter(|it| all.len() >= fewest_ranks(it.0.kind.pattern))
            {
                let [found, impossible] = matching.add_all(*key, members, whole, slack_ns);
                let counts = match (key.kind.pattern, group) {
                    (Pattern::Mutual, Group::Unknown) => [found + impossible, impossible],
                    (Pattern::Mutual, _) => matching.count_missed(*key, members, shared),
                    _ => [0, 0],
                };
                (due, missed) = (due + counts[0], missed + counts[1]);
            }
            matching.groups.push(all);
        }
        if missed as f64 > MOST_MISSED_SHARE * due as f64 {
            bail!(
                "{missed} of {due} calls of collectives overlap none on another rank, so the traces are not of one job on one time axis; {advice}"
            );
        }
        (matching.ranks, matching.missed) = (ranks, missed);
        Ok(matching)
    }

    /// Adds the collectives of one key that have at least `whole` ranks. Gives their number, and that of those
    /// with an identifier that end before they start.
    fn add_all(&mut self, key: Key, members: &[Member], whole: usize, slack_ns: i64) -> [usize; 2] {
        let (first, mut impossible) = (self.collectives.len(), 0);
        let mut add = |parts: &[Part]| {
            let calls = || {
                parts
                    .iter()
                    .map(|&(member, call)| members[member].1.calls[call])
            };
            let ranks = parts.iter().map(|it| members[it.0].0);
            let starts = Vec::from_iter(calls().map(|it| it[0]).zip(ranks).sorted_unstable());
            let collective = Collective {
                name: key.kind.name,
                group: self.groups.len(),
                first_start_ns: starts[0].0,
                median_start_ns: starts[(starts.len() - 1) / 2].0,
                last_start_ns: starts[starts.len() - 1].0,
                last_rank: starts[starts.len() - 1].1,
                first_end_ns: calls().map(|it| it[1]).fold(i64::MAX, i64::min),
                last_end_ns: calls().map(|it| it[1]).fold(i64::MIN, i64::max),
            };
            if collective.last_start_ns > collective.first_end_ns + slack_ns {
                return impossible += 1;
            }
            for &(member, call) in parts {
                if let Some(indexes) = self.indexes[members[member].0].get_mut(&key) {
                    indexes[call] = self.collectives.len() as u32;
                }
            }
            self.collectives.push(collective);
        };
        let is_identified = members.iter().all(|it| it.1.is_identified());
        match is_identified {
            _ if members.len() < whole => {}
            true => by_identifier(members, whole, &mut add),
            false => by_overlap(members, slack_ns.min(WIDEST_SLACK_NS), &mut add),
        }
        let count = self.collectives.len() - first;
        let fewest = members.iter().map(|it| it.1.calls.len()).min().unwrap_or(0);
        if key.kind.pattern != Pattern::Mutual
            && !is_identified
            && (count as f64) < LEAST_LOOSE_SHARE * fewest as f64
        {
            self.collectives.truncate(first);
            let indexes = members.iter().map(|it| it.0);
            indexes.for_each(|rank| {
                self.indexes[rank]
                    .get_mut(&key)
                    .into_iter()
                    .for_each(|it| it.fill(UNMATCHED))
            });
        }
        [count, impossible]
    }

    /// How many calls meet the `shared` time, and how many of those are unmatched.
    fn count_missed(&self, key: Key, members: &[Member], [from_ns, to_ns]: [i64; 2]) -> [usize; 2] {
        let calls = members
            .iter()
            .flat_map(|&(rank, series)| series.calls.iter().zip(&self.indexes[rank][&key]));
        let due = calls
            .filter(|(call, index)| **index != UNMATCHED || from_ns <= call[1] && call[0] <= to_ns);
        due.fold([0, 0], |[due, missed], (_, &index)| {
            [due + 1, missed + usize::from(index == UNMATCHED)]
        })
    }

    /// A rank's calls, in no order.
    pub fn calls(&self, rank: usize) -> impl Iterator<Item = Call> {
        let both = self.ranks[rank]
            .series
            .values()
            .zip(self.indexes[rank].values());
        both.flat_map(|(series, indexes)| series.calls.iter().zip(indexes))
            .map(|(&[start_ns, end_ns], &index)| Call {
                start_ns,
                end_ns,
                collective: (index != UNMATCHED).then_some(index as usize),
            })
    }
}

/// From when all ranks have made a call, to when the first has made its last. A profiler may begin to
/// record kernels later than other events, so the traces' extents would not do.
fn shared_time<'a>(series: impl Iterator<Item = &'a Member<'a>>) -> [i64; 2] {
    let ends =
        series.filter_map(|(rank, it)| Some((rank, [it.calls.first()?[0], it.calls.last()?[1]])));
    let extents = ends
        .into_grouping_map()
        .reduce(|a, _, b| [a[0].min(b[0]), a[1].max(b[1])]);
    extents.into_values().fold([i64::MIN, i64::MAX], |a, b| {
        [a[0].max(b[0]), a[1].min(b[1])]
    })
}

/// In a group of fewer, its calls are not matched. Two ranks that exchange are more likely a pipeline than an all-to-all.
fn fewest_ranks(pattern: Pattern) -> usize {
    match pattern {
        Pattern::Mutual | Pattern::Loose => 2,
        Pattern::Exchange => 3,
        Pattern::Pairwise => usize::MAX,
    }
}

fn by_identifier(members: &[Member], whole: usize, add: &mut impl FnMut(&[Part])) {
    let of = |(member, it): (usize, &Member)| {
        Vec::from_iter(
            (0..)
                .zip(&it.1.ids)
                .map(|(call, &id)| (id, member as u32, call)),
        )
    };
    let mut all: Vec<(u64, u32, u32)> = members.iter().enumerate().flat_map(of).collect();
    all.sort_unstable();
    for same in all.chunk_by(|one, other| one.0 == other.0) {
        // A rank that was restarted uses its identifiers again.
        let calls = same.chunk_by(|one, other| one.1 == other.1);
        let turns = calls.clone().map(<[_]>::len).min().unwrap_or(0);
        for turn in (0..turns).filter(|_| calls.clone().count() >= whole) {
            add(&Vec::from_iter(
                calls
                    .clone()
                    .map(|it| (it[turn].1 as usize, it[turn].2 as usize)),
            ));
        }
    }
}

/// Takes the earliest unused call of each rank, if all overlap. The largest overlap would be wrong
/// where several run at once.
fn by_overlap(members: &[Member], slack_ns: i64, add: &mut impl FnMut(&[Part])) {
    let mut heads = Vec::from_iter((0..members.len()).map(|member| (member, 0)));
    loop {
        let call = |&(member, call): &Part| members[member].1.calls.get(call);
        let Some(last_start_ns) = heads
            .iter()
            .try_fold(i64::MIN, |ns, head| Some(ns.max(call(head)?[0])))
        else {
            return;
        };
        let is_over = |head: &Part| call(head).is_some_and(|it| it[1] + slack_ns < last_start_ns);
        let all_overlap = !heads.iter().any(is_over);
        if all_overlap {
            add(&heads);
        }
        for head in &mut heads {
            head.1 += usize::from(all_overlap);
            while !all_overlap && is_over(head) {
                head.1 += 1;
            }
        }
    }
}
