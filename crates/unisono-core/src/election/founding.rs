//! Which cluster a host belongs to: when one is founded, given up for lost, or left for another.

use std::collections::BTreeMap;

use crate::base::host::HostId;
use crate::base::time::{Cpu, MILLISECOND, SECOND, Time};
use crate::membership::roster::Roster;
use crate::membership::voters::{Announcement, Membership, VoterId};

/// An announcement counts for this long.
const FRESH: i64 = 5 * SECOND / 2;
/// How long a majority waits for the other founders: if the first one is among it, and if not.
const WAIT: [i64; 2] = [250 * MILLISECOND, 2 * SECOND];
/// Each founder that is ready before this one adds so much, since one that is heard may still be too sick to found.
const TURN: i64 = SECOND;
/// Of two live clusters whose ages differ by no more seconds than this, the lower id counts as the older.
const SAME_AGE: u32 = 2;

/// The peers' last announcements.
#[derive(Debug, Default)]
pub(super) struct Heard(BTreeMap<HostId, (Announcement, Time<Cpu>)>);

impl Heard {
    pub fn note(&mut self, peer: HostId, announcement: Announcement, now: Time<Cpu>) {
        self.0.insert(peer, (announcement, now));
    }

    pub fn forget_old(&mut self, now: Time<Cpu>) {
        self.0.retain(|_, (_, heard)| now - *heard < FRESH);
    }

    pub fn is_retiring(&self, peer: HostId) -> bool {
        self.get(peer).is_some_and(|it| it.is_retiring)
    }

    pub fn get(&self, peer: HostId) -> Option<&Announcement> {
        self.0.get(&peer).map(|(announcement, _)| announcement)
    }
}

/// How a host stands to its own cluster.
#[derive(Clone, Copy)]
pub(super) struct Tie {
    /// It has known it for some seconds.
    pub is_settled: bool,
    /// It lately had time from its root.
    pub is_patient: bool,
    /// See [`is_lost`].
    pub is_lost: bool,
    /// Its cluster is a draft, in whose election it has had no part.
    pub is_free: bool,
}

/// Whether both are drafts, and `one` seats more founders, or as many and has the lower id.
fn outranks(one: &Membership, other: &Membership) -> bool {
    let seated = |it: &Membership| it.voters().filter(|voter| voter.nonce != 0).count();
    one.is_draft()
        && other.is_draft()
        && (seated(one), other.cluster) > (seated(other), one.cluster)
}

/// A draft like `draft` that also seats the founders which it missed, if any is here now. Otherwise a
/// sick founder that hears only some of the others would make every majority depend on itself.
pub(super) fn completed(mut draft: Membership, own: VoterId, heard: &Heard) -> Option<Membership> {
    let before = draft.cluster;
    for voter in (draft.voters.iter_mut().flatten()).filter(|it| it.nonce == 0) {
        let has_no_cluster = |it: &&Announcement| it.membership.is_none_or(|it| it.is_draft());
        voter.nonce = match voter.host == own.host {
            true => own.nonce,
            false => (heard.get(voter.host).filter(has_no_cluster)).map_or(0, |it| it.nonce),
        };
        // Hosts that add the same founders come to the same id.
        draft.cluster ^= voter.nonce;
    }
    (![0, before].contains(&draft.cluster)).then_some(draft)
}

/// Whether a host that announces `own` should take the other cluster of `theirs` for its own.
pub(super) fn yields(
    (host, own): (HostId, &Announcement),
    (peer, theirs): (HostId, &Announcement),
    Tie {
        is_settled,
        is_patient,
        is_lost,
        is_free,
    }: Tie,
) -> bool {
    let (Some(mine), Some(other)) = (own.membership, theirs.membership) else {
        return theirs.membership.is_some();
    };
    if other.generation != mine.generation {
        return other.generation > mine.generation;
    }
    let nonce = own.nonce;
    match (own.age, theirs.age) {
        _ if other.replaces == mine.cluster && other.contains(VoterId { host, nonce }) => true,
        // For a moment, hosts still have fresh time from the cluster that was given up.
        _ if mine.replaces == other.cluster && !is_settled => false,
        (None, _) if other.replaces == mine.cluster => true,
        (Some(own), Some(age)) if own.abs_diff(age) > SAME_AGE => age > own,
        (Some(_), Some(_)) => other.cluster < mine.cluster,
        (Some(_), None) => false,
        (None, Some(_)) => is_lost || !is_patient,
        (None, None) if is_lost => {
            mine.replaces != other.cluster
                && (theirs.is_of_member(peer) || other.cluster < mine.cluster)
        }
        (None, None) if other.is_draft() => is_free && outranks(&other, &mine),
        (None, None) if is_free => true,
        (None, None) => own.is_new && (!theirs.is_new || other.cluster < mine.cluster),
    }
}

/// Whether so many voters are known to be gone for good that no majority is left. Silence proves
/// nothing: a voter is gone if its host runs with another nonce, votes in another cluster, or is barred.
pub(super) fn is_lost(
    membership: &Membership,
    own: VoterId,
    heard: &Heard,
    roster: &Roster,
) -> bool {
    let has_left = |voter: &VoterId, theirs: &Announcement| {
        let has_other_nonce = theirs.nonce != voter.nonce;
        theirs.nonce != 0
            && theirs
                .membership
                .is_some_and(|it| match it.cluster == membership.cluster {
                    true => has_other_nonce && it.index >= membership.index,
                    false if outranks(membership, &it) => has_other_nonce,
                    false => has_other_nonce || theirs.is_of_member(voter.host),
                })
    };
    let is_gone = |voter: &VoterId| {
        voter.nonce == 0
            || roster.is_barred(voter.host)
            || voter.host == own.host && *voter != own
            || heard.get(voter.host).is_some_and(|it| has_left(voter, it))
    };
    2 * membership.voters().filter(is_gone).count() >= membership.voters().count()
}

/// Decides when this host founds a cluster.
#[derive(Debug, Default)]
pub(super) struct Founder {
    /// Since when a majority has been ready.
    ready_since: Option<Time<Cpu>>,
}

impl Founder {
    /// The voters of a new cluster, if it is time for `own` to found one. The roster's candidates are
    /// its founders, and those that belong to no cluster take turns.
    pub fn voters(
        &mut self,
        own: VoterId,
        heard: &Heard,
        roster: &Roster,
        now: Time<Cpu>,
    ) -> Option<Vec<VoterId>> {
        let voter = |host| {
            let knows_no_other =
                |it: &&Announcement| it.membership.map(|it| it.cluster) == roster.cluster();
            let free = (heard.get(host).filter(knows_no_other)).filter(|it| !it.is_of_member(host));
            let nonce = if host == own.host {
                own.nonce
            } else {
                free.map_or(0, |it| it.nonce)
            };
            VoterId { host, nonce }
        };
        let voters = Vec::from_iter(roster.candidates().map(voter));
        let mut ready = voters.iter().filter(|voter| voter.nonce != 0);
        let count = ready.clone().count();
        let turn = ready.position(|&it| it == own);
        let Some(turn) = turn.filter(|_| 2 * count > voters.len()) else {
            self.ready_since = None;
            return None;
        };
        let waited = now - *self.ready_since.get_or_insert(now);
        let is_first = voters[0] == own && roster.cluster().is_none();
        let wait = WAIT[usize::from(!is_first)] + turn as i64 * TURN;
        let is_time = turn == 0 && count == voters.len() || waited >= wait;
        self.ready_since.take_if(|_| is_time).map(|_| voters)
    }
}
