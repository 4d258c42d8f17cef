//! What a host keeps on its disk for the election, which is also the `raft` crate's storage.
//!
//! Each entry is folded into the membership once it is committed. A candidate that has missed some
//! takes the membership from any peer's announcement, so Raft never sends a snapshot.

use raft::eraftpb::{
    ConfChangeSingle, ConfChangeType, ConfChangeV2, ConfState, Entry, EntryType, HardState,
    Snapshot,
};
use raft::{GetEntriesContext, RaftState, StorageError};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, IntoBytes};

use crate::base::settings::Settings;
use crate::membership::voters::{Change, Contact, Membership, VoterId};
use crate::wire::RawChange;

/// What a host must not forget across a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    /// The highest term seen.
    pub term: u64,
    /// Who got this term's vote, or 0.
    #[serde(rename = "vote")]
    pub voted_for: u64,
    /// This host's, as in a [`VoterId`]. It is 0 in an empty state directory.
    #[serde(default)]
    pub nonce: u32,
    /// The candidates, as far as this host knows.
    #[serde(default)]
    pub membership: Option<Membership>,
    /// The entries that follow, with their terms. Only a voter or a learner has any.
    #[serde(default)]
    pub entries: Vec<(u64, Change)>,
    /// The voters and the learner that have joined an open cluster, since its founders may all be gone.
    #[serde(default)]
    pub contacts: Vec<Contact>,
}

impl Vote {
    fn committed(&self) -> Membership {
        self.membership.unwrap_or_default()
    }

    /// The longest lease that a host with this on its disk may have confirmed.
    pub(super) fn longest_lease(&self, settings: &Settings) -> i64 {
        (self.membership).map_or(settings.lease(), |it| it.rules.lease)
    }

    /// Takes entries in place of those with the same numbers, and all later ones.
    pub(super) fn append(&mut self, entries: &[Entry]) {
        for entry in entries {
            let kept = entry.index.saturating_sub(self.committed().index + 1);
            self.entries.truncate(kept as usize);
            self.entries.push((entry.term, change_of(entry)));
        }
    }

    /// Folds the first entry into the membership. Gives the change that Raft must make, if any.
    pub(super) fn apply_next(&mut self) -> Option<ConfChangeV2> {
        let (term, change) = self.entries.remove(0);
        (self.membership.as_mut()?.apply(term, change)).then(|| conf_change(change))
    }
}

pub(super) fn raft_id(id: VoterId) -> u64 {
    (id.host.0 ^ u64::from(id.nonce).wrapping_mul(0x9e37_79b9_7f4a_7c15)).max(1)
}

pub(super) fn conf_change(change: Change) -> ConfChangeV2 {
    let single = match change {
        Change::Nothing | Change::SetRules(_) => None,
        Change::AddLearner(id) => Some((ConfChangeType::AddLearnerNode, id)),
        Change::Promote(id) => Some((ConfChangeType::AddNode, id)),
        Change::Remove(id) => Some((ConfChangeType::RemoveNode, id)),
    };
    let single = single.map(|(change_type, id)| ConfChangeSingle {
        change_type,
        node_id: raft_id(id),
        ..ConfChangeSingle::default()
    });
    ConfChangeV2 {
        changes: Vec::from_iter(single).into(),
        ..ConfChangeV2::default()
    }
}

/// A change travels in its entry's context. The entry's data is protobuf, which is never decoded from the network.
pub(super) fn context_of(change: Change) -> Vec<u8> {
    RawChange::encode(change).as_bytes().into()
}

pub(super) fn change_of(entry: &Entry) -> Change {
    let raw = RawChange::read_from_bytes(&entry.context).ok();
    raw.and_then(RawChange::decode).unwrap_or(Change::Nothing)
}

pub(super) fn entry(index: u64, (term, change): (u64, Change)) -> Entry {
    Entry {
        entry_type: match change {
            Change::Nothing | Change::SetRules(_) => EntryType::EntryNormal,
            _ => EntryType::EntryConfChangeV2,
        },
        term,
        index,
        context: context_of(change).into(),
        ..Entry::default()
    }
}

impl raft::Storage for Vote {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let membership = self.committed();
        let hard_state = HardState {
            term: self.term,
            vote: self.voted_for,
            commit: membership.index,
            ..HardState::default()
        };
        let ids = (
            membership.voters().map(raft_id),
            membership.learner.map(raft_id),
        );
        Ok(RaftState::new(hard_state, ConfState::from(ids)))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let first = self.first_index()?;
        if low < first {
            return Err(StorageError::Compacted.into());
        }
        let all = (first..high)
            .zip(&self.entries)
            .skip((low - first) as usize);
        let mut entries = Vec::from_iter(all.map(|(index, &it)| entry(index, it)));
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let membership = self.committed();
        match index
            .checked_sub(membership.index)
            .ok_or(StorageError::Compacted)?
        {
            0 => Ok(membership.term),
            later => Ok(self
                .entries
                .get(later as usize - 1)
                .ok_or(StorageError::Unavailable)?
                .0),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.committed().index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.committed().index + self.entries.len() as u64)
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
