//! Who waited for whom, as the traces show it.

use super::periods::Periods;
use crate::collectives::Matching;
use crate::latest::Latest;

/// A time in which only one party had yet to start a collective.
#[derive(Clone, Copy, Debug)]
pub struct Late {
    pub party: usize,
    /// The last of the party.
    pub rank: usize,
    pub collective: usize,
    pub period: [i64; 2],
}

impl Late {
    pub fn length_ns(&self) -> i64 {
        self.period[1] - self.period[0]
    }
}

pub struct Waits<'a> {
    matching: &'a Matching,
    /// The latest starts of each collective.
    starts: Vec<Latest>,
}

impl<'a> Waits<'a> {
    pub fn new(matching: &'a Matching) -> Self {
        let mut starts = vec![Latest::default(); matching.collectives.len()];
        for rank in 0..matching.ranks.len() {
            for call in matching.calls(rank) {
                call.collective
                    .inspect(|&at| starts[at].push(call.start_ns, rank));
            }
        }
        Self { matching, starts }
    }

    /// The time between two ranks' instants, unless the clocks' bounds could explain it.
    fn beyond_bounds(
        &self,
        [(to_ns, last), (from_ns, other)]: [(i64, usize); 2],
    ) -> Option<[i64; 2]> {
        let ranks = &self.matching.ranks;
        (to_ns - from_ns > ranks[last].bound_ns + ranks[other].bound_ns).then_some([from_ns, to_ns])
    }

    /// Each rank is a party.
    pub fn late(&self) -> impl Iterator<Item = Late> {
        self.starts
            .iter()
            .enumerate()
            .filter_map(|(collective, starts)| {
                let both = starts.both()?;
                Some(Late {
                    party: both[0].1,
                    rank: both[0].1,
                    collective,
                    period: self.beyond_bounds(both)?,
                })
            })
    }

    pub fn waited(&self, rank: usize) -> Periods {
        let calls = self.matching.calls(rank);
        calls
            .filter_map(|it| {
                self.beyond_bounds([self.starts[it.collective?].0[0]?, (it.start_ns, rank)])
            })
            .collect()
    }

    /// That of the rank with the most. Among many groups, some collective is nearly always under way.
    pub fn longest_own_transfer(&self) -> Periods {
        let of = |rank| {
            let own = self
                .matching
                .calls(rank)
                .flat_map(|it| it.collective)
                .map(|at| &self.matching.collectives[at]);
            Periods::from_iter(own.map(|it| [it.last_start_ns, it.first_end_ns]))
        };
        (0..self.matching.ranks.len())
            .map(of)
            .max_by_key(Periods::length_ns)
            .unwrap_or_default()
    }

    /// The most time that a rank spent in calls that have no match.
    pub fn longest_unmatched_ns(&self) -> i64 {
        let of = |rank| {
            let calls = self
                .matching
                .calls(rank)
                .filter(|it| it.collective.is_none());
            Periods::from_iter(calls.map(|it| [it.start_ns, it.end_ns])).length_ns()
        };
        (0..self.matching.ranks.len()).map(of).fold(0, i64::max)
    }

    pub fn transfer(&self) -> Periods {
        self.matching
            .collectives
            .iter()
            .map(|it| [it.last_start_ns, it.first_end_ns])
            .collect()
    }
}
