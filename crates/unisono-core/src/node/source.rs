//! Where a host's cluster time comes from: its own reign, or the best of the peers it follows.

use super::links::Links;
use super::plan::{Plan, Search};
use super::reign::Reign;
use super::{Event, Origin, View, mesh};
use crate::bridge::Bridge;
use crate::link::Host;
use crate::root::{Mandate, RootClock};
use crate::roster::{HostId, Roster};
use crate::time::{Cpu, MILLISECOND, SECOND, System, Time, nanos};
use crate::timeline;

/// After this long without news, a host looks for time anywhere. A failover takes less.
const LONG_SILENCE: i64 = 3 * SECOND;
/// How long past the warm-up an elected root waits for time that seems to survive somewhere.
const PATIENCE: i64 = 2 * SECOND;
/// The term of a cluster's first root.
const FIRST_TERM: u64 = 2;

/// What a refresh has to go on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Surroundings<'a> {
    pub roster: &'a Roster,
    pub links: &'a Links,
    pub bridge: Option<&'a Bridge>,
    pub now: Time<Cpu>,
    /// What the system clock read then.
    pub system: Time<System>,
}

/// A peer whose time is certainly behind what this host has served.
#[derive(Clone, Copy, Debug)]
pub(super) struct Laggard {
    pub peer: HostId,
    /// By how much, at most.
    pub by_ns: i64,
    seen: Time<Cpu>,
}

impl Laggard {
    fn between(held: &View, new: &View) -> Option<Self> {
        let seen = new.cpu.map.at.max(held.cpu.map.at);
        let (old, bound) = held.cpu.bound_at(seen).zip(new.cpu.bound_at(seen))?;
        let is_promised = held.origin.timeline == new.origin.timeline && seen < held.cpu.expires;
        (is_promised && bound.latest < old.earliest).then_some(Self {
            peer: new.parent?,
            by_ns: old.latest - bound.earliest,
            seen,
        })
    }
}

#[derive(Debug, Default)]
pub(super) struct Source {
    pub plan: Plan,
    pub view: Option<View>,
    /// Whether the view served at the last refresh. A host relays time only while it serves it.
    pub serving: bool,
    pub skips_wait: bool,
    pub recalled_max_age: Option<i64>,
    reign: Option<Reign>,
    /// The term of the last reign. A term has one at most, so that its confirmations stand for one.
    reigned_in: Option<u64>,
    /// The system clock at the first refresh, for its rate.
    first: Option<(Time<Cpu>, Time<System>)>,
    /// How far another path contradicts the one in use.
    disagreement: i64,
    /// A new edge has no history to cross, so only the held view shows this. The bound covers both
    /// for a while, in which the peer is told.
    pub laggard: Option<Laggard>,
    own_counter_suspect: bool,
}

impl Source {
    /// The peer that the present view came from.
    pub fn in_use(&self) -> Option<HostId> {
        self.view.and_then(|view| view.parent)
    }

    pub fn is_root(&self) -> bool {
        self.reign.is_some()
    }

    /// Whether this host has stopped being the root within the term of `mandate`.
    pub fn has_spent(&self, mandate: &Mandate) -> bool {
        !self.is_root() && self.reigned_in == Some(mandate.term)
    }

    pub fn abdicate(&mut self) {
        self.reign = None;
    }

    /// The adapter's counter is gone, and a reign on it with it.
    pub fn forget_adapter(&mut self) {
        self.view.iter_mut().for_each(|view| view.adapter = None);
        self.reign.take_if(|reign| reign.on_adapter);
    }

    /// Takes up a new relay from the host being followed at once, so that hops add little age.
    pub fn relayed(&mut self, peer: HostId, links: &Links, bridge: Option<&Bridge>) {
        let Some(held) = self
            .view
            .filter(|view| view.parent == Some(peer) && !self.is_root())
        else {
            return;
        };
        let through = links
            .edge(peer)
            .and_then(|edge| View::through(peer, edge, bridge));
        self.adopt(through.filter(|view| view.origin.timeline == held.origin.timeline));
    }

