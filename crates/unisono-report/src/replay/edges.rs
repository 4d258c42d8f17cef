//! Runs steps through one estimator per edge.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use itertools::Itertools;
use unisono_core::estimator::{Estimator, Fit};
use unisono_core::settings::Settings;
use unisono_core::time::{Local, Remote};
use unisono_daemon::record::format::Step;

use super::sketch::seconds;
use super::summary::{EdgeSummary, RecordSummary, Summary, VERSION};

/// The fits that a replay reports.
#[derive(Debug)]
pub struct Selection {
    /// Only those of the edges to this peer.
    pub peer: Option<String>,
    /// In nanoseconds from the input's start.
    pub range: RangeInclusive<u64>,
}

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
    selection: &'a Selection,
    /// Whether the record's estimates come from this release's estimator, and so should recur.
    pub is_own_release: bool,
    running: HashMap<String, Running>,
    edges: Vec<EdgeSummary>,
    other_peers: BTreeSet<String>,
    /// The seconds of the selected peer's first and last step.
    span: Option<(f64, f64)>,
}

impl<'a> Replay<'a> {
    pub fn new(settings: &'a Settings, selection: &'a Selection) -> Self {
        Self {
            settings,
            selection,
            is_own_release: true,
            running: HashMap::new(),
            edges: Vec::new(),
            other_peers: BTreeSet::new(),
            span: None,
        }
    }

    pub fn take(&mut self, step: Step) {
        let peer = self.selection.peer.as_ref();
        if peer.is_some_and(|peer| !peer.trim().eq_ignore_ascii_case(&step.peer)) {
            self.other_peers.insert(step.peer);
            return;
        }
        let at = seconds(&step);
        self.span.get_or_insert((at, at)).1 = at;
        // Steps before the range feed the estimator, so that those inside it give the same fits.
        if step.elapsed_ns <= *self.selection.range.end() {
            self.fit(&step);
        }
    }

    /// The error says why no step was selected.
    pub fn finish(self, record: Option<RecordSummary>) -> Result<Summary> {
        match (self.span, &self.selection.peer) {
            _ if !self.edges.is_empty() => Ok(Summary {
                version: VERSION,
                record,
                edges: self.edges,
            }),
            (Some((first, last)), _) => bail!(
                "no fit lies between --from and --to; the fits run from {first:.3} s to {last:.3} s"
            ),
            (None, Some(peer)) if !self.other_peers.is_empty() => bail!(
                "there is no edge to {peer:?}; pass --peer with one of: {}",
                self.other_peers.iter().join(", ")
            ),
            _ => bail!(
                "the record holds no probes; record on a host that follows another, since the root follows none"
            ),
        }
    }

    fn fit(&mut self, step: &Step) {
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
        if !self.selection.range.contains(&step.elapsed_ns) {
            return;
        }

        let place = *running.place.get_or_insert_with(|| {
            self.edges.push(EdgeSummary::new(step));
            self.edges.len() - 1
        });
        let summary = &mut self.edges[place];
        if follows_gap {
            summary.gaps.add(step);
        }
        summary.add(step, &fit);
        if let (Fit::Ready(_), Some(margin)) = (fit, running.estimator.margin()) {
            let least = summary.round_trip_ns.get_or_insert(2.0 * margin);
            *least = least.min(2.0 * margin);
        }
        if running.whole {
            summary.compare(step, fit.into(), self.is_own_release);
        }
    }
}
