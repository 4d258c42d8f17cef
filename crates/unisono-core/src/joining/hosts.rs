//! The listed hosts and the directory, the packets that keep that current, and the roster that results.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use fastrand::Rng;

use super::applicant::{Applicant, Obstacle, Peer};
use super::contacts::Contacts;
use super::registry::{COOKIE_PERIOD, Registry, cookie};
use super::replica::Replica;
use crate::base::host::HostId;
use crate::base::route::PortId;
use crate::base::time::{Cpu, MILLISECOND, System, Time};
use crate::context::{Context, Standing};
use crate::link::{Boots, Transmit};
use crate::membership::directory::{Directory, Entry, Head, MAX_JOINED};
use crate::membership::roster::Roster;
use crate::membership::voters::Contact;
use crate::wire::{
    Admission, Application, Batch, Change, Changes, Fetch, Header, Introduction, Kind, Reader,
    Rejection, Verdict,
};

/// The least time between two rosters, since laying one out takes time for every host.
const BATCH: i64 = 250 * MILLISECOND;
/// The most answers that wait. Their askers repeat the others.
const MOST_WAITING: usize = 64;
/// After so many fetches in vain, a host asks another. One that has joined may have been dropped, and applies again.
const LOST_AFTER: u32 = 4;

#[derive(Clone, Copy, Debug)]
enum Answer {
    /// Without an admission it is only a cookie.
    Application(Option<Admission>),
    /// The changes after this version.
    Fetch(u64),
}

#[derive(Debug)]
pub(crate) struct Hosts {
    /// From the configuration.
    listed: Arc<Roster>,
    name: String,
    directory: Directory,
    contacts: Contacts,
    /// Addresses of hosts whose names are not known.
    pub seeds: Vec<SocketAddr>,
    /// What the present roster was made of, and when.
    laid_out: (Head, Time<Cpu>),
    /// Whether the directory that it was made of has this host.
    is_placed: bool,
    /// Until it has first joined, a host probes nobody.
    has_joined: bool,
    /// A candidate copies the directory without being admitted, since there may be no root without it.
    is_candidate: bool,
    applicant: Option<Applicant>,
    registry: Option<Registry>,
    replica: Replica,
    secret: [u8; 32],
    fetches: u64,
    boots: Boots,
    answers: VecDeque<(Peer, [u64; 2], Answer)>,
}

impl Hosts {
    pub fn new(
        listed: Arc<Roster>,
        name: &str,
        stored: &[Contact],
        mut rng: Rng,
        now: Time<Cpu>,
    ) -> Self {
        let mut contacts = Contacts::default();
        contacts.keep(stored, now);
        Self {
            listed,
            name: name.into(),
            directory: Directory::default(),
            contacts,
            seeds: Vec::new(),
            laid_out: (Head::default(), Time::MIN),
            is_placed: false,
            has_joined: false,
            is_candidate: false,
            applicant: None,
            registry: None,
            replica: Replica::new(rng.u64(..), now),
            secret: std::array::from_fn(|_| rng.u8(..)),
            fetches: 0,
            boots: Boots::default(),
            answers: VecDeque::new(),
        }
    }

    /// The listed hosts, those that have joined, and this one in any case.
    pub fn roster(&self) -> Arc<Roster> {
        let joined = self
            .directory
            .entries()
            .iter()
            .chain(self.contacts.entries());
        match self.listed.is_open() {
            true => Arc::new(self.listed.with_joined(joined, &self.name)),
            false => self.listed.clone(),
        }
    }

    pub fn set_listed(&mut self, listed: Arc<Roster>) {
        self.listed = listed;
    }

    /// Whether this host has, or has had, a place in the cluster.
    pub fn is_member(&self, context: &Context) -> bool {
        self.has_joined
            || self.listed.is_listed(context.id)
            || context.roster.is_candidate(context.id)
    }

    /// Takes a hello from a host that the roster lacks.
    pub fn hear_stranger(&mut self, from: HostId, records: &Reader<'_>, now: Time<Cpu>) {
        if let Some(theirs) = Introduction::read(records).filter(|_| self.listed.is_open()) {
            self.contacts.introduce(from, theirs, now);
        }
    }

    pub fn is_applying(&self) -> bool {
        self.applicant.is_some()
    }

    pub fn obstacle(&self, now: Time<Cpu>) -> Option<Obstacle> {
        self.applicant.as_ref()?.obstacle(now)
    }

