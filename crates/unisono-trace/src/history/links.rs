//! The delay and loss of a host's links. Seconds that are alike are joined into one period.

use std::collections::BTreeMap;

use unisono_core::telemetry::Traffic;
use unisono_core::time::SECOND;

/// A steady link is written after this long for each link that the host has, so that all together
/// cost the same.
const STEADY_NS: i64 = 5 * SECOND;
/// A link that has had no figures for this long has been closed.
const SILENCE_NS: i64 = 3 * SECOND;
/// The most periods that wait for the size budget. Past that, none is ended by a change.
const MOST_WAITING: usize = 64;
/// A share of probes whose loss is no chance.
pub const NOTABLE_LOSS: f64 = 0.01;

/// What one link met with in a period of cluster time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkPeriod {
    /// The other end.
    pub peer: String,
    /// The host's port, if the figures are those of a rail.
    pub rail: Option<String>,
    /// The timeline of the two times.
    pub timeline: u64,
    /// The start.
    pub from_ns: i64,
    /// The end.
    pub to_ns: i64,
    /// The way to the peer, then the way back.
    pub ways: [Traffic; 2],
    /// How far the clocks may have put each delay from the truth.
    pub bound_ns: i64,
}

impl LinkPeriod {
    /// Its length.
    pub fn length_ns(&self) -> i64 {
        self.to_ns - self.from_ns
    }

    fn join(&mut self, later: &Self) {
        let weights = [self.length_ns(), later.length_ns()];
        self.ways = [0, 1].map(|way| joined([self.ways[way], later.ways[way]], weights));
        (self.to_ns, self.bound_ns) = (later.to_ns, self.bound_ns.max(later.bound_ns));
    }
}

/// Two periods as one: the medians' mean by `weights`, and the larger 99th percentile.
pub fn joined([one, other]: [Traffic; 2], weights: [i64; 2]) -> Traffic {
    let share = weights[1] as f64 / (weights[0] + weights[1]).max(1) as f64;
    let both = one.delays_ns.zip(other.delays_ns).map(|(a, b)| {
        let median = a[1] + ((b[1] - a[1]) as f64 * share) as i64;
        [a[0].min(b[0]), median, a[2].max(b[2]), a[3].max(b[3])]
    });
    Traffic {
        delays_ns: both.or(one.delays_ns).or(other.delays_ns),
        expected: one.expected + other.expected,
        lost: one.lost + other.lost,
    }
}

/// The share of the probes that were lost, if any were counted.
pub fn loss(traffic: &Traffic) -> Option<f64> {
    (traffic.expected > 0).then(|| (traffic.lost as f64 / traffic.expected as f64).clamp(0.0, 1.0))
}

fn are_alike([one, other]: [Traffic; 2]) -> bool {
    let is_lossy = |it| loss(it) >= Some(NOTABLE_LOSS);
    let have_same_delay = |(a, b): ([i64; 4], [i64; 4])| {
        let [(median, other_median), (tail, other_tail)] =
            [1, 2].map(|at| (a[at].min(b[at]), a[at].max(b[at])));
        // The tail of one second rests on a few probes, so it must leap to count.
        other_median <= 2 * median + 1000 && other_tail <= 4 * tail + 16 * median
    };
    is_lossy(&one) == is_lossy(&other)
        && (one.delays_ns.zip(other.delays_ns)).is_none_or(have_same_delay)
}

/// The periods that are yet to be written.
#[derive(Debug, Default)]
pub(super) struct Pending {
    open: BTreeMap<(String, Option<String>), LinkPeriod>,
    ended: Vec<LinkPeriod>,
}

impl Pending {
    pub fn add(&mut self, second: LinkPeriod) {
        let key = (second.peer.clone(), second.rail.clone());
        let is_full = self.ended.len() >= MOST_WAITING;
        let goes_on = |open: &&mut LinkPeriod| {
            let is_alike = |way: usize| are_alike([open.ways[way], second.ways[way]]);
            open.timeline == second.timeline && (is_full || is_alike(0) && is_alike(1))
        };
        match self.open.get_mut(&key).filter(goes_on) {
            Some(open) => open.join(&second),
            None => self.ended.extend(self.open.insert(key, second)),
        }
    }

    /// Ends the periods that are due at `now_ns`, and gives all that have ended, if there is room for them.
    pub fn take(&mut self, now_ns: i64, has_room: bool) -> Vec<LinkPeriod> {
        let steady_ns = STEADY_NS * self.open.len() as i64;
        self.open.retain(|_, it| {
            let is_due = now_ns.saturating_sub(it.to_ns) > SILENCE_NS
                || has_room && it.length_ns() >= steady_ns;
            self.ended.extend(is_due.then(|| it.clone()));
            !is_due
        });
        // A host that sweeps closes links for ever, even while the budget is spent.
        self.ended.truncate(2 * MOST_WAITING);
        match has_room {
            true => std::mem::take(&mut self.ended),
            false => Vec::new(),
        }
    }

    pub fn take_all(&mut self) -> Vec<LinkPeriod> {
        let Self { open, ended } = std::mem::take(self);
        ended.into_iter().chain(open.into_values()).collect()
    }
}
