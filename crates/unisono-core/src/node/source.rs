//! Where this host's time comes from: the election, and then a peer or its own clock as the root.

use std::sync::Arc;

use fastrand::Rng;

use crate::base::host::HostId;
use crate::base::promise::State;
use crate::base::stamp::LocalStamp;
use crate::base::time::{Cpu, SECOND, System, Time};
use crate::clocks::Clocks;
use crate::context::{Context, Standing};
use crate::election::{Election, Health};
use crate::membership::roster::Roster;
use crate::membership::voters::Membership;
use crate::root::{Goal, Root};
use crate::selection::{Candidates, Selector};
use crate::utc::References;
use crate::wire::ProbeRecord;

type Now = (Time<Cpu>, Time<System>);

#[derive(Debug)]
pub(super) struct Source {
    pub election: Election,
    pub selector: Selector,
    pub candidates: Candidates,
    pub root: Root,
    pub references: References,
    /// What the roster's candidates were taken from.
    membership: Option<Membership>,
}

impl Source {
    pub fn new(election: Election) -> Self {
        Self {
            election,
            selector: Selector::default(),
            candidates: Candidates::default(),
            root: Root::default(),
            references: References::default(),
            membership: None,
        }
    }

    pub fn standing(&self) -> Standing<'_> {
        self.selector.standing(self.root.is_active())
    }

    /// Takes a record of a probe that arrived with `stamp`. Returns whether the election must be flushed.
    pub fn receive(
        &mut self,
        (peer, record, stamp): (HostId, ProbeRecord, Option<LocalStamp>),
        (roster, clocks): (&Roster, &Clocks),
        now: Time<Cpu>,
    ) -> bool {
        match record {
            ProbeRecord::Election(it) if it.kind.is_request() && self.candidates.refuses(peer) => {}
            ProbeRecord::Election(message) => self.election.receive(peer, &message, now),
            ProbeRecord::Announcement(theirs) => self.election.hear(peer, theirs, roster, now),
            ProbeRecord::Utc(reports) => {
                for report in reports.into_iter().flatten() {
                    self.references.receive(peer, report, roster, now);
                }
            }
            ProbeRecord::SystemClock(report) => {
                let arrived = stamp.and_then(|it| clocks.on_cpu(it)).unwrap_or(now);
                self.root.system_clocks.receive(peer, report, arrived);
            }
            _ => {}
        }
        matches!(
            record,
            ProbeRecord::Election(_) | ProbeRecord::Announcement(_)
        )
    }

    /// Lets the election act on all that has come, and posts what it has to say.
    pub fn flush(&mut self, context: &mut Context, now: Time<Cpu>) {
        self.follow_membership(context);
        self.election.settle(&context.roster, now);
        self.follow_membership(context);
        context.links.announce(self.election.announcement(now), now);
        for (peer, message) in self.election.flush() {
            context.links.post(peer, ProbeRecord::Election(message));
        }
    }

    fn follow_membership(&mut self, context: &mut Context) {
        let membership = self.election.membership();
        let essence =
            |it: Option<Membership>| it.map(|it| (it.cluster, it.voters, it.learner, it.rules));
        let old = std::mem::replace(&mut self.membership, membership);
        if essence(old) != essence(membership) {
            let roster = Arc::new(context.roster.with_membership(membership.as_ref()));
            if roster.cluster() != old.map(|it| it.cluster) {
                self.root.step_down();
            }
            self.election.note_contacts(&roster);
            context.links.own.roster = roster.clone();
            context.roster = roster;
        }
    }

    /// Call once a slice, after the links have been fitted. `bound_of` gives the bound of a synced host.
    pub fn refresh(
        &mut self,
        (is_starved, bound_of): (bool, impl Fn(HostId) -> Option<i64>),
        context: &mut Context,
        rng: &mut Rng,
        now: Now,
    ) {
        let (roster, standing) = (&context.roster, self.standing());
        let served = standing.view.filter(|_| standing.is_serving);
        let time = served.map_or(now.1.nanos(), |view| {
            view.cpu.map.estimate_at(now.0).whole.nanos()
        });
        let second = time.div_euclid(SECOND) as u32;
        let synced = served.filter(|_| standing.state(roster, now.0) == State::Synced);
        let health = Health {
            has_time: standing.view.is_some(),
            is_starved,
            root_in: self.root.term(),
            keeps_own_rules: standing.view.is_some_and(|view| {
                let (left, own) = (view.cpu.allowance, roster.settings().failover.allowance());
                view.origin.root == context.id && left.rate >= own.rate && left.ramp >= own.ramp
            }),
            synced: synced.map(|view| (view.origin.cluster(), second)),
            second: Some(second),
        };
        (self.election).tick((self.root.spent_term(), health), bound_of, roster, now.0);
        let founders = roster.founders().filter(|_| health.root_in.is_some());
        self.selector.plan.prospects.clear();
        (self.selector.plan.prospects).extend(self.election.prospects().chain(founders));
        self.flush(context, now.0);
        self.take_time(context, rng, now);
        let view = self.selector.standing(false).view;
        self.candidates.judge(view, context, now.0);
        let is_serving = self.standing().is_serving;
        let served = self.selector.served().filter(|_| is_serving);
        self.root
            .system_clocks
            .refresh(served.as_ref(), context, now);
        self.references.refresh(served, context, now.0);
    }

    /// A reading widens with its age, so it waits for no refresh.
    pub fn pass_on_utc(&mut self, context: &mut Context, now: Time<Cpu>) {
        let (parent, sources) = (self.standing().parent, &self.selector.plan.sources);
        self.references.pass_on(parent, sources, context, now);
    }

    /// What the root steers toward: UTC, or else the candidates' system clocks.
    fn goal(&self, now: Time<Cpu>) -> Option<Goal> {
        let view = self.standing().view.filter(|_| self.root.is_active())?;
        let (own, utc) = (&view.cpu.map, self.references.goal());
        let toward_utc = utc.map(|utc| Goal {
            ahead_ns: (utc.map.estimate_at(now).whole.rename() - own.estimate_at(now).whole) as f64,
            rate: utc.map.rate - own.rate,
        });
        toward_utc.or_else(|| self.root.system_clocks.goal(view.origin.timeline))
    }

    /// From the best peer, or as the root from its own clock.
    fn take_time(&mut self, context: &mut Context, rng: &mut Rng, (now, system): Now) {
        let goal = self.goal(now);
        let (selector, root, lease) = (&mut self.selector, &mut self.root, self.election.lease());
        root.check_lease(lease, now);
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
            selector.lead(root.promise(&lease, goal, context, now));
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
