//! Loop correction. Around every loop of a mesh the edges' offsets should sum to zero.
//!
//! The corrections that spread the loops' errors are a weighted least-squares solution. Each host
//! finds its own by repeatedly averaging what its neighbors say, so its cost depends only on its
//! edges. Pinning the root would make that converge slowly; instead the root takes part like any
//! other host, and its correction is subtracted everywhere.

use crate::base::time::SECOND;
use crate::clocks::{Clocks, View};
use crate::link::Edge;

/// The share of its old correction that a host keeps, against oscillation.
const DAMPING: f64 = 0.25;
/// Only the differences of corrections matter. This factor keeps their common part from drifting away.
const LEAK: f64 = 0.999;
/// A neighbor whose evidence is older than this has no say.
const OLDEST_OPINION: i64 = 2 * SECOND;

/// The next correction of the host that holds `view`.
pub(super) fn next_correction<'a>(
    view: &View,
    neighbors: impl Iterator<Item = &'a Edge>,
    clocks: &Clocks,
) -> f32 {
    let opinion = |edge: &Edge| {
        let (tracked, own) = (
            edge.tracker.served()?,
            view.on(edge.ends.clock, clocks)?.map,
        );
        let relay = edge
            .relay
            .filter(|relay| relay.origin.timeline == view.origin.timeline)?;
        let theirs = tracked.map.then(&relay.promise.map)?;
        let margin = edge.tracker.estimator.margin()?.max(1.0);
        let age =
            (own.at - tracked.confirmed).max(tracked.map.estimate.whole - relay.promise.confirmed);
        (age < OLDEST_OPINION).then(|| {
            let difference = theirs.estimate.since(own.estimate_at(theirs.at));
            // Asymmetry gathers link by link, so its variance grows with the path's length.
            (1.0 / margin, difference + f64::from(relay.correction))
        })
    };
    let (weights, sum) = neighbors
        .filter_map(opinion)
        .fold((0.0, 0.0), |(weights, sum), (weight, value)| {
            (weights + weight, sum + weight * value)
        });
    let mean = if weights > 0.0 {
        sum / weights
    } else {
        f64::from(view.root_correction)
    };
    (LEAK * (DAMPING * f64::from(view.correction) + (1.0 - DAMPING) * mean)) as f32
}
