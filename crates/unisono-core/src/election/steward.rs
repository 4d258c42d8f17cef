//! The leader's care of the log: it grows the candidates to five, replaces those that are gone, and
//! puts its own settings in force.

use std::collections::BTreeMap;

use super::founding::Heard;
use super::lease::NOTICE;
use crate::base::host::HostId;
use crate::base::time::{Cpu, SECOND, Time};
use crate::membership::roster::Roster;
use crate::membership::rules::Rules;
use crate::membership::voters::{Change, Membership, VoterId};

/// Notice is given of a candidate's removal once it has been silent for this long.
const SILENCE: i64 = 10 * SECOND;
/// A new root adds no candidate for this long, so that it chooses among all hosts and not the quickest.
const CHOICE: i64 = 2 * SECOND;
/// Bounds count as of one site unless one is over eight times the other plus this, in nanoseconds.
const SAME_SITE: i64 = 10_000;

/// With no host to take its place, a dead candidate is still removed while there are more than this.
/// Three live ones bear a failure, and three live ones of five do not.
pub(crate) const FEWEST: usize = 3;

/// What the leader knows when it decides.
pub(super) struct Facts<'a> {
    pub own: VoterId,
    pub membership: Membership,
    pub heard: &'a Heard,
    pub roster: &'a Roster,
    /// Whether it has taken over. Until then an earlier root's lease may run, on a majority that
    /// the second of two changes would leave apart from its own.
    pub is_root: bool,
    pub keeps_own_rules: bool,
    pub is_learner_ready: bool,
}

#[derive(Debug, Default)]
pub(super) struct Steward {
    /// When each member was last heard, or first missed.
    last_heard: BTreeMap<HostId, Time<Cpu>>,
    root_since: Option<Time<Cpu>>,
    /// Since when all its promises have kept the rules of its own configuration.
    own_rules_since: Option<Time<Cpu>>,
    /// Since when the root's promises have given notice of a removal.
    pub notice: Option<Time<Cpu>>,
    /// The best hosts that could become candidates. The leader must probe them, to hear their nonces.
    pub prospects: Vec<HostId>,
    /// The member that should go.
    leaving: Option<VoterId>,
    /// How many voters there should be.
    target: usize,
}

impl Steward {
    /// Call once a slice. `bound_of` gives the bound of a host that telemetry shows as synced.
    pub fn survey(
        &mut self,
        facts: &Facts<'_>,
        bound_of: impl Fn(HostId) -> Option<i64>,
        now: Time<Cpu>,
    ) {
        let Facts {
            own,
            membership,
            roster,
            ..
        } = *facts;
        let is_member = |host| membership.members().any(|it| it.host == host);
        self.last_heard.retain(|&host, _| is_member(host));
        for VoterId { host, .. } in membership.members() {
            let last = self.last_heard.entry(host).or_insert(now);
            if host == own.host || facts.heard.get(host).is_some() {
                *last = now;
            }
        }
        let is_gone = |id: &VoterId| {
            now - self.last_heard[&id.host] > SILENCE
                || facts.heard.is_retiring(id.host)
                || !roster.contains(id.host)
        };
        let is_wiped = |id: &VoterId| facts.successor(*id).is_some();
        let (count, most) = (membership.voters().count(), roster.most_candidates());
        let learner = membership.learner.filter(|it| is_gone(it) || is_wiped(it));
        let is_spare = |&host: &HostId| {
            !is_member(host) && bound_of(host).is_some() && !facts.heard.is_retiring(host)
        };
        let hosts = roster.members().iter().map(|it| it.id);
        // A host that has joined gives its place to a listed one, which is likelier to stay.
        let is_voter = |host| membership.voters().any(|it| it.host == host);
        let is_outranked = |id: &VoterId| {
            let is_next = |it: VoterId| roster.is_listed(it.host) && !is_voter(it.host);
            *id != own
                && !roster.is_listed(id.host)
                && (membership.learner.is_some_and(is_next)
                    || hosts.clone().take(roster.listed()).any(|it| is_spare(&it)))
        };
        let dead =
            (membership.voters().find(is_gone)).or_else(|| membership.voters().find(is_outranked));
        self.own_rules_since =
            (self.own_rules_since.or(Some(now))).filter(|_| facts.is_root && facts.keeps_own_rules);

        self.prospects.clear();
        self.root_since = self.root_since.or(Some(now)).filter(|_| facts.is_root);
        let has_choice = self.root_since.is_some_and(|since| now - since >= CHOICE);
        if has_choice && (count < most || dead.is_some()) {
            let mut spares = Vec::from_iter(hosts.clone().filter(is_spare));
            facts.rank(&mut spares, &bound_of);
            self.prospects.extend(spares.into_iter().take(2));
        }
        let spare = self.prospects.len() + usize::from(membership.learner.is_some());
        // An even count bears no more failures than one less, so the candidates grow by two.
        self.target = (1..=most.min(count + spare))
            .rfind(|it| it % 2 == 1)
            .unwrap_or(1)
            .max(
                if membership.learner.is_some() {
                    count | 1
                } else {
                    count
                }
                .min(most),
            );
        if count >= self.target && dead.is_none() {
            self.prospects.clear();
        }
        let others = membership.voters().filter(|&it| it != own);
        let extra = others.max_by_key(|it| roster.position(it.host).unwrap_or(usize::MAX));
        // One that nobody needs would keep out a host with a new disk.
        let is_unneeded = |it: &VoterId| {
            count >= self.target && membership.voters().all(|voter| voter.host != it.host)
        };
        self.leaving = (learner.or(dead.filter(|_| spare > 0 || count > most.min(FEWEST))))
            .or(extra.filter(|_| count > most))
            .or(membership.learner.filter(is_unneeded));
        self.notice =
            (self.notice.or(Some(now))).filter(|_| facts.is_root && self.leaving.is_some());
    }

