//! Hosts that have joined, and that this one must know whatever its copy of the directory says.
//!
//! The directory comes from the root. So candidates need another way to find each other while there
//! is none, and a founder with an empty disk needs one to hear of the cluster.

use crate::base::host::HostId;
use crate::base::time::{Cpu, SECOND, Time};
use crate::context::Context;
use crate::membership::directory::Entry;
use crate::membership::voters::Contact;
use crate::wire::Introduction;

/// The most that introductions add. Others are heard once these have fallen silent, or are in the directory.
const MOST: usize = 16;
/// One that is no candidate is kept for this long, and then for as long as it is heard.
const KEPT: i64 = 5 * SECOND;

#[derive(Debug, Default)]
pub(super) struct Contacts {
    /// With the time at which each was added.
    known: Vec<(Entry, Time<Cpu>)>,
    /// Whether the roster must be laid out anew for them.
    pub have_changed: bool,
}

impl Contacts {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.known.iter().map(|(entry, _)| entry)
    }

    /// Takes the word of a host that the roster lacks.
    pub fn introduce(&mut self, from: HostId, theirs: Introduction<'_>, now: Time<Cpu>) {
        let entry = Entry::new(theirs.name, theirs.address, 0);
        if entry.id == from && self.known.len() < MOST && self.entries().all(|it| it.id != from) {
            self.known.push((entry, now));
            self.have_changed = true;
        }
    }

    /// Takes the candidates' addresses, as they are stored with the vote.
    pub fn keep(&mut self, candidates: &[Contact], now: Time<Cpu>) {
        for Contact { name, address } in candidates {
            match self.known.iter_mut().find(|(it, _)| *it.name == **name) {
                Some((entry, added)) => (entry.address, *added) = (*address, now),
                None => self.known.push((Entry::new(name, *address, 0), now)),
            }
        }
    }

    /// Forgets those that are no longer needed.
    pub fn sweep(&mut self, directory: &[Entry], context: &Context, now: Time<Cpu>) {
        self.known.retain(|(entry, added)| {
            if now - *added < KEPT {
                return true;
            }
            let is_heard = (context.links.get(entry.id)).is_some_and(|it| it.is_heard(now));
            let is_unplaced = directory.iter().all(|it| it.id != entry.id);
            self.have_changed |= is_unplaced && !is_heard;
            is_unplaced && is_heard
        });
    }
}