    pub fn refresh(
        &mut self,
        mandate: Option<Mandate>,
        host: &mut Host,
        around: &Surroundings<'_>,
    ) {
        let Surroundings {
            roster, links, now, ..
        } = *around;
        self.first.get_or_insert((now, around.system));
        self.reign
            .take_if(|reign| mandate.is_none_or(|mandate| mandate.term != reign.origin.term));
        self.view
            .iter_mut()
            .for_each(|view| view.extend_to_adapter(around.bridge));
        self.watch_own_counter(host, around);
        self.laggard.take_if(|laggard| now - laggard.seen > SECOND);
        if !self.is_root() {
            let view = self.choose(host, around);
            self.adopt(view);
            let unspent = mandate.filter(|mandate| !self.has_spent(mandate));
            self.reign = unspent.and_then(|mandate| self.accede(&mandate, host, around));
        }
        if let Some((reign, mandate)) = self.reign.as_mut().zip(mandate) {
            self.reigned_in = Some(mandate.term);
            let view = reign.promise(&mandate, around);
            self.disagreement = 0;
            self.adopt(view);
        }
        self.serving = self
            .view
            .is_some_and(|view| view.cpu.serves_at(now, &roster.settings().holdover));

        // A timeline that can no longer be taken over within the widest bound has not survived.
        self.reign
            .take_if(|reign| reign.is_taking_over() && !self.serving);

        if let Some(view) = self
            .view
            .as_mut()
            .filter(|_| !self.plan.neighbors.is_empty())
        {
            view.correction = mesh::next_correction(
                view,
                self.plan
                    .neighbors
                    .iter()
                    .filter_map(|&peer| links.edge(peer)),
            );
            if self.reign.is_some() {
                view.root_correction = view.correction;
            }
        }
        host.hello.has_time = self.serving;
        self.plan
            .consider_survivors(links.peers_with_time().filter(|_| !self.serving));
        self.plan.search(
            self.search(mandate.is_some(), around),
            roster,
            host.id,
            &mut host.rng,
            now,
        );
        self.replan(roster, host.id);
    }

    pub fn replan(&mut self, roster: &Roster, host: HostId) {
        let known = self
            .view
            .map(|view| view.origin.root)
            .filter(|&root| roster.place(root).is_some());
        self.plan.update(
            roster,
            host,
            known.unwrap_or(roster.members()[0].id),
            self.in_use(),
        );
    }

    fn adopt(&mut self, view: Option<View>) {
        // Old evidence that comes back from further away went round a loop, and only got wider.
        let looped = |view: &View| {
            self.view.is_some_and(|held| {
                view.depth > held.depth && view.cpu.confirmed <= held.cpu.confirmed
            })
        };
        let Some(mut view) = view.filter(|view| !looped(view)) else {
            return;
        };
        view.correction = self
            .view
            .map_or(view.root_correction, |held| held.correction);
        let laggard = self.view.and_then(|held| Laggard::between(&held, &view));
        self.laggard = self.laggard.or(laggard);
        let lag = self.laggard.map_or(0, |laggard| laggard.by_ns);
        self.view = Some(view.widened(self.disagreement.max(lag)));
    }

    /// The parent, unless another peer's evidence is an epoch newer.
    fn choose(&mut self, host: &mut Host, around: &Surroundings<'_>) -> Option<View> {
        let (settings, now, held) = (around.roster.settings(), around.now, self.view);
        let views = &mut Vec::from_iter(
            self.plan
                .sources
                .iter()
                .filter_map(|&peer| View::through(peer, around.links.edge(peer)?, around.bridge)),
        );
        let newest = views
            .iter()
            .map(|view| view.cpu.confirmed)
            .chain(held.map(|held| held.cpu.confirmed))
            .max()?;
        let in_use = views
            .iter()
            .find(|view| held.is_some_and(|held| held.parent == view.parent))
            .copied();
        views.retain(|view| {
            newest - view.cpu.confirmed <= nanos(settings.estimator.epoch)
                && view.cpu.serves_at(now, &settings.holdover)
        });

        // Evidence that went round a loop comes back no newer, and from further away.
        let is_news = |view: &View| held.is_none_or(|held| view.cpu.confirmed > held.cpu.confirmed);
        let is_nearer = |view: &View| {
            held.is_some_and(|held| view.depth <= held.depth && view.origin == held.origin)
        };
        let parent = views
            .iter()
            .find(|view| view.parent == self.plan.parent && (is_news(view) || is_nearer(view)));
        let staying =
            in_use.filter(|view| newest - view.cpu.confirmed <= nanos(settings.estimator.epoch));
        let other = views
            .iter()
            .filter(|view| is_news(view))
            .min_by_key(|view| view.depth);
        // A view that is in doubt must still replace the held one, which it has just discredited.
        let chosen = parent.copied().or(staying).or(other.copied()).or(in_use)?;

        let bound = chosen.cpu.bound_at(now)?;
        let contradictions = views
            .iter()
            .filter(|view| view.origin.timeline == chosen.origin.timeline)
            .filter_map(|view| {
                let other = view
                    .cpu
                    .bound_at(now)
                    .filter(|other| other.gap(bound) > 0)?;
                Some((
                    other
                        .gap(bound)
                        .saturating_add(other.latest - other.earliest),
                    view.parent?,
                ))
            });
        let worst = contradictions.max();
        if let (Some((by_ns, other)), Some(peer), 0) = (worst, chosen.parent, self.disagreement) {
            host.events
                .push_back(Event::PathsDisagree { peer, other, by_ns });
        }
        self.disagreement = worst.map_or(0, |(by_ns, _)| by_ns);
        Some(chosen)
    }

