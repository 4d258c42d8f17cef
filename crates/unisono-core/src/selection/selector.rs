//! The choice among the peers that a host follows, and the time that it then holds.

use std::collections::VecDeque;

use fastrand::Rng;

use super::grades::{Grades, is_much_worse};
use super::held::Held;
use super::mesh;
use super::plan::{Plan, Search};
use crate::base::host::HostId;
use crate::base::promise::Relay;
use crate::base::settings::Role;
use crate::base::stamp::ClockId;
use crate::base::time::{Cpu, SECOND, Time, nanos};
use crate::clocks::View;
use crate::context::{Context, Standing};

/// After this long without news, a host looks for time anywhere. A failover takes less.
const LONG_SILENCE: i64 = 3 * SECOND;

/// What the choice of a source reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SelectionEvent {
    /// The bounds through two peers do not meet. The one served now covers both.
    PathsDisagree {
        /// The peer being followed.
        peer: HostId,
        /// The other.
        other: HostId,
        /// How much wider that makes it.
        by_ns: i64,
    },
    /// This host's own counter stepped, paused or changed its rate: the constraints of all its edges
    /// crossed at once, or most of its followers say so.
    CounterJumped {
        /// By how much, at least.
        by_ns: i64,
    },
}

/// A peer whose time is certainly behind what this host has served.
#[derive(Clone, Copy, Debug)]
struct Laggard {
    peer: HostId,
    /// By how much, at most.
    by_ns: i64,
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
pub(crate) struct Selector {
    pub plan: Plan,
    held: Held,
    grades: Grades,
    /// Whether the view served at the last refresh. A host relays time only while it serves it.
    is_serving: bool,
    /// When the first refresh was.
    began: Option<Time<Cpu>>,
    /// How far another path contradicts the one in use.
    disagreement: i64,
    /// A new edge has no history to contradict, so only the held view shows that its peer is behind.
    /// The bound covers both for a second, in which the peer is told.
    laggard: Option<Laggard>,
    is_counter_suspect: bool,
    pub events: VecDeque<SelectionEvent>,
}

impl Selector {
    /// The time that this host holds, and whom it follows.
    pub fn standing(&self, is_root: bool) -> Standing<'_> {
        Standing {
            view: self.held.view.as_ref(),
            is_serving: self.is_serving,
            is_root,
            parent: self.in_use().or(self.plan.parent).filter(|_| !is_root),
        }
    }

    /// The same for this host's readers, who get an earlier root's promise while that is narrower.
    pub fn served(&self) -> Option<View> {
        self.held.served()
    }

    /// What this host would continue as the root: the last root's time, unless that is too wide.
    pub fn inheritable(&self, context: &Context, now: Time<Cpu>) -> Option<View> {
        let holdover = &context.roster.settings().holdover;
        let last = self
            .held
            .view
            .filter(|view| view.cpu.serves_at(now, holdover));
        last.or(self.served())
    }

    /// Whether `peer` has given much worse time than another source for seconds.
    pub fn is_poor(&self, peer: HostId) -> bool {
        self.grades.is_poor(peer)
    }

    /// The peer that the present view came from.
    fn in_use(&self) -> Option<HostId> {
        self.held.view.as_ref()?.parent
    }

    pub fn role(&self, peer: HostId) -> Option<Role> {
        self.plan.role(peer, self.in_use())
    }

    /// A peer that must be told that its clock has fallen behind, and by how much.
    pub fn laggard(&self) -> Option<(HostId, i64)> {
        self.laggard.map(|laggard| (laggard.peer, laggard.by_ns))
    }

    /// Holds over on an earlier daemon's time, if that still serves.
    pub fn resume(&mut self, last: &Relay<Cpu>, context: &Context, now: Time<Cpu>) {
        let relay = last.passed_on(last.depth, last.promise.rename());
        self.held.view = View::new(&relay, None, ClockId::Cpu, &context.clocks)
            .filter(|view| view.cpu.serves_at(now, &context.roster.settings().holdover));
        self.replan(context);
    }

    pub fn forget_adapter(&mut self, port: u8) {
        self.held.forget_adapter(port);
    }