    /// Call once a slice. Gives a new roster if the hosts have changed. `reported` gives the time of a host's last telemetry.
    pub fn refresh(
        &mut self,
        (is_root, candidates): (bool, &[Contact]),
        reported: impl Fn(HostId) -> Option<Time<Cpu>>,
        context: &Context,
        rng: &mut Rng,
        (now, system): (Time<Cpu>, Time<System>),
    ) -> Option<Arc<Roster>> {
        if !self.listed.is_open() {
            (self.registry, self.applicant) = (None, None);
            return None;
        }
        self.contacts.keep(candidates, now);
        self.contacts.sweep(self.directory.entries(), context, now);
        self.registry.take_if(|_| !is_root);
        if is_root {
            let registry = self.registry.get_or_insert_with(|| {
                // The clock keeps versions rising even across a root that lost its directory.
                let next = self.directory.head().version.saturating_add(1 << 20);
                self.directory
                    .advance_to(next.max(system.nanos().max(0) as u64));
                self.replica.is_whole = true;
                for Contact { name, address } in candidates {
                    let (entry, entries) =
                        (Entry::new(name, *address, 0), self.directory.entries());
                    if entries.len() < MAX_JOINED && entries.iter().all(|it| it.id != entry.id) {
                        self.directory.put(entries.len(), entry);
                    }
                }
                Registry::new(now)
            });
            registry.sweep(reported, (&mut self.directory, &context.roster), now);
        }
        let (head, id) = (self.directory.head(), context.id);
        let has_changed = head.digest != self.laid_out.0.digest || self.contacts.have_changed;
        let roster = (has_changed && now - self.laid_out.1 >= BATCH).then(|| self.roster());
        if let Some(roster) = &roster {
            (self.laid_out, self.contacts.have_changed) = ((head, now), false);
            self.is_placed = self.directory.entries().iter().any(|it| it.id == id);
            self.boots.keep(|peer| roster.contains(peer));
        }
        self.has_joined |= self.is_placed;
        self.is_candidate = context.roster.is_candidate(id);
        let is_settled = self.is_placed && self.replica.unanswered <= LOST_AFTER;
        if self.listed.is_listed(id) || is_root || is_settled {
            self.applicant = None;
        } else if self.applicant.is_none() {
            self.applicant = Some(Applicant::new(rng, now));
        }
        roster
    }

