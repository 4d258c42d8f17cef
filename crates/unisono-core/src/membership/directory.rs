//! The hosts that have joined an open cluster. The root keeps the list, and every host has a copy.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::base::host::{HostId, hash_to_u64};

/// The most hosts that can join a cluster, besides those that its configuration lists.
pub const MAX_JOINED: usize = 4096;

/// A host that has joined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub id: HostId,
    pub name: Arc<str>,
    pub address: SocketAddr,
    /// The directory's version when this was put in its place.
    pub version: u64,
}

impl Entry {
    pub fn new(name: &str, address: SocketAddr, version: u64) -> Self {
        Self {
            id: HostId::of(name),
            name: name.into(),
            address,
            version,
        }
    }
}

/// What tells one state of a directory from any other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    /// It rises with every change.
    pub version: u64,
    pub length: usize,
    pub digest: u64,
}

/// A host's place in it decides its place in the layout. So a new host comes last, and the last
/// one fills a gap: no other moves.
#[derive(Clone, Debug, Default)]
pub(crate) struct Directory {
    entries: Vec<Entry>,
    head: Head,
}

impl Directory {
    pub fn new(entries: Vec<Entry>, version: u64) -> Self {
        let digest = (entries.iter().enumerate()).fold(0, |sum, it| sum ^ hash(it));
        let head = Head {
            version,
            length: entries.len(),
            digest,
        };
        Self { entries, head }
    }

    pub fn head(&self) -> Head {
        self.head
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The entries that were placed after `version`, with their places, the oldest first.
    pub fn changes(&self, version: u64) -> Vec<(usize, &Entry)> {
        let newer = |(_, entry): &(usize, &Entry)| entry.version > version;
        let mut changes = Vec::from_iter(self.entries.iter().enumerate().filter(newer));
        changes.sort_unstable_by_key(|(_, entry)| entry.version);
        changes
    }

    /// Goes on from `version` at least, as a new root does to outrank changes that it never saw.
    pub fn advance_to(&mut self, version: u64) {
        self.head.version = self.head.version.max(version);
    }

    /// Puts a host at `place`, which may be one past the end.
    pub fn put(&mut self, place: usize, mut entry: Entry) {
        self.head.version = self.head.version.saturating_add(1);
        entry.version = self.head.version;
        self.head.digest ^= hash((place, &entry));
        match self.entries.get_mut(place) {
            Some(old) => self.head.digest ^= hash((place, &std::mem::replace(old, entry))),
            None => self.entries.push(entry),
        }
        self.head.length = self.entries.len();
    }

    pub fn remove(&mut self, place: usize) {
        let Some(last) = self.entries.pop() else {
            return;
        };
        self.head.length = self.entries.len();
        self.head.digest ^= hash((self.head.length, &last));
        self.head.version = self.head.version.saturating_add(1);
        if place < self.head.length {
            self.put(place, last);
        }
    }
}

/// An entry never changes without a new version, so its address need not count.
fn hash((place, entry): (usize, &Entry)) -> u64 {
    hash_to_u64(
        [place as u64, entry.id.0, entry.version]
            .map(u64::to_le_bytes)
            .as_flattened(),
    )
}
