//! What a follower has learned from its peer.

use std::collections::VecDeque;

use super::Ends;
use crate::estimator::{Constraint, Tracker};
use crate::node::{EdgeRecord, Event};
use crate::roster::HostId;
use crate::settings::Settings;
use crate::time::{Local, Remote};
use crate::wire::Relay;

#[derive(Debug)]
pub(crate) struct Edge {
    pub ends: Ends,
    pub tracker: Tracker<Local, Remote>,
    pub relay: Option<Relay>,
    /// What happened since the last fit, if that is being recorded.
    records: Option<Vec<EdgeRecord>>,
}

impl Edge {
    pub fn new(ends: Ends, settings: &Settings, recording: bool) -> Self {
        let records = recording.then(|| vec![EdgeRecord::Began(ends.route)]);
        Self {
            ends,
            tracker: Tracker::new(settings),
            relay: None,
            records,
        }
    }

    pub fn add(&mut self, constraint: Constraint<Local, Remote>) {
        self.tracker.estimator.add(constraint);
        if let Some(records) = &mut self.records {
            records.push(EdgeRecord::Probe(constraint));
        }
    }

    /// Fits again. Returns whether constraints crossed.
    pub fn refresh(&mut self, peer: HostId, events: &mut VecDeque<Event>) -> bool {
        let fit = self.tracker.refresh();
        if let Some(records) = &mut self.records {
            records.push(EdgeRecord::Fit(fit));
            events.extend(
                records
                    .drain(..)
                    .map(|record| Event::Recorded { peer, record }),
            );
        }
        events.extend(fit.crossed_by().map(|by_ns| Event::Crossed { peer, by_ns }));
        fit.crossed_by().is_some()
    }
}
