//! Decides what stands out. docs/internals/stragglers.md gives the reasons for the thresholds.

use itertools::Itertools;

use super::blame::{Blame, Case, by_party};
use super::findings::Column;
use super::periods::Periods;
use super::steps::{Steps, median};
use super::waits::Late;
use crate::collectives::Matching;

/// Suspects must lead by this many times the noise.
const NOISE_FACTOR: i64 = 3;
/// The last collective is a hang if it took this many times as long as all others, and over a second.
const HANG_FACTOR: i64 = 5;

/// Ranks that held the job up.
pub struct Suspects {
    pub ranks: Vec<usize>,
    /// Their own lateness.
    pub late: Vec<Late>,
}

pub struct Judge<'a> {
    pub matching: &'a Matching,
    pub steps: &'a Steps,
    pub span_ns: i64,
}

impl Judge<'_> {
    /// The latest rank if it stands out, or else the ranks that are often behind, if they do together.
    /// `own` is each rank's own lateness.
    pub fn suspects(&self, blame: &Blame, own: &[Late]) -> Option<Suspects> {
        let tried = |ranks: Vec<usize>| {
            let case = blame.case(&ranks);
            self.stands_out(&case).then_some(Suspects {
                ranks,
                late: case.late,
            })
        };
        let latest = by_party(own)
            .into_iter()
            .map(|(rank, it)| (it.length_ns(), rank))
            .max();
        latest.and_then(|it| tried(vec![it.1])).or_else(|| {
            let behind =
                Vec::from_iter((0..self.matching.ranks.len()).map(|it| blame.behind_ns(it)));
            let most_ns = behind.iter().copied().max()?;
            let ranks = Vec::from_iter(behind.iter().positions(|&ns| ns > most_ns / 3));
            (2..=behind.len() / 2)
                .contains(&ranks.len())
                .then(|| tried(ranks))?
        })
    }

    fn stands_out(&self, case: &Case) -> bool {
        let (lead_ns, step_ns) = (case.late_ns - case.chance_ns, self.steps.usual_ns);
        let longest_ns = case
            .late
            .iter()
            .map(|it| it.period[1] - it.period[0])
            .fold(0, i64::max);
        let matters = match self.steps.are_marked() {
            true => {
                lead_ns >= (self.span_ns / 50).max(step_ns / 5)
                    || lead_ns.min(longest_ns) >= step_ns / 2
            }
            false => lead_ns >= self.span_ns / 33,
        };
        matters && lead_ns > NOISE_FACTOR * case.noise_ns
    }

    /// The steps whose transfer took far longer than usual, if that cost much.
    pub fn slow_transfers(&self) -> Vec<Column> {
        let usual_ns = median(self.steps.all.iter().map(|it| it.transfer_ns));
        let is_slow = |it: &&Column| {
            it.steps.is_some() && it.transfer_ns > 2 * usual_ns + self.steps.usual_ns / 2
        };
        let slow = Vec::from_iter(self.steps.all.iter().filter(is_slow).copied());
        let excess_ns: i64 = slow.iter().map(|it| it.transfer_ns - usual_ns).sum();
        if excess_ns >= self.span_ns / 10 {
            slow
        } else {
            Vec::new()
        }
    }

    /// The kind and the length of the collective that ended last, if it took far longer than any before it.
    pub fn hang(&self) -> Option<(&'static str, i64)> {
        let all = &self.matching.collectives;
        let last = all
            .iter()
            .max_by_key(|it| (it.first_end_ns - it.last_start_ns, it.first_end_ns))?;
        let length_ns = last.first_end_ns - last.last_start_ns;
        let earlier = all.iter().filter(|it| it.first_end_ns < last.last_start_ns);
        let usual_ns = earlier
            .map(|it| it.first_end_ns - it.last_start_ns)
            .fold(200_000_000, i64::max);
        let is_last = all
            .iter()
            .all(|it| it.last_start_ns < last.first_end_ns + usual_ns);
        (is_last && length_ns > HANG_FACTOR * usual_ns).then_some((last.name, length_ns))
    }
}

/// The length of all the periods together.
pub fn length_ns<'a>(late: impl IntoIterator<Item = &'a Late>) -> i64 {
    Periods::from_iter(late.into_iter().map(|it| it.period)).length_ns()
}
