//! Tells a rank's own lateness from what others passed on to it, and from chance.
//!
//! A rank is also late if it waited for a third one in another group, or if a slow link held it in
//! the last collective. So each start is moved back by the time that its rank lost in communication
//! since the group last met.

use std::collections::HashMap;

use itertools::Itertools;

use super::episodes::{episodes, length_ns};
use super::periods::Periods;
use super::stalls;
use super::steps::Steps;
use super::waits::Late;
use crate::collectives::{Call, Collective, Matching};
use crate::latest::Latest;

/// The most earlier calls that may excuse one.
const LONGEST_LOOK_BACK: usize = 512;
/// The party of the suspects. Every other rank is a party by itself.
const SUSPECTS: usize = usize::MAX;

pub struct Blame<'a> {
    matching: &'a Matching,
    /// For each collective, when its group had last been together in one that was over.
    pub met_ns: Vec<i64>,
    /// What each call's rank had lost since then, in the order of [`Matching::calls`].
    lost_ns: Vec<Vec<f32>>,
    /// The ranks' own lateness that no collective shows.
    pub stalls: Vec<Late>,
}

/// How late some suspects were, and how late ranks are without them.
#[derive(Debug)]
pub struct Case {
    /// The suspects' own lateness.
    pub late: Vec<Late>,
    pub late_ns: i64,
    /// That of the latest other rank, or for several suspects, of up to three such.
    pub chance_ns: i64,
    /// How much such a sum varies.
    pub noise_ns: i64,
    /// The longest that another rank was late for one collective.
    pub longest_chance_ns: i64,
}

impl<'a> Blame<'a> {
    pub fn new(matching: &'a Matching, steps: &Steps) -> Self {
        let met_ns = meetings(matching);
        let lost_ns = (0..matching.ranks.len())
            .map(|rank| losses(matching, rank, &met_ns))
            .collect();
        let mut blame = Self {
            matching,
            met_ns,
            lost_ns,
            stalls: Vec::new(),
        };
        blame.stalls = stalls::find(matching, steps, &blame.late(Some));
        blame
    }

    /// The parties' own lateness. A rank with no party is left out.
    pub fn late(&self, party_of: impl Fn(usize) -> Option<usize>) -> Vec<Late> {
        // The starts as late as their bounds allow, the last of those with its rank, and the starts less the losses.
        let mut latest = vec![
            (Latest::default(), (i64::MIN, 0), Latest::default());
            self.matching.collectives.len()
        ];
        for (index, rank) in self.matching.ranks.iter().enumerate() {
            let Some(party) = party_of(index) else {
                continue;
            };
            for (call, &lost_ns) in self.matching.calls(index).zip(&self.lost_ns[index]) {
                let Some((starts, last, net)) = call.collective.map(|at| &mut latest[at]) else {
                    continue;
                };
                starts.push(call.start_ns + rank.bound_ns, party);
                *last = (*last).max((call.start_ns + rank.bound_ns, index));
                net.push(call.start_ns - lost_ns as i64, party);
            }
        }
        let own =
            |(collective, (starts, (_, last), net)): (usize, (Latest, (i64, usize), Latest))| {
                let ([(last_ns, party), (from_ns, _)], [(net_ns, net_party), (other_ns, _)]) =
                    (starts.both()?, net.both()?);
                let rank = &self.matching.ranks[last];
                let to_ns = (last_ns - 2 * rank.bound_ns).min(from_ns + net_ns - other_ns);
                // Until its trace began, a rank was only late with its profiler.
                let from_ns = from_ns.max(rank.source_at(last_ns).extent[0]);
                (party == net_party && from_ns < to_ns).then_some(Late {
                    party,
                    rank: last,
                    collective,
                    period: [from_ns, to_ns],
                })
            };
        let stalls = self.stalls.iter().filter_map(|it| {
            Some(Late {
                party: party_of(it.party)?,
                ..*it
            })
        });
        latest
            .into_iter()
            .enumerate()
            .filter_map(own)
            .chain(stalls)
            .collect()
    }

