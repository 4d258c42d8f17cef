//! Keeps a host's copy of the directory up with another host's.

use crate::base::time::{Cpu, MILLISECOND, Time};
use crate::membership::directory::{Directory, Entry, Head, MAX_JOINED};
use crate::wire::{Change, Changes};

/// The time between fetches, and the same while the copy is known to be out of date.
const INTERVAL: [i64; 2] = [500 * MILLISECOND, 100 * MILLISECOND];
/// A source that is behind this host is given so many fetches to catch up. Then its copy is taken all the same.
const PATIENCE: u32 = 6;

/// A copy in the making.
#[derive(Debug, Default)]
struct Draft {
    entries: Vec<Option<Entry>>,
    /// It has every change up to this version.
    version: u64,
}

#[derive(Debug)]
pub(super) struct Replica {
    pub due: Time<Cpu>,
    /// The nonce that an answer must echo.
    pub nonce: u64,
    /// The fetches since the last answer.
    pub unanswered: u32,
    /// Whether the copy has ever been the source's. Until then nobody may copy it.
    pub is_whole: bool,
    draft: Option<Draft>,
    behind: u32,
}

impl Replica {
    pub fn new(nonce: u64, now: Time<Cpu>) -> Self {
        Self {
            due: now,
            nonce,
            unanswered: 0,
            is_whole: false,
            draft: None,
            behind: 0,
        }
    }

    /// Notes that a fetch goes, and gives the version after which it asks.
    pub fn send(&mut self, own: &Directory, is_urgent: bool, now: Time<Cpu>) -> u64 {
        let is_urgent = is_urgent || self.draft.is_some() || !self.is_whole;
        // A dead source is asked at the slow pace.
        self.due = now + INTERVAL[usize::from(is_urgent && self.unanswered < 20)];
        self.unanswered = self.unanswered.saturating_add(1);
        (self.draft.as_ref()).map_or(own.head().version, |draft| draft.version)
    }

    pub fn receive<'a>(
        &mut self,
        (head, changes): (Changes, impl Iterator<Item = Change<'a>>),
        own: &mut Directory,
        now: Time<Cpu>,
    ) {
        // A copy of this answer must not be taken for the next one.
        (self.unanswered, self.nonce) = (0, self.nonce.wrapping_add(1));
        let (mut newer, known) = (head.newer.get(), own.head());
        let head = Head {
            version: head.version.get(),
            length: usize::from(head.length.get()).min(MAX_JOINED),
            digest: head.digest.get(),
        };
        if (head.length, head.digest) == (known.length, known.digest) {
            own.advance_to(head.version);
            (self.is_whole, self.draft, self.behind) = (true, None, 0);
            return;
        }
        if head.version < known.version && self.behind < PATIENCE {
            self.behind += 1;
            return;
        }
        let mut draft = self.draft.take().unwrap_or_else(|| Draft {
            entries: own.entries().iter().cloned().map(Some).collect(),
            version: known.version,
        });
        let was_at = draft.version;
        draft.entries.resize(head.length, None);
        for change in changes {
            if let Some(entry) = draft.entries.get_mut(usize::from(change.place)) {
                *entry = Some(Entry::new(change.name, change.address, change.version));
            }
            (draft.version, newer) = (change.version, newer.saturating_sub(1));
        }
        if newer > 0 {
            if draft.version > was_at {
                self.due = now;
            }
            self.draft = Some(draft);
            return;
        }
        let entries = Option::<Vec<_>>::from_iter(draft.entries);
        match entries.map(|entries| Directory::new(entries, head.version)) {
            Some(copy) if copy.head() == head => {
                (*own, self.is_whole, self.behind) = (copy, true, 0)
            }
            // The copy holds a change that the source never saw, as from a root that died.
            _ => self.draft = Some(Draft::default()),
        }
    }
}
