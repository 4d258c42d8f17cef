//! The map between the CPU's counter and an adapter's. Each read of the adapter's counter lies
//! between two reads of the CPU's, which limit it as a probe's stamps limit a peer's clock.

use std::collections::VecDeque;

use crate::base::map::ClockMap;
use crate::base::promise::Promise;
use crate::base::route::Offer;
use crate::base::settings::Settings;
use crate::base::stamp::{ClockId, LocalStamp};
use crate::base::time::{Adapter, Cpu, Interval, Time};
use crate::estimator::{Constraint, Side, Tracker};

/// What this host's counters report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClockEvent {
    /// The adapter's counter jumped against the CPU's.
    AdapterJumped {
        /// By how much.
        by_ns: i64,
    },
}

/// From the CPU's counter to an adapter's, and back.
type Maps = (ClockMap<Cpu, Adapter>, ClockMap<Adapter, Cpu>);

#[derive(Debug)]
struct AdapterClock {
    port: u8,
    tick_ns: u32,
    tracker: Tracker<Cpu, Adapter>,
    reads: Vec<(Interval<Cpu>, Time<Adapter>)>,
    maps: Option<Maps>,
}

#[derive(Debug, Default)]
pub(crate) struct Clocks {
    adapter: Option<AdapterClock>,
    pub events: VecDeque<ClockEvent>,
}

impl Clocks {
    /// About when a stamp was taken.
    pub fn on_cpu(&self, stamp: LocalStamp) -> Option<Time<Cpu>> {
        match stamp {
            LocalStamp::Cpu { time, .. } => Some(time),
            LocalStamp::Adapter(port, time) => {
                Some(self.maps(ClockId::Adapter(port))?.1.estimate_at(time).whole)
            }
        }
    }

    /// Forgets all about the adapter's counter, and begins anew with the one on offer.
    pub fn reset(&mut self, offer: &Offer, settings: &Settings) {
        self.adapter = offer.rdma.and_then(|rdma| {
            Some(AdapterClock {
                port: rdma.number,
                tick_ns: rdma.tick_ns?,
                tracker: Tracker::new(settings),
                reads: Vec::new(),
                maps: None,
            })
        });
    }

    /// Notes that the adapter behind `port` read `value` at some instant of `during`.
    pub fn add_read(&mut self, port: u8, during: Interval<Cpu>, value: Time<Adapter>) {
        if let Some(adapter) = self.adapter.as_mut().filter(|it| it.port == port) {
            adapter.reads.push((during, value));
        }
    }

    /// Fits again. Returns whether one of the counters jumped.
    pub fn refresh(&mut self, settings: &Settings) -> bool {
        let Some(adapter) = &mut self.adapter else {
            return false;
        };
        // Interrupted reads are sound, but say little.
        let reads = &mut adapter.reads;
        reads.sort_unstable_by_key(|(during, _)| during.latest - during.earliest);
        let dropped = (reads.len() as f64 * settings.adapter.drop_widest) as usize;
        reads.truncate(reads.len() - dropped);
        reads.sort_unstable_by_key(|(during, _)| during.earliest);
        for (during, there) in reads.drain(..) {
            for (side, here) in [(Side::Upper, during.earliest), (Side::Lower, during.latest)] {
                adapter.tracker.estimator.add(Constraint {
                    side,
                    here,
                    there,
                    slack: adapter.tick_ns,
                });
            }
        }
        let crossed = adapter.tracker.refresh().crossed_by();
        let served = adapter.tracker.served();
        adapter.maps = served.and_then(|it| Some((it.map, it.map.inverse()?)));
        self.events
            .extend(crossed.map(|by_ns| ClockEvent::AdapterJumped { by_ns }));
        crossed.is_some()
    }

    /// The maps between the CPU's counter and `clock`, if that is an adapter's and they are known.
    pub fn maps(&self, clock: ClockId) -> Option<&Maps> {
        let adapter = self.adapter.as_ref()?;
        (adapter.maps.as_ref()).filter(|_| clock == ClockId::Adapter(adapter.port))
    }

    /// The clock that most links stamp on: the adapter's, once its map is known.
    pub fn best(&self) -> ClockId {
        let mapped = self.adapter.as_ref().filter(|it| it.maps.is_some());
        mapped.map_or(ClockId::Cpu, |it| ClockId::Adapter(it.port))
    }

    /// Whether an adapter has a counter whose map is not known yet.
    pub fn is_warming(&self) -> bool {
        self.adapter.as_ref().is_some_and(|it| it.maps.is_none())
    }

    /// The same promise on the adapter's counter, with the number of its port.
    pub fn on_adapter(&self, promise: &Promise<Cpu>) -> Option<(u8, Promise<Adapter>)> {
        let adapter = self.adapter.as_ref()?;
        let (to_adapter, to_cpu) = adapter.maps.as_ref()?;
        Some((adapter.port, promise.carried(to_cpu, to_adapter)?))
    }
}