    /// `suspects` are sorted. The lateness of the rank `excepted` is not put down to chance.
    pub fn case(&self, suspects: &[usize], excepted: Option<usize>) -> Case {
        let is_suspect = |rank| suspects.binary_search(&rank).is_ok();
        let with = self.late(|rank| Some(if is_suspect(rank) { SUSPECTS } else { rank }));
        let (late, mut others): (Vec<_>, Vec<_>) =
            with.into_iter().partition(|it| it.party == SUSPECTS);
        others.extend(self.late(|rank| (!is_suspect(rank)).then_some(rank)));
        others.retain(|it| Some(it.party) != excepted);
        // A rank that falls behind is late for every collective until the step's end, so chance acts once a step.
        let lengths = Vec::from_iter(
            episodes(self.matching, &others)
                .iter()
                .map(|it| it.late_ns as f64),
        );
        let share = (1 + suspects.len()) as f64
            / (self.matching.ranks.len() - suspects.len()).max(1) as f64;
        let variance = share * lengths.iter().map(|it| it * it).sum::<f64>();
        Case {
            late_ns: length_ns(&late),
            late,
            longest_chance_ns: others.iter().map(Late::length_ns).fold(0, i64::max),
            chance_ns: by_party(&others)
                .values()
                .map(Periods::length_ns)
                .fold(0, i64::max)
                * suspects.len().min(3) as i64,
            noise_ns: lengths.into_iter().fold(variance.sqrt(), f64::max) as i64,
        }
    }

    /// What a rank had lost in communication before it started a collective.
    pub fn lost_ns(&self, rank: usize, collective: usize) -> i64 {
        let mut calls = self.matching.calls(rank).zip(&self.lost_ns[rank]);
        calls
            .find(|it| it.0.collective == Some(collective))
            .map_or(0, |it| *it.1 as i64)
    }

    /// For how long a rank was behind its groups' median starts, by its own doing.
    pub fn behind_ns(&self, rank: usize) -> i64 {
        let calls = self.matching.calls(rank).zip(&self.lost_ns[rank]);
        let behind = calls.filter_map(|(call, &lost_ns)| {
            Some([
                self.matching.collectives[call.collective?].median_start_ns,
                call.start_ns - lost_ns as i64,
            ])
        });
        Periods::from_iter(behind).length_ns()
    }
}

pub fn by_party(late: &[Late]) -> HashMap<usize, Periods> {
    let all = late.iter().map(|it| (it.party, it.period)).into_group_map();
    all.into_iter()
        .map(|(party, it)| (party, it.into_iter().collect()))
        .collect()
}

fn meetings(matching: &Matching) -> Vec<i64> {
    let begun = |members: &Vec<usize>| {
        members
            .iter()
            .map(|&it| matching.ranks[it].sources[0].extent[0])
            .fold(i64::MIN, i64::max)
    };
    let mut ends = Vec::from_iter(matching.groups.iter().map(|it| vec![(i64::MIN, begun(it))]));
    for it in matching
        .collectives
        .iter()
        .sorted_by_key(|it| it.first_end_ns)
    {
        let own = &mut ends[it.group];
        own.push((it.first_end_ns, it.last_start_ns.max(own[own.len() - 1].1)));
    }
    let met_ns = |it: &Collective| {
        let own = &ends[it.group];
        own[own
            .partition_point(|&(end_ns, _)| end_ns <= it.first_start_ns.min(it.first_end_ns - 1))
            - 1]
        .1
    };
    matching.collectives.iter().map(met_ns).collect()
}

/// A matched call loses the time until the last rank starts, and that after the first has ended. The
/// transfer between may overlap computing. Any other call, such as a receive, loses all its time.
fn losses(matching: &Matching, rank: usize, met_ns: &[i64]) -> Vec<f32> {
    let by_end = Vec::from_iter(matching.calls(rank).sorted_unstable_by_key(|it| it.end_ns));
    let lost_ns = |start_ns: i64, at: usize| {
        // A rank that fell behind stays behind for the step, unless its group's collectives block.
        let own = &matching.collectives[at];
        let step = matching.ranks[own.last_rank].step_at(own.last_start_ns);
        let since_ns = step.map_or(met_ns[at], |it| it.start_ns.min(met_ns[at]));
        let length = |from_ns: i64, to_ns: i64| (to_ns - from_ns.max(since_ns)).max(0);
        let lost_in = |call: &Call| match call.collective.map(|at| &matching.collectives[at]) {
            Some(all) if all.group == own.group => length(all.first_end_ns, call.end_ns),
            Some(all) => {
                length(call.start_ns, all.last_start_ns) + length(all.first_end_ns, call.end_ns)
            }
            None => length(call.start_ns, call.end_ns),
        };
        let over = by_end[..by_end.partition_point(|it| it.end_ns <= start_ns)]
            .iter()
            .rev();
        let recent = over
            .take_while(|it| it.end_ns > since_ns)
            .take(LONGEST_LOOK_BACK);
        recent.map(|it| lost_in(it) as f32).sum()
    };
    let mut all = Vec::with_capacity(by_end.len());
    all.extend(
        matching
            .calls(rank)
            .map(|it| it.collective.map_or(0.0, |at| lost_ns(it.start_ns, at))),
    );
    all
}