    /// Takes a packet of one of the kinds for joining. `reported` is the time of its sender's last telemetry.
    pub fn receive(
        &mut self,
        (header, records): (&Header, Reader<'_>),
        (source, reported): (Option<SocketAddr>, Option<Time<Cpu>>),
        (context, standing): (&Context, Standing<'_>),
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        let (from, roster) = (header.sender, &context.roster);
        let answer = match header.kind {
            _ if !roster.is_open() => return Err(Rejection::Stranger),
            Kind::APPLY => {
                let application =
                    Application::read(&records).filter(|it| HostId::of(it.name) == from);
                let (application, source) = application.zip(source).ok_or(Rejection::Malformed)?;
                let cookies =
                    [now, now - COOKIE_PERIOD].map(|time| cookie(&self.secret, source, time));
                let is_proved = cookies.contains(&header.echo);
                let admission = is_proved.then(|| {
                    self.judge(
                        application,
                        (source, reported),
                        (roster, standing),
                        context.id,
                        now,
                    )
                });
                (
                    (from, Some(source)),
                    [cookies[0], header.nonce],
                    Answer::Application(admission),
                )
            }
            Kind::FETCH => {
                let fetch = Fetch::read(&records).ok_or(Rejection::Malformed)?;
                if !roster.contains(from) || !self.replica.is_whole {
                    return Err(Rejection::NoSession);
                }
                if !self.boots.admit(from, fetch.boot.get(), fetch.count.get()) {
                    return Err(Rejection::Replayed);
                }
                (
                    contact(from, roster),
                    [0, header.nonce],
                    Answer::Fetch(fetch.after.get()),
                )
            }
            Kind::ADMIT => {
                let applicant = self
                    .applicant
                    .as_mut()
                    .filter(|it| it.nonces[0] == header.echo);
                let applicant = applicant.ok_or(Rejection::NoSession)?;
                applicant.receive((from, header.nonce), Admission::read(&records), now);
                return Ok(());
            }
            _ if header.echo != self.replica.nonce || self.registry.is_some() => {
                return Err(Rejection::NoSession);
            }
            _ => {
                let changes = Changes::read(&records).ok_or(Rejection::Malformed)?;
                self.replica.receive(changes, &mut self.directory, now);
                return Ok(());
            }
        };
        if self.answers.len() < MOST_WAITING {
            self.answers.push_back(answer);
        }
        Ok(())
    }

    fn judge(
        &mut self,
        application: Application<'_>,
        (source, reported): (SocketAddr, Option<Time<Cpu>>),
        (roster, standing): (&Roster, Standing<'_>),
        own: HostId,
        now: Time<Cpu>,
    ) -> Admission {
        let Some(registry) = &mut self.registry else {
            let (verdict, host) = (Verdict::AskRoot, contact(standing.root(roster), roster));
            return Admission { verdict, host };
        };
        let entry = Entry::new(application.name, source, 0);
        // Its parent hands out the directory, so that the root need not, unless that has failed.
        let parent = roster.seat(entry.id).and_then(|seat| seat.parent);
        let parent =
            parent.filter(|&it| it != roster.preferred_root() && application.failures == 0);
        Admission {
            verdict: registry.admit(entry, reported, (&mut self.directory, roster), now),
            host: contact(parent.unwrap_or(own), roster),
        }
    }

    fn fetch_due(&self) -> Time<Cpu> {
        let has_source = |applicant: &Applicant| applicant.source.is_some();
        let is_copying = self.listed.is_open()
            && self.registry.is_none()
            && (self.is_candidate || self.applicant.as_ref().is_none_or(has_source));
        if is_copying {
            self.replica.due
        } else {
            Time::MAX
        }
    }

    pub fn due(&self) -> Time<Cpu> {
        let application = self.applicant.as_ref().map_or(Time::MAX, |it| it.due);
        match self.answers.is_empty() {
            true => application.min(self.fetch_due()),
            false => Time::MIN,
        }
    }

    /// Appends a packet to `out`, if one is due.
    pub fn transmit(
        &mut self,
        parent: Option<HostId>,
        context: &mut Context,
        rng: &mut Rng,
        now: Time<Cpu>,
        out: &mut Batch,
    ) -> Option<Transmit> {
        let (roster, id) = (&context.roster, context.id);
        let (to, address) = if let Some((to, nonces, answer)) = self.answers.pop_front() {
            self.answer(answer, |kind| Header::new(kind, id, to.0, nonces), out);
            to
        } else if let Some(applicant) = self.applicant.as_mut().filter(|it| it.due <= now) {
            let others = self
                .contacts
                .entries()
                .map(|it| it.id)
                .filter(|&it| it != id);
            let to = applicant.send((others, &self.seeds), roster, rng, now);
            let (name, failures) = (&*self.name, applicant.failures);
            let header = Header::new(Kind::APPLY, id, to.0, applicant.nonces);
            out.push(roster.key(), &header, |it| {
                Application { name, failures }.write(it)
            });
            to
        } else if self.fetch_due() <= now {
            let named = self.applicant.as_ref().and_then(|it| it.source);
            let after = self.replica.send(&self.directory, named.is_some(), now);
            let parent = parent.filter(|_| self.replica.unanswered <= LOST_AFTER);
            let others = (roster.candidates()).chain(self.contacts.entries().map(|it| it.id));
            let others = Vec::from_iter(others.filter(|&it| it != id && roster.contains(it)));
            let to = named.or_else(|| Some(contact(parent.or(rng.choice(others))?, roster)))?;
            self.fetches += 1;
            let [boot, count, after] =
                [context.links.own.hello.boot, self.fetches, after].map(Into::into);
            let header = Header::new(Kind::FETCH, id, to.0, [self.replica.nonce, 0]);
            out.push(roster.key(), &header, |it| {
                Fetch { boot, count, after }.write(it)
            });
            to
        } else {
            return None;
        };
        if address.is_none() && context.roster.is_listed(to) {
            context.links.keep_address(to, rng, now);
        }
        Some(Transmit {
            address,
            ..Transmit::datagrams(to, PortId::Udp, Default::default())
        })
    }

    fn answer(&self, answer: Answer, header: impl Fn(Kind) -> Header, out: &mut Batch) {
        let key = self.listed.key();
        match answer {
            Answer::Application(admission) => out.push(key, &header(Kind::ADMIT), |records| {
                admission.iter().for_each(|it| it.write(records));
            }),
            Answer::Fetch(after) => {
                let (head, changes) = (self.directory.head(), self.directory.changes(after));
                let head = Changes {
                    version: head.version.into(),
                    digest: head.digest.into(),
                    length: (head.length as u16).into(),
                    newer: (changes.len() as u16).into(),
                };
                let changes = changes.into_iter().map(|(place, entry)| Change {
                    place: place as u16,
                    version: entry.version,
                    address: entry.address,
                    name: &entry.name,
                });
                out.push(key, &header(Kind::CHANGES), |records| {
                    head.write(changes, records)
                });
            }
        }
    }
}

fn contact(host: HostId, roster: &Roster) -> Peer {
    (host, roster.joined_address(host))
}
