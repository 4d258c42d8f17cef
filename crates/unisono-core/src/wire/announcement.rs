//! What a host tells its peers of the candidates.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::election::{ElectionMessage, RawRules, RawVoter};
use crate::membership::voters::{Announcement, MAX_VOTERS, Membership};

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct RawAnnouncement {
    nonce: U32,
    /// Plus one, or 0.
    age: U32,
    is_new: u8,
    is_retiring: u8,
    /// 0 if there is no membership.
    cluster: U32,
    replaces: U32,
    generation: U32,
    rules: RawRules,
    founded: U32,
    index: U64,
    term: U64,
    voters: [RawVoter; MAX_VOTERS],
    learner: RawVoter,
}

impl RawAnnouncement {
    pub fn encode(announcement: &Announcement) -> Self {
        let membership = announcement.membership.unwrap_or_default();
        Self {
            nonce: announcement.nonce.into(),
            age: announcement
                .age
                .map_or(0, |age| age.saturating_add(1))
                .into(),
            is_new: announcement.is_new.into(),
            is_retiring: announcement.is_retiring.into(),
            cluster: membership.cluster.into(),
            replaces: membership.replaces.into(),
            generation: membership.generation.into(),
            rules: RawRules::encode(membership.rules),
            founded: membership.founded.into(),
            index: membership.index.into(),
            term: membership.term.into(),
            voters: membership.voters.map(RawVoter::encode),
            learner: RawVoter::encode(membership.learner),
        }
    }

    pub fn decode(&self) -> Announcement {
        let membership = Membership {
            cluster: self.cluster.get(),
            replaces: self.replaces.get(),
            generation: self.generation.get(),
            rules: self.rules.decode(),
            founded: self.founded.get(),
            index: self.index.get(),
            term: self.term.get(),
            voters: self.voters.map(RawVoter::decode),
            learner: self.learner.decode(),
        };
        let in_range = |number| (1..=ElectionMessage::MAX_TERM).contains(&number);
        let is_once = |id| membership.members().filter(|&it| it == id).count() == 1;
        let is_sound = membership.cluster != 0
            && membership.rules.is_sound()
            && in_range(membership.index)
            && in_range(membership.term)
            && membership.voters().count() > 0
            && membership.members().all(is_once);
        Announcement {
            nonce: self.nonce.get(),
            membership: is_sound.then_some(membership),
            age: self.age.get().checked_sub(1),
            is_new: self.is_new != 0,
            is_retiring: self.is_retiring != 0,
        }
    }
}
