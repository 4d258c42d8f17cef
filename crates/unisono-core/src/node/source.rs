//! Where this host's time comes from: the election, and then a peer or its own clock as the root.

use fastrand::Rng;

use crate::base::host::HostId;
use crate::base::time::{Cpu, System, Time};
use crate::context::{Context, Standing};
use crate::election::{Election, Health};
use crate::root::Root;
use crate::selection::{Candidates, Selector};
use crate::wire::{ElectionMessage, ProbeRecord};

type Now = (Time<Cpu>, Time<System>);

#[derive(Debug)]
pub(super) struct Source {
    pub election: Election,
    pub selector: Selector,
    pub candidates: Candidates,
    pub root: Root,
}

impl Source {
    pub fn new(election: Election) -> Self {
        Self {
            election,
            selector: Selector::default(),
            candidates: Candidates::default(),
            root: Root::default(),
        }
    }

    pub fn standing(&self) -> Standing<'_> {
        self.selector.standing(self.root.is_active())
    }

    pub fn receive(&mut self, peer: HostId, message: &ElectionMessage, now: Time<Cpu>) {
        if !(message.kind.is_request() && self.candidates.refuses(peer)) {
            self.election.receive(peer, message, now);
        }
    }

    /// Posts the election's messages.
    pub fn flush(&mut self, context: &mut Context) {
        for (peer, message) in self.election.flush() {
            context.links.post(peer, ProbeRecord::Election(message));
        }
    }

    /// Call once a slice, after the links have been fitted.
    pub fn refresh(&mut self, is_starved: bool, context: &mut Context, rng: &mut Rng, now: Now) {
        let health = Health {
            has_time: self.standing().view.is_some(),
            is_starved,
        };
        self.election.tick(self.root.spent_term(), health, now.0);
        self.flush(context);
        self.take_time(context, rng, now);
        let view = self.selector.standing(false).view;
        self.candidates.judge(view, context, now.0);
    }

    /// From the best peer, or as the root from its own clock.
    fn take_time(&mut self, context: &mut Context, rng: &mut Rng, (now, system): Now) {
        let (selector, root, lease) = (&mut self.selector, &mut self.root, self.election.lease());
        root.check_lease(lease, (now, system));
        if selector.check_counter(root.is_active(), context, now) {
            root.step_down();
        }
        if !root.is_active() {
            selector.follow(context, now);
            if let Some(lease) = &lease {
                let held = selector.inheritable(context, now);
                let followed = (held.as_ref(), &*selector.plan.sources);
                root.try_to_take_over(lease, followed, context, rng, (now, system));
            }
        }
        if let Some(lease) = lease.filter(|_| root.is_active()) {
            selector.lead(root.promise(&lease, context, (now, system)));
        }
        context.links.own.hello.has_time = selector.judge(context, now);
        if !context.links.own.hello.has_time {
            root.abandon_handover();
        }
        selector.plan_ahead((lease.is_some(), root.is_active()), context, rng, now);
        if let Some((peer, by_ns)) = selector.laggard() {
            context.links.post(peer, ProbeRecord::FellBehind { by_ns });
        }
    }
}
