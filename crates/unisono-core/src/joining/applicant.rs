//! An unlisted host's requests to join.

use std::net::SocketAddr;

use fastrand::Rng;

use crate::base::host::HostId;
use crate::base::time::{Cpu, MILLISECOND, SECOND, Time};
use crate::membership::roster::Roster;
use crate::wire::{Admission, Verdict};

/// The mean time between requests. After a refusal it is eight times that.
const INTERVAL: i64 = 250 * MILLISECOND;
/// A host that has admitted it, or been named to it, has this long to answer.
const PATIENCE: i64 = 2 * SECOND;
/// It reports silence after this long.
const SILENCE: i64 = 4 * SECOND;

/// What keeps a host from joining.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// No host answers.
    Unanswered,
    /// Hosts answer, but none is the root.
    NoRoot,
    /// Another running host has its name.
    NameInUse,
    /// The cluster has as many hosts as it can.
    Full,
}

/// A host, with its address unless the configuration lists it.
pub(super) type Peer = (HostId, Option<SocketAddr>);

#[derive(Debug)]
pub(super) struct Applicant {
    pub due: Time<Cpu>,
    /// Its nonce, and the cookie that it must echo to `asked`.
    pub nonces: [u64; 2],
    asked: Option<Peer>,
    /// The recipient of the last request.
    last: Peer,
    /// How many times it has turned to the next host.
    turns: usize,
    /// When it began, or the root last answered; and when any host last did.
    root_heard: Time<Cpu>,
    heard: Time<Cpu>,
    /// Where it was told to copy the directory from.
    pub source: Option<Peer>,
    pub failures: u8,
    /// How often it was told to wait.
    waits: u8,
    refusal: Option<Obstacle>,
}

impl Applicant {
    pub fn new(rng: &mut Rng, now: Time<Cpu>) -> Self {
        Self {
            due: now,
            nonces: [rng.u64(1..), 0],
            asked: None,
            last: (HostId::ANY, None),
            turns: 0,
            root_heard: now,
            heard: now,
            source: None,
            failures: 0,
            waits: 0,
            refusal: None,
        }
    }

    pub fn obstacle(&self, now: Time<Cpu>) -> Option<Obstacle> {
        let silent = (now - self.heard > SILENCE).then_some(Obstacle::Unanswered);
        let no_root = (now - self.root_heard > SILENCE).then_some(Obstacle::NoRoot);
        silent.or(no_root).or(self.refusal)
    }

    /// Notes that a request goes, and gives its recipient. One that has not answered the last is not asked again.
    /// It asks `contacts` and the listed hosts in turn, and between those one of `seeds`.
    pub fn send(
        &mut self,
        (contacts, seeds): (impl Iterator<Item = HostId>, &[SocketAddr]),
        roster: &Roster,
        rng: &mut Rng,
        now: Time<Cpu>,
    ) -> Peer {
        self.due = now + INTERVAL / 2 + rng.i64(0..INTERVAL);
        self.failures = (self.failures).saturating_add(self.source.take().is_some().into());
        self.last = self.asked.take().unwrap_or_else(|| {
            self.nonces[1] = 0;
            if self.last.0 != HostId::ANY && !seeds.is_empty() {
                return (HostId::ANY, rng.choice(seeds).copied());
            }
            // Each is asked twice, since the first request may only have had its name looked up.
            let listed = roster.members()[..roster.listed()].iter().map(|it| it.id);
            let hosts = Vec::from_iter(contacts.chain(listed));
            let place = self.turns / 2 % hosts.len();
            self.turns += 1;
            (hosts[place], roster.joined_address(hosts[place]))
        });
        self.last
    }

    /// Takes an answer, which without an admission only brings a cookie.
    pub fn receive(
        &mut self,
        (from, cookie): (HostId, u64),
        admission: Option<Admission>,
        now: Time<Cpu>,
    ) {
        if ![from, HostId::ANY].contains(&self.last.0) {
            return;
        }
        let is_new_cookie = std::mem::replace(&mut self.nonces[1], cookie) != cookie;
        (self.asked, self.heard) = (Some(self.last), now);
        let Some(Admission { verdict, host }) = admission else {
            if is_new_cookie {
                self.due = now;
            }
            return;
        };
        if verdict == Verdict::AskRoot {
            (self.asked, self.nonces[1]) = (Some(host), 0);
            return;
        }
        self.root_heard = now;
        (self.due, self.refusal) = match verdict {
            Verdict::Admitted => (now + PATIENCE, None),
            Verdict::NameInUse => (now + 8 * INTERVAL, Some(Obstacle::NameInUse)),
            Verdict::Full => (now + 8 * INTERVAL, Some(Obstacle::Full)),
            _ => {
                // The first is usual. More mean that others are joining too.
                self.waits = self.waits.saturating_add(1);
                (
                    self.due + INTERVAL * (2 * i64::from(self.waits - 1)).min(6),
                    None,
                )
            }
        };
        self.source = (verdict == Verdict::Admitted).then_some(host);
    }
}
