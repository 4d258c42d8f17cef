//! The stamps of one session: those to report to a follower, and those that a follower pairs.

use std::collections::VecDeque;

use super::pairing::{Half, Pairing};
use crate::base::flow::Flow;
use crate::base::settings::Mode;
use crate::base::time::{Local, Remote, SECOND, Time};
use crate::estimator::{Constraint, Side};
use crate::wire::{Header, Report, StampedEvent};

/// Stamps wait this long for their other half.
const PAIRING_TIME: i64 = SECOND;
/// The most stamps that wait to be reported. Past it the oldest are dropped.
const MAX_UNREPORTED: usize = 256;

/// What this host stamped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stamped {
    Reportable(StampedEvent),
    /// The acknowledgement of its reliable probe.
    Acknowledged,
}

/// The way that a probe went, as its follower sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    Out,
    In,
    /// Out over the reliable connection. Its acknowledgement left after it arrived, but the receive stamp
    /// may be later still. So the pair of stamps serves the estimate as a probe coming in does, and never the bound.
    Acknowledged,
}

/// A probe with both its stamps, and whether they tell its delay.
pub(crate) type Paired = (Way, Flow, Constraint<Local, Remote>, bool);

#[derive(Debug, Default)]
pub(super) struct StampBook {
    unreported: VecDeque<Report>,
    /// By [`Way`].
    pairings: [Option<Pairing>; 3],
}

impl StampBook {
    /// Starts pairing stamps for bursts `interval` apart, or stops.
    pub fn follow(&mut self, interval: Option<i64>, mode: Mode, burst: u32) {
        let ways = [
            (Side::Upper, true),
            (Side::Lower, true),
            (Side::Lower, mode != Mode::TwoWay),
        ];
        // Reliable probes take their numbers from the same count.
        let numbers = burst as usize * if mode == Mode::TwoWay { 1 } else { 2 };
        self.pairings = ways.map(|(side, used)| {
            let bursts = (PAIRING_TIME / interval.filter(|_| used)? + 1) as usize;
            Some(Pairing::new(side, bursts * numbers))
        });
    }

    /// Keeps one of this host's stamps for the peer.
    pub fn report_later(&mut self, report: Report) {
        if self.unreported.len() == MAX_UNREPORTED {
            self.unreported.pop_front();
        }
        self.unreported.push_back(report);
    }

    /// Keeps only the newest `most` stamps of each direction. Old ones that wait, as after a stall,
    /// would hold up all that follow.
    pub fn thin(&mut self, most: usize) {
        if self.unreported.len() <= most {
            return;
        }
        let way = |report: &Report| {
            usize::from(matches!(
                report.event,
                StampedEvent::Sent | StampedEvent::Posted
            ))
        };
        let mut left = [0; 2];
        self.unreported
            .iter()
            .for_each(|report| left[way(report)] += 1);
        self.unreported.retain(|report| {
            left[way(report)] -= 1;
            left[way(report)] < most
        });
    }

    pub fn waiting(&self) -> usize {
        self.unreported.len()
    }

    /// Offers the waiting stamps, oldest first, until `send` has no room for one.
    pub fn report_while(&mut self, mut send: impl FnMut(Report) -> bool) {
        while self.unreported.front().is_some_and(|&report| send(report)) {
            self.unreported.pop_front();
        }
    }

    /// Pairs one of this host's stamps.
    pub fn own(
        &mut self,
        what: Stamped,
        header: &Header,
        time: Time<Local>,
        slack: u32,
    ) -> Option<Paired> {
        let way = match what {
            Stamped::Reportable(StampedEvent::Sent | StampedEvent::Posted) => Way::Out,
            Stamped::Reportable(StampedEvent::Received) => Way::In,
            Stamped::Reportable(StampedEvent::ReceivedReliable) => return None,
            Stamped::Acknowledged => Way::Acknowledged,
        };
        let is_timed = what != Stamped::Reportable(StampedEvent::Posted);
        self.pair(
            way,
            header.sequence,
            Half::Here(time, header.flow),
            (slack, is_timed),
        )
    }

    /// Pairs one of the peer's stamps.
    pub fn reported(&mut self, report: &Report) -> Option<Paired> {
        let way = match report.event {
            StampedEvent::Sent | StampedEvent::Posted => Way::In,
            StampedEvent::Received => Way::Out,
            StampedEvent::ReceivedReliable => Way::Acknowledged,
        };
        let is_timed = report.event != StampedEvent::Posted;
        self.pair(
            way,
            report.sequence,
            Half::There(report.time),
            (report.slack, is_timed),
        )
    }

    fn pair(
        &mut self,
        way: Way,
        sequence: u32,
        half: Half,
        quality: (u32, bool),
    ) -> Option<Paired> {
        let pairing = self.pairings[way as usize].as_mut()?;
        let (flow, constraint, is_timed) = pairing.add(sequence, half, quality)?;
        Some((way, flow, constraint, is_timed))
    }
}