    /// A successor may assume less at any time. It may assume more once no promise lives that kept only the old rules.
    fn next_rules(&self, facts: &Facts<'_>, now: Time<Cpu>) -> Option<Rules> {
        let (rules, settings) = (facts.membership.rules, facts.roster.settings());
        let own = Rules::of(settings);
        let is_over = |since| now - since > rules.longest_life(settings);
        let next = match self.own_rules_since.is_some_and(is_over) {
            true => own,
            false => own.or(rules),
        };
        (next != rules).then_some(next)
    }

    /// The next entry of the log, if one is due.
    pub fn next(&mut self, facts: &Facts<'_>, now: Time<Cpu>) -> Option<Change> {
        let membership = facts.membership;
        if let Some(rules) = self.next_rules(facts, now) {
            return Some(Change::SetRules(rules));
        }
        let count = membership.voters().count();
        let is_noticed = self.notice.is_some_and(|since| now - since >= NOTICE);
        let leaving = self.leaving.filter(|&it| membership.contains(it));
        let Some(learner) = membership.learner else {
            // A host with a new disk takes its own place. That changes no names, so it need not wait.
            if let Some(successor) = membership.voters().find_map(|it| facts.successor(it)) {
                return Some(Change::AddLearner(successor));
            }
            if count > facts.roster.most_candidates() || count > FEWEST && self.prospects.is_empty()
            {
                return leaving.filter(|_| is_noticed).map(Change::Remove);
            }
            let is_needed = facts.is_root && (count < self.target || leaving.is_some());
            let is_new = |id: &VoterId| membership.members().all(|it| it.host != id.host);
            let prospect = facts.free(*self.prospects.first()?).filter(is_new);
            return prospect.filter(|_| is_needed).map(Change::AddLearner);
        };
        // One that is no candidate yet makes way for a voter's host that is back with a new disk.
        let is_in_the_way = membership.candidates().all(|it| it != learner.host)
            && (membership.voters()).any(|it| facts.successor(it).is_some());
        if is_in_the_way {
            return Some(Change::Remove(learner));
        }
        if leaving == Some(learner) {
            return is_noticed.then_some(Change::Remove(learner));
        }
        if !(facts.is_learner_ready && facts.is_root) {
            return None;
        }
        match membership.voters().find(|it| it.host == learner.host) {
            Some(old) => Some(Change::Remove(old)),
            None if count < self.target
                || count.is_multiple_of(2) && count < facts.roster.most_candidates() =>
            {
                Some(Change::Promote(learner))
            }
            None => leaving.filter(|_| is_noticed).map(Change::Remove),
        }
    }
}

impl Facts<'_> {
    /// Puts the best new candidates first: listed ones, then those that are as far from the root as most
    /// hosts are, since the root moves to where most candidates are. Then those of a rack that has none.
    fn rank(&self, spares: &mut [HostId], bound_of: impl Fn(HostId) -> Option<i64>) {
        let roster = self.roster;
        let mut bounds = Vec::from_iter(roster.members().iter().filter_map(|it| bound_of(it.id)));
        bounds.sort_unstable();
        let usual = bounds.get(bounds.len() / 2).copied().unwrap_or(0);
        let is_unusual = |bound: i64| bound.max(usual) / 8 > bound.min(usual) + SAME_SITE;
        let rack = |host| roster.members()[roster.position(host)?].rack.as_ref();
        spares.sort_by_cached_key(|&host| {
            let is_apart = rack(host).is_some()
                && self
                    .membership
                    .members()
                    .all(|it| rack(it.host) != rack(host));
            (
                !roster.is_listed(host),
                bound_of(host).is_some_and(is_unusual),
                !is_apart,
            )
        });
    }

    /// The host as a voter, if it is heard, belongs to this cluster, and has no place yet.
    fn free(&self, host: HostId) -> Option<VoterId> {
        let heard = self
            .heard
            .get(host)
            .filter(|it| it.nonce != 0 && !it.is_retiring)?;
        let id = VoterId {
            host,
            nonce: heard.nonce,
        };
        let is_ours = heard
            .membership
            .is_some_and(|it| it.cluster == self.membership.cluster);
        (is_ours && !self.membership.contains(id)).then_some(id)
    }

    /// The same host with a new disk.
    fn successor(&self, member: VoterId) -> Option<VoterId> {
        self.free(member.host)
    }
}
