//! Looks into a run: what its daemons would tell an operator, and what truly befell their probes.

use unisono_core::survey::{HostRow, Survey};
use unisono_core::time::{Cpu, Time};

use super::Simulation;

/// What became of one probe.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Passage {
    /// The sender.
    pub from: usize,
    /// The recipient.
    pub to: usize,
    /// The true time at which it left.
    pub left_ns: i64,
    /// The true time from stamp to stamp, unless it was lost.
    pub delay_ns: Option<f64>,
}

impl Simulation {
    /// What `unisono delays` would show on the root now, if one is running.
    pub fn survey(&mut self) -> Option<Survey> {
        // A root that is cut off may not know yet that it has a successor.
        let roots = self.hosts.iter().enumerate().filter_map(|(place, host)| {
            let node = host.node.as_ref().filter(|node| node.is_root())?;
            Some((node.view()?.origin.term, place))
        });
        let (_, root) = roots.max()?;
        let now = self.counter(root);
        Some(self.hosts[root].node.as_ref()?.own_findings(now).survey())
    }

    /// Every host's state, bound and root at this instant, from its own daemon. A host without one
    /// is silent. Call it between calls of [`advance`](Self::advance) to follow them over time.
    pub fn host_rows(&mut self) -> Vec<HostRow> {
        let count = self.hosts.len();
        let row = |place| {
            let now = self.counter(place);
            match &self.hosts[place].node {
                Some(node) => node.host_row(now),
                None => HostRow::silent(&self.roster.members()[place].name),
            }
        };
        (0..count).map(row).collect()
    }

    /// What a host's CPU counter reads now, to pass to its [`node`](Self::node).
    pub fn counter(&mut self, host: usize) -> Time<Cpu> {
        self.hosts[host].cpu_at(self.now as f64).whole
    }

    /// The probes sent since the last call. None are kept before the first.
    pub fn take_passages(&mut self) -> Vec<Passage> {
        self.passages.replace(Vec::new()).unwrap_or_default()
    }
}
