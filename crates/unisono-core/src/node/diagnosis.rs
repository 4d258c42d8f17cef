//! What a node can tell an operator about its bound and its edges.

use super::{Node, State, View};
use crate::roster::HostId;
use crate::time::{Cpu, SECOND, Time};

/// What the half-width is made of, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct BoundParts {
    /// The parent's own bound. At a root, what is left of a handover.
    pub upstream_ns: i64,
    /// Half the round trip to the parent, and the stamps' slack.
    pub edge_ns: i64,
    /// The map between the CPU's counter and the adapter's.
    pub adapter_ns: i64,
    /// Wander since the evidence was taken, and the allowance past a lease.
    pub aging_ns: i64,
}

impl Node {
    /// What the bound at `now` is made of.
    pub fn bound_parts(&self, now: Time<Cpu>) -> Option<BoundParts> {
        let view = self.source.view?;
        let (upstream_ns, edge_ns, on_adapter) = match view.parent {
            Some(parent) => {
                let edge = self.links.edge(parent)?;
                (
                    edge.relay?.observation.map.bound.half_width(),
                    edge.tracker.served()?.map.bound.half_width(),
                    edge.ends.on_adapter,
                )
            }
            None => (
                view.local(view.adapter.is_some())?.map.bound.half_width(),
                0,
                view.adapter.is_some(),
            ),
        };
        let bridge = self
            .bridge
            .as_ref()
            .and_then(|bridge| bridge.to_adapter())
            .filter(|_| on_adapter);
        let adapter_ns = bridge.map_or(0, |map| map.bound.half_width());
        let parts = [upstream_ns, edge_ns, adapter_ns].into_iter();
        let aging_ns = parts
            .fold(view.cpu.bound_at(now)?.half_width(), i64::saturating_sub)
            .max(0);
        Some(BoundParts {
            upstream_ns,
            edge_ns,
            adapter_ns,
            aging_ns,
        })
    }

    /// The likely size of the estimate's error on the stamp clock, in nanoseconds: how far each edge
    /// on the way from the root usually misses its next probes. Fixed asymmetry is not in it.
    pub fn estimated_error(&self, now: Time<Cpu>) -> Option<i64> {
        let view = self
            .source
            .view
            .filter(|_| self.state(now) == State::Synced)?;
        let Some(parent) = view.parent else {
            return self.is_root().then_some(0);
        };
        let edge = self.links.edge(parent)?;
        let own = edge.tracker.estimator.residuals()?.usual_miss;
        let error = own.hypot(edge.upstream_error? as f64).ceil();
        let bound = view.cpu.bound_at(now)?.half_width();
        error.is_finite().then_some(bound.min(error as i64))
    }

    /// The estimate through `peer` less the one through the parent: the sum of the offsets round
    /// the loop that the two paths make, in nanoseconds.
    pub fn loop_error(&self, peer: HostId, now: Time<Cpu>) -> Option<f64> {
        let own = self
            .source
            .view
            .filter(|view| view.parent.is_some_and(|parent| parent != peer))?;
        let edge = self.links.edge(peer)?;
        let other = View::through(peer, edge, self.bridge.as_ref())?;
        let (near, far) = (
            own.local(edge.ends.on_adapter)?.map,
            other.local(edge.ends.on_adapter)?.map,
        );
        let current = other.origin == own.origin && now - other.cpu.confirmed < SECOND;
        current.then(|| far.estimate.since(near.estimate_at(far.at)))
    }
}
