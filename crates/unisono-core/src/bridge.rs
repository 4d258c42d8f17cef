//! The map between the CPU counter and the adapter's counter, from bracketed reads.

use crate::estimator::{Constraint, Side, Tracker};
use crate::map::ClockMap;
use crate::settings::Settings;
use crate::time::{Adapter, Cpu, Interval, Time};

#[derive(Debug)]
pub(crate) struct Bridge {
    tracker: Tracker<Cpu, Adapter>,
    reads: Vec<(Interval<Cpu>, Time<Adapter>)>,
    drop_widest: f64,
    tick_ns: u32,
    inverse: Option<ClockMap<Adapter, Cpu>>,
}

impl Bridge {
    pub fn new(settings: &Settings, tick_ns: u32) -> Self {
        Self {
            tracker: Tracker::new(settings),
            reads: Vec::new(),
            drop_widest: settings.adapter.drop_widest,
            tick_ns,
            inverse: None,
        }
    }

    /// Notes that the adapter read `value` at some instant of `during`.
    pub fn add_read(&mut self, during: Interval<Cpu>, value: Time<Adapter>) {
        self.reads.push((during, value));
    }

    /// Fits again. If one of the counters jumped, returns by how many nanoseconds.
    pub fn refresh(&mut self) -> Option<i64> {
        // Interrupted reads are sound, but say little.
        self.reads
            .sort_unstable_by_key(|(during, _)| during.latest - during.earliest);
        let dropped = (self.reads.len() as f64 * self.drop_widest) as usize;
        self.reads.truncate(self.reads.len() - dropped);
        self.reads
            .sort_unstable_by_key(|(during, _)| during.earliest);
        for (during, there) in self.reads.drain(..) {
            for (side, here) in [(Side::Upper, during.earliest), (Side::Lower, during.latest)] {
                self.tracker.estimator.add(Constraint {
                    side,
                    here,
                    there,
                    slack: self.tick_ns,
                });
            }
        }
        let crossed = self.tracker.refresh().crossed_by();
        self.inverse = self.to_adapter().and_then(ClockMap::inverse);
        crossed
    }

    pub fn to_adapter(&self) -> Option<&ClockMap<Cpu, Adapter>> {
        self.tracker.served().map(|tracked| &tracked.map)
    }

    pub fn to_cpu(&self) -> Option<&ClockMap<Adapter, Cpu>> {
        self.inverse.as_ref()
    }
}
