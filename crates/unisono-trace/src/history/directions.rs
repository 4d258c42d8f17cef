//! Which links were slow, over many of their periods.

use std::collections::BTreeMap;

use itertools::Itertools;
use unisono_core::telemetry::Traffic;

use super::links::{LinkPeriod, NOTABLE_LOSS, joined, loss};

/// One direction of a link, over many periods.
#[derive(Clone, Debug, Default)]
pub struct Direction {
    /// The sender.
    pub from: String,
    /// The recipient.
    pub to: String,
    /// The follower's port, as in `gpu7/mlx5_3`, if this is a rail.
    pub rail: Option<String>,
    /// All periods, [`joined`].
    pub traffic: Traffic,
    /// The lowest median of any period, in either direction.
    pub usual_ns: i64,
    /// The period with the largest 99th percentile: its start and its end.
    pub worst: [i64; 2],
    /// The widest of the periods' bounds.
    pub bound_ns: i64,
    weight_ns: i64,
    /// The weighted sum of the 99th percentiles' logarithms, and that of their weights.
    tails: [f64; 2],
}

impl Direction {
    /// The geometric mean of the periods' 99th percentiles, which one bad second hardly moves.
    pub fn typical_tail_ns(&self) -> i64 {
        (self.tails[0] / self.tails[1]).exp() as i64
    }

    /// The largest of those.
    pub fn worst_tail_ns(&self) -> i64 {
        self.traffic.delays_ns.map_or(0, |it| it[2])
    }
}

/// Sums up links' periods, by direction.
#[derive(Debug, Default)]
pub struct Directions(BTreeMap<(String, String, Option<String>), Direction>);

impl Directions {
    /// Takes a period that `host` recorded, of which `weight_ns` counts. With none, it only shows what is usual.
    pub fn add(&mut self, host: &str, period: &LinkPeriod, weight_ns: i64) {
        let usual_ns = period
            .ways
            .iter()
            .flat_map(|it| it.delays_ns)
            .map(|it| it[1])
            .fold(i64::MAX, i64::min);
        let rail = period.rail.as_ref().map(|it| format!("{host}/{it}"));
        for (way, [from, to]) in period
            .ways
            .into_iter()
            .zip([[host, &period.peer], [&period.peer, host]])
        {
            let own = self.0.entry((from.into(), to.into(), rail.clone()));
            let own = own.or_insert_with_key(|(from, to, rail)| Direction {
                from: from.clone(),
                to: to.clone(),
                rail: rail.clone(),
                usual_ns,
                ..Direction::default()
            });
            own.usual_ns = own.usual_ns.min(usual_ns);
            if weight_ns <= 0 {
                continue;
            }
            if let Some([_, _, tail_ns, _]) = way.delays_ns {
                own.tails[0] += weight_ns as f64 * (tail_ns as f64).ln();
                own.tails[1] += weight_ns as f64;
            }
            if own.weight_ns == 0 || way.delays_ns.is_some_and(|it| it[2] > own.worst_tail_ns()) {
                own.worst = [period.from_ns, period.to_ns];
            }
            own.traffic = joined([own.traffic, way], [own.weight_ns, weight_ns]);
            (own.weight_ns, own.bound_ns) =
                (own.weight_ns + weight_ns, own.bound_ns.max(period.bound_ns));
        }
    }

    /// Each with whether it was slow or lossy by its `tail`, the worst first. A slow one's tail is ten times its
    /// usual delay and four times that of the better links, or else a hundred times its usual delay.
    pub fn judged(self, tail: fn(&Direction) -> i64) -> Vec<(Direction, bool)> {
        let all = Vec::from_iter(self.0.into_values().filter(|it| it.weight_ns > 0));
        let good_ns = all
            .iter()
            .map(tail)
            .sorted()
            .nth(all.len() / 4)
            .unwrap_or(0);
        let judge = |it: Direction| {
            let exceeds = |times: i64, ns: i64| tail(&it) - it.bound_ns > ns.saturating_mul(times);
            let is_slow =
                exceeds(10, it.usual_ns) && exceeds(4, good_ns) || exceeds(100, it.usual_ns);
            let is_lossy = it.traffic.lost > 2 && loss(&it.traffic) >= Some(NOTABLE_LOSS);
            (it, is_slow || is_lossy)
        };
        all.into_iter()
            .map(judge)
            .sorted_by_key(|(it, is_slow)| (!is_slow, -tail(it)))
            .collect()
    }
}
