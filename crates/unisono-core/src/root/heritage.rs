//! Whose time a new root may continue.
//!
//! Within one cluster, the election keeps roots apart. But a cluster that was founded anew, as after
//! its candidates lost their disks, shares no log with the old one. It may continue the old one's
//! timeline only if that can have no root anywhere. docs/guides/failover.md has the argument.

use crate::base::promise::Origin;
use crate::base::time::{Cpu, Time};
use crate::clocks::View;
use crate::election::{FEWEST, Lease, NOTICE};
use crate::membership::roster::Roster;

/// Whether `origin` is of this cluster, or of one with the same candidates and rules.
pub(super) fn is_related(origin: &Origin, roster: &Roster) -> bool {
    is_own(origin, roster) || origin.election as u32 == roster.election_id() as u32
}

pub(super) fn is_own(origin: &Origin, roster: &Roster) -> bool {
    Some(origin.cluster()) == roster.cluster()
}

pub(super) fn may_continue(view: &View, lease: &Lease, roster: &Roster, now: Time<Cpu>) -> bool {
    let count = roster.candidates().len();
    // Release 0.1.0 states the whole hash, and its candidates never change.
    let was_fixed = view.origin.election == roster.election_id();
    let hosts = if roster.is_open() {
        usize::MAX / 2
    } else {
        roster.listed()
    };
    let others = hosts.saturating_sub(lease.present);
    let has_too_few_others =
        2 * others < count.min(FEWEST) || roster.most_candidates() == 1 || hosts < FEWEST;
    let is_recent = !view.gives_notice && now - view.cpu.confirmed < NOTICE - NOTICE / 8;
    // With no notice the old cluster can have grown, but has removed nobody.
    let largest = count.max(roster.most_candidates().min(hosts));
    let has_lost_half = is_recent && 2 * lease.present >= largest;
    is_own(&view.origin, roster)
        || is_related(&view.origin, roster) && (was_fixed || has_too_few_others || has_lost_half)
}

/// What this cluster's promises state as their [`Origin::election`].
pub(super) fn election(roster: &Roster) -> u64 {
    u64::from(roster.cluster().unwrap_or(0)) << 32 | u64::from(roster.election_id() as u32)
}