    /// Takes up a new relay from the host being followed at once, so that hops add little age.
    pub fn relayed(&mut self, peer: HostId, context: &Context) {
        if let Some(held) = self.held.view.filter(|view| view.parent == Some(peer)) {
            let view = context.view_through(peer);
            self.adopt(view.filter(|view| view.origin.timeline == held.origin.timeline));
        }
    }

    /// Begins a refresh. Returns whether this host's counter has just been found to have jumped.
    ///
    /// When every edge contradicts itself at once, it is this host's counter that broke. A follower's
    /// bound already covers that. The root's must be made to, and its promises must stop. A root
    /// with fewer than two edges learns it from its followers.
    pub fn check_counter(&mut self, is_root: bool, context: &Context, now: Time<Cpu>) -> bool {
        self.began.get_or_insert(now);
        self.laggard.take_if(|laggard| now - laggard.seen > SECOND);

        let live = (self.plan.sources.iter())
            .filter_map(|&peer| context.links.edge(peer))
            .filter(|edge| edge.is_heard(now));
        let (edges, least) = live.fold((0, Some(i64::MAX)), |(edges, least), edge| {
            (edges + 1, least.min(edge.tracker.doubt()))
        });
        let told = context.links.told_behind(now - SECOND);
        let told = told.filter(|_| is_root || self.is_counter_suspect);
        let by_ns = least.filter(|_| edges >= 2).or(told);
        let was_suspect = std::mem::replace(&mut self.is_counter_suspect, by_ns.is_some());
        let Some(by_ns) = by_ns.filter(|_| !was_suspect) else {
            return false;
        };
        self.events
            .push_back(SelectionEvent::CounterJumped { by_ns });
        self.held.view = self.held.view.map(|view| view.widened(by_ns));
        true
    }

    /// Takes the time of the best peer.
    pub fn follow(&mut self, context: &Context, now: Time<Cpu>) {
        let cost = |peer| {
            let edge = context.links.edge(peer)?;
            let upstream = edge.standing_relay()?.promise.map.bound.half_width();
            Some(edge.cost(now)?.saturating_add(upstream))
        };
        (self.grades).update(self.plan.sources.iter().copied(), cost, 0);
        let view = self.best(context, now);
        self.adopt(view);
    }

    /// Takes this host's own time as the root, if it has made a new promise.
    pub fn lead(&mut self, view: Option<View>) {
        self.disagreement = 0;
        self.adopt(view);
    }

    /// Decides whether the time that was just taken may be served.
    pub fn judge(&mut self, context: &Context, now: Time<Cpu>) -> bool {
        let holdover = &context.roster.settings().holdover;
        self.held.age(holdover, now);
        self.is_serving = (self.held.view).is_some_and(|view| view.cpu.serves_at(now, holdover));
        self.is_serving
    }

    /// Ends a refresh: corrects the estimate by a mesh's loops, and chooses whom to follow next.
    pub fn plan_ahead(
        &mut self,
        (is_elected, is_root): (bool, bool),
        context: &Context,
        rng: &mut Rng,
        now: Time<Cpu>,
    ) {
        let (links, neighbors) = (&context.links, &self.plan.neighbors);
        if let Some(view) = self.held.view.as_mut().filter(|_| !neighbors.is_empty()) {
            let edges = neighbors.iter().filter_map(|&peer| links.edge(peer));
            view.correction = mesh::next_correction(view, edges, &context.clocks);
            if is_root {
                view.root_correction = view.correction;
            }
        }
        (self.plan).consider(links.peers_with_time().filter(|_| !self.is_serving));
        let search = self.search(is_elected, context, now).filter(|_| !is_root);
        // A better source that has been found must be kept until the one in use is poor.
        let has_found = self
            .in_use()
            .is_some_and(|peer| self.grades.is_outdone(peer));
        if search.is_none() || !has_found {
            (self.plan).search(search, &context.roster, context.id, rng, now);
        }
        self.replan(context);
    }

    pub fn replan(&mut self, context: &Context) {
        // A host that cannot use its peers' time still reports to their root, and can say why.
        let relays = (self.plan.sources.iter().filter(|_| !self.is_serving))
            .filter_map(|&peer| context.links.edge(peer)?.standing_relay());
        let origins = relays
            .map(|relay| relay.origin)
            .chain(self.held.view.map(|view| view.origin));
        let root = origins
            .max_by_key(|origin| origin.term)
            .map(|origin| origin.root);
        let root = root.filter(|&root| context.roster.contains(root));
        let root = root.unwrap_or(context.roster.preferred_root());
        (self.plan).update(&context.roster, context.id, root, self.in_use());
    }