    /// Begins a reign, once every earlier lease is over: on the surviving timeline, else on a new one.
    fn accede(
        &mut self,
        mandate: &Mandate,
        host: &mut Host,
        around: &Surroundings<'_>,
    ) -> Option<Reign> {
        let Surroundings {
            roster, links, now, ..
        } = *around;
        let settings = roster.settings();
        let (lease, warm_up, waited) = (
            settings.lease(),
            nanos(settings.estimator.warm_up),
            now - mandate.elected,
        );
        if !mandate.may_take_over(now, lease) {
            return None;
        }
        // The old root timed its lease on its own counter, which may be the slower one.
        let leases_over = waited > lease + lease / 32
            && self
                .view
                .is_none_or(|view| now > view.cpu.lease_end + MILLISECOND);
        let patient = waited < lease + warm_up + PATIENCE;
        let adapter_warming = around
            .bridge
            .is_some_and(|bridge| bridge.to_cpu().is_none());
        if !(leases_over || self.skips_wait) || adapter_warming && patient {
            return None;
        }

        let origin = |timeline| Origin {
            timeline,
            root: host.id,
            term: mandate.term,
            council: roster.council_id(),
        };
        let ours = |origin: &Origin| origin.council == roster.council_id();
        if let Some(view) = self
            .view
            .filter(|view| ours(&view.origin) && view.cpu.serves_at(now, &settings.holdover))
        {
            return Reign::inherit(origin(view.origin.timeline), mandate, &view, around);
        }
        let heard_of_time = |&peer: &HostId| {
            links.edge(peer).is_some_and(|edge| {
                now - edge.relay_heard < SECOND
                    && edge.relay.is_some_and(|relay| ours(&relay.origin))
            })
        };
        let first = self
            .first
            .filter(|&(began, _)| now - began >= warm_up.max(1))?;
        // After the first election there has been a timeline, and a silent host may still have it.
        let is_silent = |&peer: &HostId| {
            links
                .edge(peer)
                .is_none_or(|edge| now - edge.heard >= SECOND)
        };
        let may_have_time =
            |peer| heard_of_time(peer) || mandate.term > FIRST_TERM && is_silent(peer);
        let just_met = links
            .peers_with_time()
            .any(|peer| links.edge(peer).is_none_or(|edge| edge.relay.is_none()));
        if patient && (just_met || self.plan.sources.iter().any(may_have_time)) {
            return None;
        }
        let system_rate = RootClock::system_rate(
            (first.0.rename(), first.1),
            (now.rename(), around.system),
            0.0,
        );
        let (random, start) = (host.rng.u64(..), Time::new(around.system.nanos()));
        let id = timeline::new_id(random, start, self.old_max_age(mandate, around));
        Reign::found(origin(id), system_rate.unwrap_or(0.0), around)
    }

    /// How long other hosts may still hold over on an earlier timeline, if there may have been one.
    fn old_max_age(&self, mandate: &Mandate, around: &Surroundings<'_>) -> Option<i64> {
        let held = self.view.map(|view| view.cpu.expires - view.cpu.confirmed);
        let known = held.max(self.recalled_max_age);
        let suspected = mandate.term > FIRST_TERM || around.links.peers_with_time().count() > 0;
        let own = nanos(around.roster.settings().holdover.max_age);
        ((known.is_some() || suspected) && around.roster.members().len() > 1)
            .then(|| own.max(known.unwrap_or(0)))
    }

    /// When every edge contradicts itself at once, it is this host's counter that broke. A follower's
    /// bound already covers that. The root's must be made to, and its promises must stop. A root
    /// with fewer than two edges learns it from its followers.
    fn watch_own_counter(&mut self, host: &mut Host, around: &Surroundings<'_>) {
        let live = self
            .plan
            .sources
            .iter()
            .filter_map(|&peer| around.links.edge(peer))
            .filter(|edge| around.now - edge.heard < SECOND);
        let (edges, least) = live.fold((0, Some(i64::MAX)), |(edges, least), edge| {
            (edges + 1, least.min(edge.tracker.doubt()))
        });
        let told = (around.links.told_behind(around.now - SECOND))
            .filter(|_| self.is_root() || self.own_counter_suspect);
        let by_ns = least.filter(|_| edges >= 2).or(told);
        if let (Some(by_ns), false) = (by_ns, self.own_counter_suspect) {
            host.events.push_back(Event::CounterJumped { by_ns });
            self.view = self.view.map(|view| view.widened(by_ns));
            self.abdicate();
        }
        self.own_counter_suspect = by_ns.is_some();
    }

    fn search(&self, elected: bool, around: &Surroundings<'_>) -> Option<Search> {
        let news = self
            .view
            .map(|view| view.cpu.confirmed)
            .or(self.first.map(|(began, _)| began))?;
        let (age, epoch) = (
            around.now - news,
            nanos(around.roster.settings().estimator.epoch),
        );
        let silent = |peer: Option<HostId>| {
            peer.and_then(|peer| around.links.edge(peer))
                .is_none_or(|edge| around.now - edge.heard > epoch)
        };
        if self.is_root() {
            None
        } else if age > LONG_SILENCE.max(4 * epoch) || elected && !self.serving {
            Some(Search::Anywhere)
        } else {
            (self.view.is_some()
                && age > epoch
                && silent(self.plan.parent)
                && silent(self.plan.backup))
            .then_some(Search::Nearer)
        }
    }
}
