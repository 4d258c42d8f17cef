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
    /// that are often behind.
    pub fn suspects(&self, blame: &Blame) -> Option<Suspects> {
        let tried = |ranks: Vec<usize>| {
            let case = blame.case(&ranks);
            (self.has_stall(&case) || self.is_always_late(&case)).then(|| Suspects {
                ranks,
                episodes: self.holdups(&case.late),
            })
        };
        let own = blame.late(Some);
        let latest = by_party(&own)
            .into_iter()
            .map(|(rank, it)| (it.length_ns(), rank))
            .max();
        let stalled = own.iter().map(|it| (it.length_ns(), it.party)).max();
        let mut alone = [latest, stalled]
            .into_iter()
            .flatten()
            .map(|it| it.1)
            .dedup();
        alone.find_map(|it| tried(vec![it])).or_else(|| {
            let behind =
                Vec::from_iter((0..self.matching.ranks.len()).map(|it| blame.behind_ns(it)));
            let most_ns = behind.iter().copied().max()?;
            let ranks = Vec::from_iter(behind.iter().positions(|&ns| ns > most_ns / 3));
            (2..=behind.len() / 2)
                .contains(&ranks.len())
                .then(|| tried(ranks))?
        })
    }

    fn has_stall(&self, case: &Case) -> bool {
        let longest_ns = case.late.iter().map(Late::length_ns).fold(0, i64::max);
        let least_ns = if self.steps.are_marked() {
            self.steps.usual_ns / 3
        } else {
            self.span_ns / 20
        };
        longest_ns >= least_ns && longest_ns > STALL_FACTOR * case.longest_chance_ns
    }

    fn is_always_late(&self, case: &Case) -> bool {
        let lead_ns = case.late_ns - case.chance_ns;
        lead_ns >= (self.span_ns / 25).max(self.steps.usual_ns / 2)
            && lead_ns > NOISE_FACTOR * case.noise_ns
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
            return (late_ns, late_ns - least_ns > late_ns / 10);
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
