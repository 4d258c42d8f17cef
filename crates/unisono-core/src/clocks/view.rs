//! Cluster time as one host knows it.

use super::counters::Clocks;
use crate::base::host::HostId;
use crate::base::promise::{Origin, Promise, Relay};
use crate::base::stamp::ClockId;
use crate::base::time::{Adapter, Clock, Cpu, Local};

/// Cluster time as one host knows it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct View {
    /// Whose time it is.
    pub origin: Origin,
    /// The host that this came from, unless it is this host's own.
    pub parent: Option<HostId>,
    /// Hops from the root.
    pub depth: u16,
    /// On the CPU counter.
    pub cpu: Promise<Cpu>,
    /// On an adapter's counter, with the number of its port, if the time came on that.
    pub(crate) adapter: Option<(u8, Promise<Adapter>)>,
    /// As in a [`Relay`].
    pub(crate) clock: u32,
    pub(crate) is_in_doubt: bool,
    pub(crate) is_in_handover: bool,
    pub(crate) gives_notice: bool,
    pub(crate) correction: f32,
    pub(crate) root_correction: f32,
}

impl View {
    /// From a promise on `clock`, which is converted to the CPU's counter.
    pub(crate) fn new(
        relay: &Relay<Local>,
        parent: Option<HostId>,
        clock: ClockId,
        clocks: &Clocks,
    ) -> Option<Self> {
        let (cpu, adapter) = match clock {
            ClockId::Cpu => (relay.promise.rename(), None),
            ClockId::Adapter(port) => {
                let (adapter, maps) = (relay.promise.rename(), clocks.maps(clock)?);
                (adapter.carried(&maps.0, &maps.1)?, Some((port, adapter)))
            }
        };
        Some(Self {
            origin: relay.origin,
            parent,
            depth: relay.depth,
            cpu,
            adapter,
            clock: relay.clock,
            is_in_doubt: relay.is_in_doubt,
            is_in_handover: relay.is_in_handover,
            gives_notice: relay.gives_notice,
            correction: 0.0,
            root_correction: relay.root_correction,
        })
    }

    /// The promise on one of this host's clocks.
    pub(crate) fn on(&self, clock: ClockId, clocks: &Clocks) -> Option<Promise<Local>> {
        match (clock, self.adapter) {
            (ClockId::Cpu, _) => Some(self.cpu.rename()),
            (ClockId::Adapter(wanted), Some((port, it))) if port == wanted => Some(it.rename()),
            (ClockId::Adapter(port), _) => Some(clocks.on_adapter(port, &self.cpu)?.rename()),
        }
    }

    /// What to tell a follower. It is stated on the clock that stamps their link, so the map between
    /// this host's own clocks adds nothing to the follower's error.
    pub(crate) fn relay<C: Clock>(&self, clock: ClockId, clocks: &Clocks) -> Option<Relay<C>> {
        Some(Relay {
            origin: self.origin,
            depth: self.depth,
            promise: self.on(clock, clocks)?.rename(),
            clock: self.clock,
            is_in_doubt: self.is_in_doubt,
            is_in_handover: self.is_in_handover,
            gives_notice: self.gives_notice,
            correction: self.correction,
            root_correction: self.root_correction,
        })
    }

    /// Narrowed by an `earlier` view of the same virtual clock, unless they contradict each other.
    pub(crate) fn and(&self, earlier: &Self) -> Option<Self> {
        let adapter = match (self.adapter, earlier.adapter) {
            (Some((port, new)), Some((same, old))) if same == port => Some((port, new.and(&old)?)),
            (new, _) => new,
        };
        Some(Self {
            cpu: self.cpu.and(&earlier.cpu)?,
            adapter,
            ..*self
        })
    }

    /// Wider by `nanos` on each side, because an assumption broke.
    pub(crate) fn widened(mut self, nanos: i64) -> Self {
        self.is_in_doubt |= nanos > 0;
        self.cpu.map = self.cpu.map.widened(nanos);
        if let Some((_, adapter)) = &mut self.adapter {
            adapter.map = adapter.map.widened(nanos);
        }
        self
    }

    /// With a mesh's correction in the estimates. The bounds stay as they are.
    pub(crate) fn corrected(self) -> Self {
        let shift = f64::from(self.correction) - f64::from(self.root_correction);
        Self {
            cpu: self.cpu.shifted(shift),
            adapter: self.adapter.map(|(port, it)| (port, it.shifted(shift))),
            ..self
        }
    }

    /// How fast this host's CPU counter runs against cluster time.
    pub fn drift_ppm(&self) -> f64 {
        -self.cpu.map.rate / (1.0 + self.cpu.map.rate) * 1e6
    }
}
