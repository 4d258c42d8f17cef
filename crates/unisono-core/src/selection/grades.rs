//! Which peers have given much worse time than others for seconds.
//!
//! A peer's *cost* is the half-width that it adds, or would add. Costs are only ever compared, so a
//! network that is slow everywhere marks nobody down.

use crate::base::host::HostId;

/// A cost is much worse than another if it is over this many times as high, and this many nanoseconds more.
const MUCH_WORSE: (i64, i64) = (8, 10_000);
/// Each slice in which a peer is much worse is a mark against it, and each other takes one away.
/// It is *poor* from this many on: 3 s by default.
const POOR_FROM: u32 = 24;
/// So it recovers within a second.
const MOST_MARKS: u32 = POOR_FROM + 8;

/// A peer that gives no fresh evidence has no cost, and is much worse than any that does.
pub(super) fn is_much_worse(cost: Option<i64>, other: i64) -> bool {
    cost.is_none_or(|cost| (cost - MUCH_WORSE.1) / MUCH_WORSE.0 > other)
}

#[derive(Debug, Default)]
pub(super) struct Grades {
    /// Each peer with its cost and its marks, the cheapest first.
    peers: Vec<(HostId, Option<i64>, u32)>,
    /// The cost that the others were last compared with.
    standard: Option<i64>,
}

impl Grades {
    /// Call once a slice. Each of `peers` is compared with the one that has `rank` cheaper ones before it.
    pub fn update(
        &mut self,
        peers: impl Iterator<Item = HostId> + Clone,
        cost_of: impl Fn(HostId) -> Option<i64>,
        rank: usize,
    ) {
        (self.peers).retain(|&(known, ..)| peers.clone().any(|peer| peer == known));
        for peer in peers {
            match self.peers.iter_mut().find(|(known, ..)| *known == peer) {
                Some((_, cost, _)) => *cost = cost_of(peer),
                None => self.peers.push((peer, cost_of(peer), 0)),
            }
        }
        (self.peers).sort_unstable_by_key(|&(_, cost, _)| cost.unwrap_or(i64::MAX));
        self.standard = self.peers.get(rank).and_then(|&(_, cost, _)| cost);
        let Some(standard) = self.standard else {
            return;
        };
        for (_, cost, marks) in &mut self.peers {
            *marks = match is_much_worse(*cost, standard) {
                true => MOST_MARKS.min(*marks + 1),
                false => marks.saturating_sub(1),
            };
        }
    }

    /// The poor peers. There are none while there is nobody to compare them with.
    pub fn poor(&self) -> impl Iterator<Item = HostId> {
        let is_poor = |&&(_, cost, marks): &&(HostId, Option<i64>, u32)| {
            let is_standard = cost.is_some() && cost <= self.standard;
            marks >= POOR_FROM && self.standard.is_some() && !is_standard
        };
        self.peers.iter().filter(is_poor).map(|&(peer, ..)| peer)
    }

    /// Whether `peer` gives fresh evidence, but was much worse than another at the last update.
    pub fn is_outdone(&self, peer: HostId) -> bool {
        let cost = self
            .peers
            .iter()
            .find(|it| it.0 == peer)
            .and_then(|it| it.1);
        cost.is_some()
            && self
                .standard
                .is_some_and(|standard| is_much_worse(cost, standard))
    }

    pub fn is_poor(&self, peer: HostId) -> bool {
        self.poor().any(|poor| poor == peer)
    }
}
