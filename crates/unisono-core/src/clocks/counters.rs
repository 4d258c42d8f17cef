//! All of a host's adapters' counters.

use std::collections::{BTreeMap, VecDeque};

use super::adapter::{AdapterClock, Maps};
use crate::base::promise::Promise;
use crate::base::route::Offer;
use crate::base::settings::Settings;
use crate::base::stamp::{ClockId, LocalStamp};
use crate::base::time::{Adapter, Cpu, Time};

/// What this host's counters report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClockEvent {
    /// An adapter's counter jumped against the CPU's.
    AdapterJumped {
        /// By how much.
        by_ns: i64,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Clocks {
    /// By the numbers of their ports.
    adapters: BTreeMap<u8, AdapterClock>,
    pub events: VecDeque<ClockEvent>,
}

impl Clocks {
    /// About when a stamp was taken.
    pub fn on_cpu(&self, stamp: LocalStamp) -> Option<Time<Cpu>> {
        match stamp {
            LocalStamp::Cpu { time, .. } => Some(time),
            LocalStamp::Adapter { port, time, .. } => {
                Some(self.maps(ClockId::Adapter(port))?.1.estimate_at(time).whole)
            }
        }
    }

    /// Follows the counters on offer. Gives the ports whose counters are new or gone.
    pub fn follow(&mut self, offer: &Offer, settings: &Settings) -> Vec<u8> {
        let mut changed = Vec::new();
        for (port, rdma) in (0..).zip(&offer.rdma) {
            let tick_ns = rdma.and_then(|it| it.tick_ns);
            if tick_ns != self.adapters.get(&port).map(|it| it.tick_ns) {
                self.adapters.remove(&port);
                let new = tick_ns.map(|tick_ns| (port, AdapterClock::new(tick_ns, settings)));
                self.adapters.extend(new);
                changed.push(port);
            }
        }
        changed
    }

    pub fn adapter(&mut self, port: u8) -> Option<&mut AdapterClock> {
        self.adapters.get_mut(&port)
    }

    /// Fits again. Gives the ports whose counters have jumped, and begins anew with those.
    pub fn refresh(&mut self, settings: &Settings) -> Vec<u8> {
        let mut jumped = Vec::new();
        for (&port, adapter) in &mut self.adapters {
            if let Some(by_ns) = adapter.refresh(settings) {
                *adapter = AdapterClock::new(adapter.tick_ns, settings);
                self.events.push_back(ClockEvent::AdapterJumped { by_ns });
                jumped.push(port);
            }
        }
        jumped
    }

    /// The maps between the CPU's counter and `clock`, if that is an adapter's and they are known.
    pub fn maps(&self, clock: ClockId) -> Option<&Maps> {
        match clock {
            ClockId::Cpu => None,
            ClockId::Adapter(port) => self.adapters.get(&port)?.maps(),
        }
    }

    /// Whether an adapter has a counter whose map is not known yet.
    pub fn is_warming(&self) -> bool {
        self.adapters.values().any(|it| it.maps().is_none())
    }

    /// The same promise on the counter behind `port`.
    pub fn on_adapter(&self, port: u8, promise: &Promise<Cpu>) -> Option<Promise<Adapter>> {
        let (to_adapter, to_cpu) = self.maps(ClockId::Adapter(port))?;
        promise.carried(to_cpu, to_adapter)
    }
}
