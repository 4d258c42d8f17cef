//! Runs steps through one estimator per edge.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use unisono_core::estimator::{Estimator, Fit};
use unisono_core::settings::Settings;
use unisono_core::time::{Local, Remote};
use unisono_daemon::record::format::Step;

use super::summary::EdgeSummary;

/// The edge that a peer is on now.
struct Running {
    edge: u64,
    next_step: u64,
    estimator: Estimator<Local, Remote>,
    /// Whether the estimator has seen all that the daemon's had.
    whole: bool,
    /// Its place in `Replay::edges`, once it has a step in range.
    place: Option<usize>,
}

pub struct Replay<'a> {
    settings: &'a Settings,
    range: RangeInclusive<u64>,
    running: HashMap<String, Running>,
    pub edges: Vec<EdgeSummary>,
}

impl<'a> Replay<'a> {
    /// Steps before `range` feed the estimator, so that those inside it give the same fits.
    pub fn new(settings: &'a Settings, range: RangeInclusive<u64>) -> Self {
        Self {
            settings,
            range,
            running: HashMap::new(),
            edges: Vec::new(),
        }
    }

    pub fn take(&mut self, step: &Step) {
        if step.elapsed_ns > *self.range.end() {
            return;
        }
        let begin = || Running {
            edge: step.edge,
            next_step: 0,
            estimator: Estimator::new(self.settings),
            whole: true,
            place: None,
        };
        let running = self.running.entry(step.peer.clone()).or_insert_with(begin);
        if running.edge != step.edge {
            *running = begin();
        }
        let follows_gap = step.number != running.next_step;
        running.next_step = step.number.wrapping_add(1);
        if follows_gap {
            // The daemon may have dropped its history meanwhile, after a crossing.
            running.estimator = Estimator::new(self.settings);
            running.whole = false;
        }
        step.probes
            .iter()
            .for_each(|&probe| running.estimator.add(probe.into()));
        let fit = running.estimator.fit();
        if !self.range.contains(&step.elapsed_ns) {
            return;
        }

        let place = *running.place.get_or_insert_with(|| {
            self.edges.push(EdgeSummary::new(step));
            self.edges.len() - 1
        });
        let summary = &mut self.edges[place];
        if follows_gap {
            summary.add_gap(step);
        }
        summary.add(step, &fit);
        if let (Fit::Ready(_), Some(margin)) = (fit, running.estimator.margin()) {
            summary.add_round_trip(2.0 * margin);
        }
        if running.whole {
            summary.compare(step, fit.into());
        }
    }
}
