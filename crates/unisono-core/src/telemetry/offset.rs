//! What turns a probe's two stamps into a delay: a line from this end's clock to the other's.

use crate::base::map::ClockMap;
use crate::base::promise::Promise;
use crate::base::time::{Local, Remote, Time};

#[derive(Clone, Copy, Debug)]
pub(super) struct Offset {
    here: Time<Local>,
    there: Time<Remote>,
    rate: f64,
}

impl Offset {
    /// What the other clock probably read at `here`.
    pub fn there(&self, here: Time<Local>) -> Time<Remote> {
        let span = here - self.here;
        self.there + span + (span as f64 * self.rate) as i64
    }
}

/// What is known of the two clocks of an edge.
#[derive(Clone, Copy, Debug)]
pub(super) struct EdgeClocks {
    /// The edge's own map. It takes the shortest delays of the two directions for equal.
    pub direct: Option<ClockMap<Local, Remote>>,
    /// Cluster time at both ends, if it did not come over this edge.
    pub shared: Option<(Promise<Local>, Promise<Remote>)>,
}

impl EdgeClocks {
    /// Goes by cluster time if it can, since that shows the edge's asymmetry.
    pub(super) fn offset(&self) -> Option<Offset> {
        let Some((own, peer)) = self.shared.map(|(own, peer)| (own.map, peer.map)) else {
            return self.direct.map(|map| Offset {
                here: map.at,
                there: map.estimate.rounded(),
                rate: map.rate,
            });
        };
        let here = self.direct.map_or(own.at, |map| map.at);
        let span = own.estimate_at(here).since(peer.estimate) / (1.0 + peer.rate);
        let there = peer.at + span.round() as i64;
        Some(Offset {
            here,
            there: self.direct.map_or(there, |map| {
                there.max(map.bound.earliest).min(map.bound.latest)
            }),
            rate: (own.rate - peer.rate) / (1.0 + peer.rate),
        })
    }

    /// The most by which `offset` can be wrong from `first` to `last`. Bounds widen ever faster
    /// away from their evidence, so a line is furthest from each at one of its ends.
    pub(super) fn error(
        &self,
        offset: &Offset,
        first: Time<Local>,
        last: Time<Local>,
    ) -> Option<i64> {
        let direct = |here| {
            let (bound, there) = (self.direct?.bound_at(here)?, offset.there(here));
            Some((there - bound.earliest).max(bound.latest - there))
        };
        let shared = |here| {
            let (own, peer) = self.shared.as_ref()?;
            let (own, peer) = (own.bound_at(here)?, peer.bound_at(offset.there(here))?);
            let apart = (own.latest - peer.earliest).max(peer.latest - own.earliest);
            // No clock runs slower than 31/32 of another.
            Some(apart.saturating_add(apart / 31 + 1))
        };
        let worst = |one: Option<i64>, other: Option<i64>| Some(one?.max(other?).saturating_add(1));
        let errors = [
            worst(direct(first), direct(last)),
            worst(shared(first), shared(last)),
        ];
        errors.into_iter().flatten().min()
    }
}
