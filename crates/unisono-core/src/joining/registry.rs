//! The root's part: it admits hosts to the directory, and drops those that have fallen silent.

use std::collections::HashMap;
use std::net::SocketAddr;

use crate::base::host::HostId;
use crate::base::time::{Cpu, SECOND, Time};
use crate::membership::directory::{Directory, Entry, MAX_JOINED};
use crate::membership::roster::Roster;
use crate::wire::Verdict;

/// The most hosts that join in a second.
const JOINS_PER_SECOND: i64 = 100;
/// A host is dropped after this much silence. Until then it keeps its place, as through a reboot.
const DROPPED_AFTER: i64 = 60 * SECOND;

#[derive(Debug)]
pub(super) struct Registry {
    /// When this host became the root. It knows nothing of silence before that.
    began: Time<Cpu>,
    /// When each host last applied, while it may not have sent telemetry yet.
    applied: HashMap<HostId, Time<Cpu>>,
    /// When the joins so far will have been paid for.
    paid: Time<Cpu>,
    swept: Time<Cpu>,
}

impl Registry {
    pub fn new(now: Time<Cpu>) -> Self {
        Self {
            began: now,
            applied: HashMap::new(),
            paid: now,
            swept: now,
        }
    }

    /// `reported` is when the host last sent telemetry.
    fn silence(&self, host: HostId, reported: Option<Time<Cpu>>, now: Time<Cpu>) -> i64 {
        let applied = self.applied.get(&host).copied();
        now - applied.max(reported).unwrap_or(self.began).max(self.began)
    }

    /// Takes an application from an address that has been proved. The roster may lag behind the directory.
    pub fn admit(
        &mut self,
        entry: Entry,
        reported: Option<Time<Cpu>>,
        (directory, roster): (&mut Directory, &Roster),
        now: Time<Cpu>,
    ) -> Verdict {
        let (id, address, entries) = (entry.id, entry.address, directory.entries());
        let place = entries.iter().position(|it| it.id == id);
        if place.is_some_and(|place| entries[place].address == address) {
            self.applied.insert(id, now);
            let is_placed = roster.joined_address(id) == Some(address);
            return if is_placed {
                Verdict::Admitted
            } else {
                Verdict::Wait
            };
        }
        let is_running = self.silence(id, reported, now) <= roster.schedule().silence();
        let is_heard = self.applied.contains_key(&id) || reported > Some(self.began);
        if roster.is_listed(id) || place.is_some() && is_running && is_heard {
            return Verdict::NameInUse;
        } else if place.is_some() && is_running {
            return Verdict::Wait;
        }
        let is_here = |it: &Entry| it.address == address;
        // Whoever had this address before is gone.
        let places = [place, entries.iter().position(is_here)];
        if places == [None; 2] && entries.len() >= MAX_JOINED {
            return Verdict::Full;
        }
        if self.paid - now < SECOND {
            self.paid = self.paid.max(now) + SECOND / JOINS_PER_SECOND;
            self.applied.insert(id, now);
            directory.put(places[0].or(places[1]).unwrap_or(entries.len()), entry);
            if let [Some(_), Some(other)] = places {
                directory.remove(other);
            }
        }
        Verdict::Wait
    }

    /// Drops silent hosts, once a second. `reported` gives the time of a host's last telemetry.
    pub fn sweep(
        &mut self,
        reported: impl Fn(HostId) -> Option<Time<Cpu>>,
        (directory, roster): (&mut Directory, &Roster),
        now: Time<Cpu>,
    ) {
        if now - self.swept < SECOND {
            return;
        }
        self.swept = now;
        let limit = DROPPED_AFTER.max(4 * roster.schedule().silence());
        for place in (0..directory.entries().len()).rev() {
            let id = directory.entries()[place].id;
            let is_silent = self.silence(id, reported(id), now) > limit;
            if is_silent && !roster.is_candidate(id) || roster.is_listed(id) {
                directory.remove(place);
            }
        }
        self.applied.retain(|_, applied| now - *applied <= limit);
    }
}

/// A cookie proves that its sender receives at `address`. It is good for this long, and the next period.
pub(super) fn cookie(secret: &[u8; 32], address: SocketAddr, now: Time<Cpu>) -> u64 {
    let text = format!("{address} {}", now.nanos().div_euclid(COOKIE_PERIOD));
    let hash = blake3::keyed_hash(secret, text.as_bytes());
    hash.as_bytes()
        .first_chunk()
        .map_or(0, |&word| u64::from_le_bytes(word))
        | 1
}

pub(super) const COOKIE_PERIOD: i64 = 5 * SECOND;
