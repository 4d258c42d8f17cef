//! Chooses the flow of each burst: mostly the shortest that is known, and otherwise one to try.

use super::losses::Losses;
use super::ranking::Advice;
use crate::base::flow::Flow;
use crate::base::time::{Cpu, Time};

/// One burst in so many tries another flow than the shortest.
const TRIAL_PERIOD: u32 = 4;
/// Behind a firewall the period doubles with each lost trial after the first few, this many times.
const FIREWALL_DOUBLINGS: u32 = 5;
const FIREWALL_GRACE: u32 = 3;

/// One end's choices. The follower advises both ends, since only it has both stamps of a probe.
#[derive(Debug)]
pub(super) struct Search {
    flows: u8,
    advice: Advice,
    since_trial: u32,
    trials: u8,
    scanned: u8,
}

impl Search {
    /// Among this many flows. The scan through them begins after `start`.
    pub fn new(flows: u8, start: u8) -> Self {
        Self {
            flows,
            advice: Advice::default(),
            since_trial: 0,
            trials: 0,
            scanned: start % flows,
        }
    }

    pub fn prefer(&mut self, flow: Flow) {
        self.advice.shortest = self.own(flow);
    }

    pub fn retry(&mut self, flow: Flow) {
        self.advice.retry = self.own(flow);
    }

    /// A peer may name a flow that this end does not have.
    fn own(&self, flow: Flow) -> Flow {
        Flow::new(flow.number() % self.flows)
    }

    /// The flow of most bursts, and of every message.
    pub fn main(&self, losses: &Losses) -> Flow {
        losses.working(self.advice.shortest)
    }

    /// Every other trial scans the flows in turn. The rest go back to one of interest.
    pub fn next_burst(&mut self, losses: &Losses, now: Time<Cpu>) -> Flow {
        let (main, is_stalled) = (self.main(losses), losses.is_stalled(now));
        let doublings = losses.blocked_for().saturating_sub(FIREWALL_GRACE);
        let period = match is_stalled {
            true => 2,
            false => TRIAL_PERIOD << doublings.min(FIREWALL_DOUBLINGS),
        };
        self.since_trial += 1;
        if self.since_trial < period {
            return main;
        }
        (self.since_trial, self.trials) = (0, self.trials.wrapping_add(1));
        let suspect = losses.suspect().filter(|&flow| flow != main);
        let again = match self.trials % 4 {
            // If a firewall has come up, no other flow will do.
            1 if is_stalled => Some(Flow::FIRST),
            _ if is_stalled => None,
            1 => Some(self.advice.retry),
            3 => suspect.or(Some(self.advice.retry)),
            _ => None,
        };
        again.filter(|&flow| flow != main).unwrap_or_else(|| {
            self.scanned = (self.scanned + 1) % self.flows;
            Flow::new(self.scanned)
        })
    }
}