    fn adopt(&mut self, view: Option<View>) {
        // Old evidence that comes back from further away went round a loop, and only got wider.
        let looped = |view: &View| {
            self.held.view.is_some_and(|held| {
                view.origin.cluster() == held.origin.cluster()
                    && view.depth > held.depth
                    && view.cpu.confirmed <= held.cpu.confirmed
            })
        };
        let Some(mut view) = view.filter(|view| !looped(view)) else {
            return;
        };
        view.correction = self
            .held
            .view
            .map_or(view.root_correction, |held| held.correction);
        let laggard = self
            .held
            .view
            .and_then(|held| Laggard::between(&held, &view));
        self.laggard = self.laggard.or(laggard);
        let lag = self.laggard.map_or(0, |laggard| laggard.by_ns);
        self.held.take(view.widened(self.disagreement.max(lag)));
    }

    /// The parent, unless it is poor or another peer's evidence is an epoch newer.
    fn best(&mut self, context: &Context, now: Time<Cpu>) -> Option<View> {
        let (settings, held) = (context.roster.settings(), self.held.view);
        let views = &mut Vec::from_iter(
            self.plan
                .sources
                .iter()
                .filter_map(|&peer| context.view_through(peer)),
        );
        // Time of another cluster is taken only for want of any other.
        let is_own = |view: &View| {
            Some(view.origin.cluster()) == context.roster.cluster()
                && view.cpu.serves_at(now, &settings.holdover)
        };
        let held = held.filter(|held| is_own(held) || !views.iter().any(is_own));
        if views.iter().chain(&held).any(is_own) {
            views.retain(|view| Some(view.origin.cluster()) == context.roster.cluster());
        }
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
        let is_poor = |view: &View| view.parent.is_some_and(|peer| self.grades.is_poor(peer));
        let are_all_poor = views.iter().all(is_poor);
        let is_good = |view: &View| are_all_poor || !is_poor(view);
        let good = || views.iter().filter(|view| is_good(view));
        let parent = good()
            .find(|view| view.parent == self.plan.parent && (is_news(view) || is_nearer(view)));
        let staying = in_use.filter(|view| {
            is_good(view) && newest - view.cpu.confirmed <= nanos(settings.estimator.epoch)
        });
        let other = (good().filter(|view| is_news(view))).min_by_key(|view| view.depth);
        // If the edge in use has crossed, its wider view must replace the held one, which is in doubt.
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
            self.events
                .push_back(SelectionEvent::PathsDisagree { peer, other, by_ns });
        }
        self.disagreement = worst.map_or(0, |(by_ns, _)| by_ns);
        Some(chosen)
    }

    fn search(&self, is_elected: bool, context: &Context, now: Time<Cpu>) -> Option<Search> {
        let age = now
            - self
                .held
                .view
                .map(|view| view.cpu.confirmed)
                .or(self.began)?;
        let epoch = nanos(context.roster.settings().estimator.epoch);
        if age > LONG_SILENCE.max(4 * epoch) || is_elected && !self.is_serving {
            return Some(Search::Anywhere);
        }
        let is_silent = |peer: Option<HostId>| {
            let edge = peer.and_then(|peer| context.links.edge(peer));
            edge.is_none_or(|edge| now - edge.heard > epoch)
        };
        let is_cut_off = age > epoch && is_silent(self.plan.parent) && is_silent(self.plan.backup);
        // Behind a standing queue, only the last good probes keep the bound narrow.
        let half_width = self.held.view?.cpu.map.bound.half_width();
        let is_slow = |peer: Option<HostId>| {
            let cost = peer.and_then(|peer| context.links.edge(peer)?.cost(now));
            cost.map(|cost| is_much_worse(Some(cost), half_width))
        };
        let is_held_up = is_slow(self.in_use()) == Some(true)
            && [self.plan.parent, self.plan.backup]
                .map(is_slow)
                .iter()
                .all(|&it| it != Some(false));
        (is_cut_off || is_held_up).then_some(Search::Nearer)
    }
}
