//! Joins the two stamps of each probe by its number, whatever order they come in.

use crate::base::flow::Flow;
use crate::base::time::{Local, Remote, Time};
use crate::estimator::{Constraint, Side};

/// One of a probe's two stamps.
#[derive(Clone, Copy, Debug)]
pub(super) enum Half {
    /// With the probe's flow, which this host reads from its header.
    Here(Time<Local>, Flow),
    There(Time<Remote>),
}

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    sequence: u32,
    slack: u32,
    is_timed: bool,
    waiting: Option<Half>,
}

/// The probes of one direction that still wait for a stamp.
#[derive(Debug)]
pub(super) struct Pairing {
    side: Side,
    slots: Box<[Slot]>,
}

impl Pairing {
    /// Waits for a stamp while `capacity` later probes go by.
    pub fn new(side: Side, capacity: usize) -> Self {
        Self {
            side,
            slots: vec![Slot::default(); capacity.next_power_of_two()].into(),
        }
    }

    /// Takes a stamp of probe `sequence`, which counts from 1. Of doubled stamps the first counts.
    pub fn add(
        &mut self,
        sequence: u32,
        half: Half,
        (slack, is_timed): (u32, bool),
    ) -> Option<(Flow, Constraint<Local, Remote>, bool)> {
        let slot = &mut self.slots[sequence as usize & (self.slots.len() - 1)];
        if sequence > slot.sequence {
            *slot = Slot {
                sequence,
                slack,
                is_timed,
                waiting: Some(half),
            };
            return None;
        }
        let ((Half::Here(here, flow), Half::There(there))
        | (Half::There(there), Half::Here(here, flow))) =
            (slot.waiting.filter(|_| slot.sequence == sequence)?, half)
        else {
            return None;
        };
        slot.waiting = None;
        let constraint = Constraint {
            side: self.side,
            here,
            there,
            slack: slack.saturating_add(slot.slack),
        };
        Some((flow, constraint, is_timed && slot.is_timed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_by_number_and_keeps_the_first_of_doubled_stamps() {
        let mut pairing = Pairing::new(Side::Upper, 4);
        let mut add = |sequence, half| {
            pairing
                .add(sequence, half, (1, true))
                .map(|(_, pair, _)| (pair.here.nanos(), pair.there.nanos(), pair.slack))
        };
        let (here, there) = (
            |ns| Half::Here(Time::new(ns), Flow::FIRST),
            |ns| Half::There(Time::new(ns)),
        );
        assert_eq!(add(2, there(25)), None);
        assert_eq!(add(1, here(10)), None);
        assert_eq!(add(1, here(11)), None);
        assert_eq!(add(2, here(20)), Some((20, 25, 2)));
        assert_eq!(add(1, there(15)), Some((10, 15, 2)));
        assert_eq!(add(1, there(15)), None);
        // Probe 7 takes the slot of probe 3, whose late stamp must not meet it.
        assert_eq!(add(7, here(70)), None);
        assert_eq!(add(3, there(35)), None);
        assert_eq!(add(7, there(75)), Some((70, 75, 2)));
    }
}
