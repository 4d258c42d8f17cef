//! Keeps the figures of a followed link up to date.

use super::Link;
use crate::node::View;
use crate::roster::Roster;
use crate::survey::Clocks;
use crate::time::{Cpu, SECOND, Time};
use crate::wire::Summary;

/// A peer's cluster time is measured by only while it is relayed this often.
const OLDEST_RELAY: i64 = 2 * SECOND;

impl Link {
    /// `view` is this host's time, unless that comes over this link. Returns whether the link has
    /// figures for the first time.
    pub fn measure(&mut self, view: Option<&View>, roster: &Roster, now: Time<Cpu>) -> bool {
        let probes = &roster.settings().probes;
        let pace = self
            .interval
            .map(|interval| (interval, self.burst_length(interval, probes)));
        let (Some((interval, burst)), Some(edge)) = (pace, &mut self.edge) else {
            return false;
        };
        if now - edge.heard > super::QUIET.max(4 * interval) {
            let spacing = interval / i64::from(burst);
            edge.gauge.presume_lost(edge.heard, spacing, now);
        } else if let Some(session) = &self.session {
            let tallies = [session.peer_tally, session.arrivals.tally(None)];
            edge.gauge.count(session.nonce, tallies);
            if let Some(tally) = session.peer_tally {
                edge.upstream_error = tally.estimated_error.get();
            }
        }
        let shared = view.zip(edge.relay).and_then(|(view, relay)| {
            let mut peer = relay.observation;
            let shift = f64::from(relay.correction) - f64::from(relay.root_correction);
            peer.map.estimate = peer.map.estimate.plus(shift);
            let is_current = relay.origin.timeline == view.origin.timeline
                && now - edge.relay_heard < OLDEST_RELAY;
            Some((view.local(edge.ends.on_adapter)?, peer)).filter(|_| is_current)
        });
        let direct = edge.tracker.served().map(|tracked| tracked.map);
        edge.gauge.refresh(&Clocks { direct, shared }, now)
    }

    /// Tells the peer of this link's figures, when a probe has room.
    pub fn tell(&mut self, summary: Summary) {
        if let Some(session) = &mut self.session {
            session.summary_owed = Some(summary);
        }
    }
}
