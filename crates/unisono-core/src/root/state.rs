//! When an elected host takes over, on which timeline, and when it steps down.

use fastrand::Rng;

use super::clock::Goal;
use super::heritage::{self, is_related, may_continue};
use super::system::SystemClocks;
use super::term::{Now, Term};
use crate::base::host::HostId;
use crate::base::promise::Origin;
use crate::base::stamp::ClockId;
use crate::base::time::{Cpu, MILLISECOND, SECOND, Time, nanos};
use crate::base::timeline;
use crate::clocks::View;
use crate::context::Context;
use crate::election::{Lease, hold};
use crate::link::Edge;

/// How long past the warm-up an elected root waits for time that seems to survive somewhere, or for more candidates' clocks.
const PATIENCE: i64 = 2 * SECOND;
/// The term of a cluster's first root.
const FIRST_TERM: u64 = 2;

#[derive(Debug, Default)]
pub(crate) struct Root {
    /// None unless this host is the root.
    term: Option<Term>,
    /// The term that ended only because this host was no longer elected.
    interrupted: Option<Term>,
    /// The last term in which it was the root. It takes over once a term at most, so that the confirmations
    /// of a term stand for one clock.
    last_term: Option<u64>,
    /// The first refresh, from which the system clock's rate is measured.
    first: Option<Time<Cpu>>,
    pub system_clocks: SystemClocks,
    /// The `holdover.max_age` of a timeline that an earlier daemon had, if one did.
    pub old_max_age: Option<i64>,
    /// Makes it unsound: it takes over while the old lease runs.
    pub skips_wait: bool,
}

impl Root {
    pub fn is_active(&self) -> bool {
        self.term.is_some()
    }

    /// The term in which this host is the root, if it is.
    pub fn term(&self) -> Option<u64> {
        self.term.as_ref().map(|term| term.origin.term)
    }

    /// The term in which this host last stepped down, unless it is the root.
    pub fn spent_term(&self) -> Option<u64> {
        self.last_term.filter(|_| !self.is_active())
    }

    /// Gives up its clock for good.
    pub fn step_down(&mut self) {
        (self.term, self.interrupted) = (None, None);
    }

    /// An adapter's counter is gone, and any cluster time that ran on it.
    pub fn forget_adapter(&mut self, port: u8) {
        for term in [&mut self.term, &mut self.interrupted] {
            term.take_if(|term| term.counter == ClockId::Adapter(port));
        }
    }

    /// Begins a refresh, and steps down unless this host is still elected in the same term.
    pub fn check_lease(&mut self, lease: Option<Lease>, now: Time<Cpu>) {
        self.first.get_or_insert(now);
        let is_over = |term: &mut Term| lease.is_none_or(|lease| lease.term != term.origin.term);
        if let Some(term) = self.term.take_if(is_over) {
            self.interrupted = Some(term);
        }
    }

    /// Gives up a handover whose bound is too wide to serve. That timeline has not survived.
    pub fn abandon_handover(&mut self) {
        self.term.take_if(|term| term.is_in_handover());
    }

    /// Steers, and makes a new promise if the lease still runs.
    pub fn promise(
        &mut self,
        lease: &Lease,
        goal: Option<Goal>,
        context: &Context,
        now: Time<Cpu>,
    ) -> Option<View> {
        self.term.as_mut()?.promise(lease, goal, context, now)
    }

    /// Takes over, if it is time to. `held` is this host's time, and `sources` are the peers that it follows.
    pub fn try_to_take_over(
        &mut self,
        lease: &Lease,
        followed: (Option<&View>, &[HostId]),
        context: &Context,
        rng: &mut Rng,
        now: Now,
    ) {
        self.term = self.next_term(lease, followed, context, rng, now);
        if self.is_active() {
            self.last_term = Some(lease.term);
        }
    }

    /// Begins once every earlier lease is over: on the surviving timeline, else on a new one.
    fn next_term(
        &mut self,
        lease: &Lease,
        (held, sources): (Option<&View>, &[HostId]),
        context: &Context,
        rng: &mut Rng,
        instant @ (now, _): Now,
    ) -> Option<Term> {
        let (roster, links) = (&context.roster, &context.links);
        let settings = roster.settings();
        let (length, warm_up) = (roster.rules().lease, nanos(settings.estimator.warm_up));
        let waited = now - lease.elected;
        let are_leases_over =
            waited > hold(length) && held.is_none_or(|view| now > view.cpu.lease_end + MILLISECOND);
        let is_patient = waited < length + warm_up + PATIENCE;
        if self.last_term == Some(lease.term)
            || !lease.may_take_over(now)
            || !(are_leases_over || self.skips_wait)
            || is_patient && context.clocks.is_warming()
        {
            return None;
        }

        // If no other root came between, its own clock is still cluster time, however long ago that was.
        let own = self.interrupted.take();
        let is_next = |own: &Term| {
            lease.term == own.origin.term + 1 || lease.unrivaled_since <= own.lease_end
        };
        if let Some(mut own) = own.filter(is_next) {
            own.origin.term = lease.term;
            return Some(own);
        }

        let clock_id = rng.u32(1..);
        let origin = |timeline| {
            let origin = Origin {
                timeline,
                root: context.id,
                term: lease.term,
                election: heritage::election(roster),
            };
            (origin, clock_id)
        };
        let is_ours = |origin: &Origin| is_related(origin, roster);
        let survives = |it: &&View| {
            may_continue(it, lease, roster, now) && it.cpu.serves_at(now, &settings.holdover)
        };
        if let Some(view) = held.filter(survives) {
            let origin = origin(view.origin.timeline);
            return Term::inherit(origin, lease, view, context, instant);
        }

        self.first.filter(|&first| now - first >= warm_up.max(1))?;
        let may_have_time = |&peer: &HostId| {
            let edge = links.edge(peer);
            let relay = edge.and_then(Edge::standing_relay);
            // After the first election there has been a timeline, and a silent host may still have it.
            relay.is_some_and(|relay| is_ours(&relay.origin))
                || lease.term > FIRST_TERM && edge.is_none_or(|edge| !edge.is_heard(now))
        };
        let has_just_met = |peer| links.edge(peer).is_none_or(|edge| edge.relay.is_none());
        let (median, is_settled) = self.system_clocks.median(context, instant);
        if is_patient
            && (!is_settled
                || links.peers_with_time().any(has_just_met)
                || sources.iter().any(may_have_time))
        {
            return None;
        }
        let rate = self.system_clocks.rate(context);
        let old_max_age = self.old_max_age(lease, held, context);
        // A timeline that may not be continued is still the best guess of the time.
        let related =
            held.filter(|it| is_ours(&it.origin) && it.cpu.serves_at(now, &settings.holdover));
        let value = related.map_or(median.rename(), |it| it.cpu.map.estimate_at(now).rounded());
        let id = timeline::new_id(rng.u64(..), value, old_max_age);
        Term::found(origin(id), (value, rate.unwrap_or(0.0)), context, instant)
    }

    /// How long other hosts may still hold over on an earlier timeline, if there may have been one.
    fn old_max_age(&self, lease: &Lease, held: Option<&View>, context: &Context) -> Option<i64> {
        let held = held.map(|view| view.cpu.expires - view.cpu.confirmed);
        let known = held.max(self.old_max_age);
        let suspected = lease.term > FIRST_TERM || context.links.peers_with_time().count() > 0;
        let own = context.roster.rules().max_age;
        ((known.is_some() || suspected) && context.roster.members().len() > 1)
            .then(|| own.max(known.unwrap_or(0)))
    }
}
