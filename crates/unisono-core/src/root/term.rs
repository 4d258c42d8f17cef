//! One term as the root.

use super::allowance::RisingAllowance;
use super::clock::{Goal, RootClock};
use super::handover::Handover;
use super::heritage::{self, is_own};
use crate::base::promise::{Origin, Promise, Relay};
use crate::base::stamp::ClockId;
use crate::base::time::{Cluster, Cpu, Local, Rate, System, Time};
use crate::clocks::View;
use crate::context::Context;
use crate::election::Lease;

/// The present instant, on the CPU counter and on the system clock.
pub(super) type Now = (Time<Cpu>, Time<System>);

#[derive(Debug)]
pub(super) struct Term {
    pub origin: Origin,
    /// Cluster time runs on the counter that most links stamp on.
    pub counter: ClockId,
    clock: RootClock,
    /// Names `clock` in relays. It is never 0.
    clock_id: u32,
    handover: Option<Handover>,
    /// None if it founded the timeline.
    allowance: Option<RisingAllowance>,
    /// Where the lease of its last promise ends.
    pub lease_end: Time<Cpu>,
}

impl Term {
    /// Starts a timeline at `value`, and at `system_rate` against the CPU counter.
    pub fn found(
        (origin, clock_id): (Origin, u32),
        (value, system_rate): (Time<Cluster>, f64),
        context: &Context,
        now: Now,
    ) -> Option<Self> {
        let counter = context.best_clock();
        let counter_rate = context.clocks.maps(counter).map_or(0.0, |maps| maps.0.rate);
        let rate = Rate::from_ppm(((1.0 + system_rate) / (1.0 + counter_rate) - 1.0) * 1e6);
        let read = local(counter, context, now.0)?;
        Some(Self {
            origin,
            counter,
            clock: RootClock::new(read, value, rate, context.roster.settings()),
            clock_id,
            handover: None,
            allowance: None,
            lease_end: Time::MIN,
        })
    }

    /// Continues the timeline of `inherited`.
    pub fn inherit(
        (origin, clock_id): (Origin, u32),
        lease: &Lease,
        inherited: &View,
        context: &Context,
        now: Now,
    ) -> Option<Self> {
        let (counter, settings) = (context.best_clock(), context.roster.settings());
        let read = local(counter, context, now.0)?;
        let direct = is_own(&inherited.origin, &context.roster)
            && lease.unrivaled_since <= inherited.cpu.lease_end;
        let rules = context.roster.rules();
        let allowance = RisingAllowance::new(direct.then_some(inherited), lease, rules, now.0);
        let (handover, value, rate) = Handover::begin(
            &inherited.on(counter, &context.clocks)?,
            (direct, allowance.own),
            read,
            &context.roster,
        )?;
        Some(Self {
            origin,
            counter,
            clock: RootClock::new(read, value, rate, settings),
            clock_id,
            handover: Some(handover),
            allowance: Some(allowance),
            lease_end: Time::MIN,
        })
    }

    pub fn is_in_handover(&self) -> bool {
        self.handover.is_some()
    }

    /// Steers, and makes a new promise if the lease still runs.
    pub fn promise(
        &mut self,
        lease: &Lease,
        goal: Option<Goal>,
        context: &Context,
        now: Time<Cpu>,
    ) -> Option<View> {
        let (rules, own_rules) = (context.roster.rules(), context.roster.own_rules());
        let confirmed = lease.start(now)?;
        self.clock.steer(local(self.counter, context, now)?, goal);
        let own = self.clock.map();
        let widened = self.handover.as_mut().and_then(|it| it.widen(&own));
        self.handover.take_if(|_| widened.is_none());
        // Deadlines round to earlier.
        let after = |span| match self.counter {
            ClockId::Cpu => Some((confirmed + span).rename()),
            adapter => {
                let (to_adapter, _) = context.clocks.maps(adapter)?;
                Some(to_adapter.bound_at(confirmed + span)?.earliest.rename())
            }
        };
        let is_in_handover = self.handover.is_some();
        self.lease_end = confirmed + lease.length;
        let raised =
            (self.allowance.as_mut()).and_then(|it| it.left(self.lease_end, is_in_handover, rules));
        let promise = Promise {
            map: widened.unwrap_or(own).checked()?,
            confirmed: after(0)?,
            lease_end: after(lease.length)?,
            expires: after(own_rules.max_age)?,
            allowance: raised.unwrap_or(own_rules.allowance()),
        };
        self.origin.election = heritage::election(&context.roster);
        let relay = Relay {
            clock: self.clock_id,
            is_in_handover,
            gives_notice: lease.gives_notice,
            ..Relay::new(self.origin, 0, promise)
        };
        View::new(&relay, None, self.counter, &context.clocks)
    }
}

/// What `counter` reads at `now`.
fn local(counter: ClockId, context: &Context, now: Time<Cpu>) -> Option<Time<Local>> {
    match counter {
        ClockId::Cpu => Some(now.rename()),
        adapter => Some(
            context
                .clocks
                .maps(adapter)?
                .0
                .estimate_at(now)
                .rounded()
                .rename(),
        ),
    }
}
