//! Finds stalls that no matched collective shows, since the others waited in sends, receives or broadcasts.
//!
//! If a step took far longer than usual, and all ranks but one spent the extra time in calls, it was that one's.

use itertools::Itertools;

use super::periods::Periods;
use super::steps::{Steps, median};
use super::waits::Late;
use crate::collectives::Matching;
use crate::latest::Latest;

/// A step is slow if it took this share longer than the median one.
const LEAST_EXCESS: f64 = 2.0 / 3.0;
/// The one rank has this many times as much extra time outside calls as any other.
const FACTOR: i64 = 3;

/// Each is put down to the next collective of its rank. Those that `known` has are left out.
pub fn find(matching: &Matching, steps: &Steps, known: &[Late]) -> Vec<Late> {
    let excess_ns = |[from, to]: [i64; 2]| to - from - steps.usual_ns;
    let all = || steps.all.iter().map(|it| it.times);
    let is_slow = |&it: &[i64; 2]| excess_ns(it) as f64 > LEAST_EXCESS * steps.usual_ns as f64;
    let mut slow = Vec::from_iter(all().filter(is_slow).map(|it| (it, Latest::default())));
    if slow.is_empty() || !steps.are_marked() {
        return Vec::new();
    }
    for rank in 0..matching.ranks.len() {
        let gaps = between_calls(matching, rank);
        let usual_ns = median(all().map(|it| gaps.within(it)));
        for (step, longest) in &mut slow {
            longest.push(gaps.within(*step) - usual_ns, rank);
        }
    }
    let stall = |(step, longest): ([i64; 2], Latest)| {
        let [(extra_ns, party), (other_ns, _)] = longest.both()?;
        let seen = known
            .iter()
            .filter(|it| it.party == party)
            .map(|it| it.period);
        let is_new = Periods::from_iter(seen).within(step) < extra_ns / 2;
        if !is_new || extra_ns < excess_ns(step) / 2 || extra_ns < FACTOR * other_ns {
            return None;
        }
        let gaps = between_calls(matching, party);
        let [from_ns, to_ns] = gaps
            .iter()
            .max_by_key(|it| it[1].min(step[1]) - it[0].max(step[0]))?;
        let later = matching.calls(party).filter(|it| it.start_ns >= to_ns);
        let (_, collective) = later
            .filter_map(|it| Some((it.start_ns, it.collective?)))
            .min()?;
        Some(Late {
            party,
            rank: party,
            collective,
            period: [from_ns.max(to_ns - extra_ns.min(excess_ns(step))), to_ns],
        })
    };
    slow.into_iter().filter_map(stall).collect()
}

fn between_calls(matching: &Matching, rank: usize) -> Periods {
    let calls = Periods::from_iter(
        matching
            .calls(rank)
            .map(|it| [it.start_ns, it.end_ns.max(it.start_ns + 1)]),
    );
    calls
        .iter()
        .tuple_windows()
        .map(|(one, next)| [one[1], next[0]])
        .collect()
}
