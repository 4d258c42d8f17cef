//! Decides what stands out. docs/internals/stragglers.md gives the reasons for the thresholds.

use itertools::Itertools;

use super::blame::{Blame, Case, by_party};
use super::episodes::{Episode, episodes, length_ns};
use super::findings::Column;
use super::steps::{Steps, median};
use super::waits::Late;
use crate::collectives::Matching;

/// A stall is this many times as long as any of another rank.
const STALL_FACTOR: i64 = 3;
/// Suspects that are always late lead by this many times the noise.
const NOISE_FACTOR: i64 = 4;
/// The last collective is a hang if it took this many times as long as all others, and over a second.
const HANG_FACTOR: i64 = 5;
const MANY_COLLECTIVES: usize = 16;

/// Ranks that held the job up.
pub struct Suspects {
    pub ranks: Vec<usize>,
    /// Their own lateness where it stands out, the worst first.
    pub episodes: Vec<Episode>,
}

pub struct Judge<'a> {
    pub matching: &'a Matching,
    pub steps: &'a Steps,
    pub span_ns: i64,
}

impl Judge<'_> {
    /// The first that stands out: the rank that is latest in all, the one with the longest stall, or the ranks
    /// that are often behind together. `own` is each rank's own lateness.
    pub fn suspects(&self, blame: &Blame, own: &[Late]) -> Option<Suspects> {
        let tried = |ranks: Vec<usize>, excepted, is_fit: &dyn Fn(&Case) -> bool| {
            let case = blame.case(&ranks, excepted);
            let stands_out =
                self.has_stall(&case) && excepted.is_none() || self.is_always_late(&case);
            (stands_out && is_fit(&case)).then(|| Suspects {
                ranks,
                episodes: self.holdups(&case.late),
            })
        };
        let totals = by_party(own);
        let latest = totals
            .iter()
            .map(|(&rank, it)| (it.length_ns(), rank))
            .max()
            .map(|it| it.1);
        let stalled = own
            .iter()
            .map(|it| (it.length_ns(), it.party))
            .max()
            .map(|it| it.1)
            .filter(|&it| Some(it) != latest);
        let alone = |rank: Option<usize>| tried(vec![rank?], None, &|_| true);
        let beside_stall = || {
            let found = alone(stalled)?;
            let is_worse = |case: &Case| case.late_ns > 2 * totals[&found.ranks[0]].length_ns();
            tried(vec![latest?], stalled, &is_worse).or(Some(found))
        };
        alone(latest).or_else(beside_stall).or_else(|| {
            let behind =
                Vec::from_iter((0..self.matching.ranks.len()).map(|it| blame.behind_ns(it)));
            let most_ns = behind.iter().copied().max()?;
            let ranks = Vec::from_iter(behind.iter().positions(|&ns| ns > most_ns / 3));
            let sum_ns: i64 = ranks.iter().map(|&it| behind[it]).sum();
            let are_together = |case: &Case| 2 * sum_ns >= 3 * case.late_ns;
            (2..=behind.len() / 2)
                .contains(&ranks.len())
                .then(|| tried(ranks, None, &are_together))?
        })
    }

    fn least_stall_ns(&self) -> i64 {
        match self.steps.are_marked() {
            true => self.steps.usual_ns / 3,
            false => self.span_ns / 20,
        }
    }

    fn has_stall(&self, case: &Case) -> bool {
        let longest_ns = case.late.iter().map(Late::length_ns).fold(0, i64::max);
        // With no steps to measure it by, a short stall needs more evidence.
        let is_clear = !self.steps.are_marked()
            && self.matching.collectives.len() >= MANY_COLLECTIVES
            && longest_ns >= (self.span_ns / 66).max(5 * case.longest_chance_ns);
        is_clear
            || longest_ns >= self.least_stall_ns()
                && longest_ns > STALL_FACTOR * case.longest_chance_ns
    }

    fn is_always_late(&self, case: &Case) -> bool {
        let lead_ns = case.late_ns - case.chance_ns;
        // With no steps, one lag that shows at several collectives passes for several, and the noise for less.
        let least_ns = match self.steps.are_marked() {
            true => (self.span_ns / 25).max(self.steps.usual_ns / 2),
            false => self.span_ns / 10,
        };
        let matters = lead_ns >= least_ns || lead_ns >= self.span_ns / 25 && self.is_steady(case);
        matters && lead_ns > NOISE_FACTOR * case.noise_ns
    }

    /// Whether the suspects are late by much the same each time: by ten standard errors.
    fn is_steady(&self, case: &Case) -> bool {
        let lengths = Vec::from_iter(self.holdups(&case.late).iter().map(|it| it.late_ns as f64));
        let (count, sum) = (lengths.len() as f64, lengths.iter().sum::<f64>());
        let variance = lengths
            .iter()
            .map(|it| (it - sum / count).powi(2))
            .sum::<f64>()
            / (count - 1.0);
        count >= 3.0 && sum > 10.0 * (count * variance).sqrt() && case.late_ns > 5 * case.chance_ns
    }

    /// Each rank that stalled, with its own lateness, the latest first. If that of all ranks is a quarter of
    /// the job, shorter stalls count too.
    pub fn stalled(&self, own: &[Late]) -> Vec<(usize, i64)> {
        let (all, totals) = (episodes(self.matching, own), by_party(own));
        let worst = all
            .iter()
            .map(|it| (it.step, it.longest_ns()))
            .into_grouping_map()
            .max();
        let is_much = self.steps.are_marked() && worst.values().sum::<i64>() >= self.span_ns / 4;
        let longest_ns = own.iter().map(Late::length_ns).fold(0, i64::max);
        let least_ns =
            (2 * self.least_stall_ns()).min(if is_much { longest_ns / 4 } else { i64::MAX });
        let stalls = own.iter().filter(|it| it.length_ns() >= least_ns);
        let ranks = stalls
            .map(|it| it.party)
            .unique()
            .map(|it| (it, totals[&it].length_ns()));
        ranks.sorted_by_key(|&(rank, ns)| (-ns, rank)).collect()
    }

    /// Leaves out the episodes that are small beside the worst.
    fn holdups(&self, late: &[Late]) -> Vec<Episode> {
        let mut all = episodes(self.matching, late);
        // The mean length of the episode in which a late instant lies.
        let sum = |power| {
            all.iter()
                .map(|it| (it.late_ns as f64).powi(power))
                .sum::<f64>()
        };
        let typical_ns = (sum(2) / sum(1)) as i64;
        all.retain(|it| it.late_ns >= typical_ns / 3);
        all
    }

    /// What the episodes cost, and whether that is only an upper limit. Where ranks go on computing beside a
    /// collective, one lag shows at each in turn. Then the steps' lengths tell more, if most steps are usual.
    pub fn cost(&self, episodes: &[Episode]) -> (i64, bool) {
        let late_ns = length_ns(episodes.iter().flat_map(|it| &it.late));
        let least_ns: i64 = episodes.iter().map(Episode::longest_ns).sum();
        if !self.steps.are_marked() || 2 * episodes.len() >= self.steps.all.len() {
            return (
                late_ns,
                late_ns - least_ns > late_ns / 10 || !self.steps.are_marked(),
            );
        }
        let lengths = self
            .steps
            .all
            .iter()
            .map(|it| it.times[1] - it.times[0] - self.steps.usual_ns);
        let longer_ns: i64 = lengths.k_largest(episodes.len()).sum();
        (longer_ns.max(least_ns).min(late_ns), false)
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
