//! The order in which links are due.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::base::host::HostId;
use crate::base::pace::TIMER_SLACK;
use crate::base::time::{Cpu, Time};

type Heap = BinaryHeap<Reverse<(Time<Cpu>, HostId)>>;

#[derive(Debug, Default)]
pub(super) struct Timers {
    prompt: Heap,
    /// These wait for another wake-up, for [`TIMER_SLACK`] at most.
    patient: Heap,
}

impl Timers {
    pub fn add(&mut self, due: Time<Cpu>, peer: HostId, can_wait: bool) {
        let heap = if can_wait {
            &mut self.patient
        } else {
            &mut self.prompt
        };
        heap.push(Reverse((due, peer)));
    }

    /// When the driver must wake at the latest.
    pub fn wake_up(&self) -> Time<Cpu> {
        first(&self.prompt).min(first(&self.patient) + TIMER_SLACK)
    }

    pub fn take_due(&mut self, now: Time<Cpu>) -> Option<(Time<Cpu>, HostId)> {
        let mut heaps = [&mut self.prompt, &mut self.patient].into_iter();
        let Reverse(timer) = heaps.find(|heap| first(heap) <= now)?.pop()?;
        Some(timer)
    }
}

fn first(heap: &Heap) -> Time<Cpu> {
    heap.peek().map_or(Time::MAX, |&Reverse((due, _))| due)
}
