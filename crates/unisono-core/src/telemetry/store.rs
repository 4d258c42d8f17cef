//! The newest summary of every host and link below this host, and which are still to be sent on.

use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::collections::{BTreeMap, VecDeque};

use crate::base::host::HostId;
use crate::base::time::{Cpu, Time};
use crate::membership::roster::Roster;
use crate::membership::schedule::Schedule;
use crate::wire::{Subject, Summary};

/// The most links that the root remembers from earlier turns of the sweep: all pairs of 91 hosts.
const MOST_SWEPT: usize = 4096;

/// A summary that goes on ageing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held {
    summary: Summary,
    taken: Time<Cpu>,
}

impl Held {
    pub fn new(summary: Summary, now: Time<Cpu>) -> Self {
        Self {
            taken: now - summary.age(),
            summary,
        }
    }

    pub fn at(&self, now: Time<Cpu>) -> Summary {
        self.summary.aged(now - self.taken)
    }
}

#[derive(Debug)]
struct Entry {
    held: Held,
    is_unsent: bool,
}

#[derive(Debug, Default)]
pub(super) struct Store {
    entries: BTreeMap<Subject, Entry>,
    /// A subject waits here once at most, so on a slow link all take turns.
    unsent: VecDeque<Subject>,
}

impl Store {
    /// Keeps the summary, unless it is of an unknown host, or not new.
    pub fn take(&mut self, summary: Summary, roster: &Roster, now: Time<Cpu>) {
        let (subject, held) = (summary.subject(), Held::new(summary, now));
        let entry = match self.entries.entry(subject) {
            Occupied(entry) => {
                let entry = entry.into_mut();
                // Ages leave out the time on the wire, so the same figures may seem a little older.
                let is_older = entry.held.taken - held.taken > Schedule::SHORTEST_PERIOD / 2;
                if is_older || entry.held.summary.serial == summary.serial {
                    return;
                }
                entry.held = held;
                entry
            }
            Vacant(room) if is_known(subject, roster) => room.insert(Entry {
                held,
                is_unsent: false,
            }),
            Vacant(_) => return,
        };
        if !std::mem::replace(&mut entry.is_unsent, true) {
            self.unsent.push_back(subject);
        }
    }

    /// When the last summary of `host` itself was made.
    pub fn reported(&self, host: HostId) -> Option<Time<Cpu>> {
        Some(self.entries.get(&(host, host, 0))?.held.taken)
    }

    /// The last summary of `host` itself.
    pub fn of_host(&self, host: HostId, now: Time<Cpu>) -> Option<Summary> {
        Some(self.entries.get(&(host, host, 0))?.held.at(now))
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn next_unsent(&mut self, now: Time<Cpu>) -> Option<Summary> {
        let entry = self.entries.get_mut(&self.unsent.pop_front()?)?;
        entry.is_unsent = false;
        Some(entry.held.at(now))
    }

    /// The summaries in the order of their subjects, from `first` on.
    pub fn summaries(&self, first: Subject, now: Time<Cpu>) -> impl Iterator<Item = Summary> {
        (self.entries.range(first..)).map(move |(_, entry)| entry.held.at(now))
    }

    /// Forgets links that are no longer reported. The root keeps those of the sweep for longer.
    pub fn tidy(&mut self, schedule: &Schedule, is_root: bool, now: Time<Cpu>) {
        let mut swept = Vec::new();
        let before = self.entries.len();
        self.entries
            .retain(|&subject @ (host, peer, rail), Entry { held, .. }| {
                let age = now - held.taken;
                let life = match rail {
                    0 => schedule.link_life(),
                    _ => schedule.rail_life(),
                };
                if host == peer || age <= life {
                    return true;
                }
                let is_kept =
                    is_root && held.summary.is(Summary::SWEPT) && age <= schedule.sweep_life();
                swept.extend(is_kept.then_some((age, subject)));
                is_kept
            });
        if swept.len() > MOST_SWEPT {
            swept.select_nth_unstable(MOST_SWEPT);
            for (_, subject) in &swept[MOST_SWEPT..] {
                self.entries.remove(subject);
            }
        }
        if self.entries.len() < before {
            self.unsent.retain(|it| self.entries.contains_key(it));
        }
    }

    pub fn forget_unknown_hosts(&mut self, roster: &Roster) {
        self.entries.retain(|&subject, _| is_known(subject, roster));
        self.unsent.retain(|&subject| is_known(subject, roster));
    }
}

fn is_known((host, peer, _): Subject, roster: &Roster) -> bool {
    roster.contains(host) && roster.contains(peer)
}
