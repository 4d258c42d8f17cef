//! One host's time as the root.

use super::source::Surroundings;
use super::{Observation, Origin, View};
use crate::root::{Handover, Mandate, RootClock, SystemRead};
use crate::time::{Cpu, Local, Rate, Time, nanos};

#[derive(Debug)]
pub(super) struct Reign {
    pub origin: Origin,
    /// Cluster time runs on the adapter's counter if there is one, since most edges then stamp on it.
    pub on_adapter: bool,
    clock: RootClock,
    handover: Option<Handover>,
}

impl Surroundings<'_> {
    fn has_adapter(&self) -> bool {
        self.bridge.is_some_and(|bridge| bridge.to_cpu().is_some())
    }

    /// The system clock against one of this host's counters.
    fn system_read(&self, on_adapter: bool) -> Option<SystemRead> {
        let local = if on_adapter {
            self.bridge?
                .to_adapter()?
                .estimate_at(self.now)
                .rounded()
                .rename()
        } else {
            self.now.rename()
        };
        Some((local, self.system))
    }

    /// A deadline on one of this host's counters, rounded to earlier.
    fn deadline(&self, time: Time<Cpu>, on_adapter: bool) -> Option<Time<Local>> {
        Some(if on_adapter {
            self.bridge?.to_adapter()?.bound_at(time)?.earliest.rename()
        } else {
            time.rename()
        })
    }
}

impl Reign {
    /// Starts a timeline at the system clock's time, and at `system_rate` against the CPU counter.
    pub fn found(origin: Origin, system_rate: f64, around: &Surroundings<'_>) -> Option<Self> {
        let on_adapter = around.has_adapter();
        let adapter_rate = around
            .bridge
            .and_then(|bridge| bridge.to_adapter())
            .filter(|_| on_adapter)
            .map_or(0.0, |map| map.rate);
        let (read, rate) = (
            around.system_read(on_adapter)?,
            (1.0 + system_rate) / (1.0 + adapter_rate) - 1.0,
        );
        let clock = RootClock::new(
            read,
            Time::new(read.1.nanos()),
            Rate::from_ppm(rate * 1e6),
            around.roster.settings(),
        );
        Some(Self {
            origin,
            on_adapter,
            clock,
            handover: None,
        })
    }

    /// Continues the timeline of `inherited`.
    pub fn inherit(
        origin: Origin,
        mandate: &Mandate,
        inherited: &View,
        around: &Surroundings<'_>,
    ) -> Option<Self> {
        let (on_adapter, settings) = (around.has_adapter(), around.roster.settings());
        let read = around.system_read(on_adapter)?;
        let direct = mandate.unrivaled_since <= inherited.cpu.lease_end;
        let (handover, value, rate) =
            Handover::begin(&inherited.local(on_adapter)?, direct, read.0, settings)?;
        Some(Self {
            origin,
            on_adapter,
            clock: RootClock::new(read, value, rate, settings),
            handover: Some(handover),
        })
    }

    pub fn is_taking_over(&self) -> bool {
        self.handover.is_some()
    }

    /// Steers, and makes a new promise if the lease still runs.
    pub fn promise(&mut self, mandate: &Mandate, around: &Surroundings<'_>) -> Option<View> {
        let settings = around.roster.settings();
        let confirmed = mandate.lease_start(around.now, settings.lease())?;
        self.clock.steer(around.system_read(self.on_adapter)?);
        let own = self.clock.map();
        let widened = self
            .handover
            .as_ref()
            .and_then(|handover| handover.widen(&own));
        self.handover.take_if(|_| widened.is_none());
        let after = |span| around.deadline(confirmed + span, self.on_adapter);
        let observation = Observation {
            map: widened.unwrap_or(own).checked()?,
            confirmed: after(0)?,
            lease_end: after(settings.lease())?,
            expires: after(nanos(settings.holdover.max_age))?,
            allowance: settings.failover.allowance(),
        };
        View::new(self.origin, &observation, self.on_adapter, around.bridge)
    }
}
