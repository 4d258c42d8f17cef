//! The hosts of a cluster, and everything else that all of them share.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use super::directory::Entry;
use super::layout::{Member, Seat, lay_out};
use super::rules::Rules;
use super::schedule::Schedule;
use super::voters::{MAX_VOTERS, Membership};
use crate::base::host::{HostId, hash_to_u64};
use crate::base::key::Key;
use crate::base::section::SettingError;
use crate::base::settings::Settings;

/// The most hosts in a cluster.
pub const MAX_HOSTS: usize = 65_536;

/// Why hosts and settings do not make a cluster.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RosterError {
    /// Too few or too many hosts.
    #[error("a cluster has from 1 to {MAX_HOSTS} hosts, but {0} are listed")]
    Size(usize),
    /// One name stands twice.
    #[error("host {0:?} is listed twice; give every host its own name")]
    Duplicate(String),
    /// A setting is out of range.
    #[error(transparent)]
    Setting(#[from] SettingError),
}

/// What every host of a cluster has in common. A copy shares the lists of hosts.
#[derive(Clone, Debug)]
pub struct Roster {
    /// Those of the configuration come first.
    members: Arc<[Member]>,
    listed: usize,
    /// The addresses of the others, as far as they are known.
    joined: Arc<[SocketAddr]>,
    is_open: bool,
    positions: Arc<HashMap<HostId, usize>>,
    settings: Settings,
    seats: Arc<[Seat]>,
    schedule: Schedule,
    key: Key,
    generation: u32,
    /// None if they are the founders.
    references: Option<Arc<[HostId]>>,
    /// The cluster's id, once this host knows it.
    cluster: Option<u32>,
    candidates: Vec<HostId>,
    rules: Rules,
    election_id: u64,
    fingerprint: u64,
}

impl Roster {
    /// Checks the hosts and settings, and lays the hosts out. The first is the preferred root.
    pub fn new(members: Vec<Member>, settings: Settings, key: Key) -> Result<Self, RosterError> {
        settings.validate()?;
        if !(1..=MAX_HOSTS).contains(&members.len()) {
            return Err(RosterError::Size(members.len()));
        }
        let mut positions = HashMap::with_capacity(members.len());
        for (position, member) in members.iter().enumerate() {
            if positions.insert(member.id, position).is_some() {
                return Err(RosterError::Duplicate(member.name.clone()));
            }
        }
        let seats = lay_out(&members, members.len(), &settings.layout);
        let roster = Self {
            schedule: Schedule::new(&seats, &positions, &settings),
            listed: members.len(),
            joined: [].into(),
            is_open: false,
            members: members.into(),
            positions: positions.into(),
            settings,
            seats: seats.into(),
            key,
            generation: 0,
            references: None,
            cluster: None,
            candidates: Vec::new(),
            rules: Rules::default(),
            election_id: 0,
            fingerprint: 0,
        };
        Ok(roster.with_membership(None))
    }

    /// Says which generation of the cluster this host may belong to, at least.
    pub fn with_generation(self, generation: u32) -> Self {
        Self { generation, ..self }.with_membership(None)
    }

    /// With the candidates of `membership`. The founders stand in if there is none, or most of its are barred.
    pub(crate) fn with_membership(&self, membership: Option<&Membership>) -> Self {
        let mut candidates = Vec::from_iter(membership.iter().flat_map(|it| it.candidates()));
        if 2 * candidates.iter().filter(|&&it| self.is_barred(it)).count() >= candidates.len() {
            candidates = self.founders().collect();
        }
        let place = |id| self.position(id).filter(|&it| it < self.listed);
        candidates.sort_unstable_by_key(|&it| (place(it).unwrap_or(usize::MAX), it));
        let mut names = Vec::from_iter(candidates.iter().map(|id| id.0 as i64));
        names.sort_unstable();
        let rules = membership.map_or(Rules::of(&self.settings), |it| it.rules);
        let values = [
            rules.lease,
            rules.rate.into(),
            rules.ramp.into(),
            rules.max_age,
        ];
        let generation = membership.map_or(self.generation, |it| it.generation);
        let generation = Some(generation.into()).filter(|&it| it > 0);
        Self {
            cluster: membership.map(|it| it.cluster),
            candidates,
            rules,
            election_id: hash_of(names.into_iter().chain(values).chain(generation)),
            ..self.clone()
        }
    }

    /// What a new root may assume of earlier promises.
    pub(crate) fn rules(&self) -> Rules {
        self.rules
    }

    /// The rules that this host's own promises keep: those in force, and those of its configuration.
    pub(crate) fn own_rules(&self) -> Rules {
        Rules::of(&self.settings).and(self.rules)
    }

    /// The host that the configuration makes the only candidate.
    pub(crate) fn fixed_root(&self) -> Option<HostId> {
        (self.settings.failover.candidates == Some(1)).then(|| self.preferred_root())
    }

    /// Whether this host may belong to that cluster. A fixed root needs nobody's agreement to take over.
    pub(crate) fn accepts(&self, membership: &Membership) -> bool {
        let has_vote = |host| membership.members().any(|it| it.host == host);
        membership.generation >= self.generation && self.fixed_root().is_none_or(has_vote)
    }

    /// Whether the configuration keeps `id` out of the cluster.
    pub(crate) fn is_barred(&self, id: HostId) -> bool {
        !self.is_open && !self.contains(id)
    }

    /// The configuration's `generation`.
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// The cluster's id, once this host knows it.
    pub fn cluster(&self) -> Option<u32> {
        self.cluster
    }

    /// Notes the configuration that this came from, so that hosts can tell when theirs differ.
    pub fn with_fingerprint_of(self, configuration: &[u8]) -> Self {
        Self {
            fingerprint: hash_to_u64(configuration),
            ..self
        }
    }

    /// Names other references for UTC than the founders.
    pub fn with_references(self, references: Option<Arc<[HostId]>>) -> Self {
        Self { references, ..self }
    }

    /// The hosts that know UTC.
    pub fn references(&self) -> impl Iterator<Item = HostId> + Clone {
        let named = self.references.iter().flat_map(|it| it.iter().copied());
        named.chain(self.founders().filter(|_| self.references.is_none()))
    }

    /// Says whether hosts that it does not list may join.
    pub fn with_open(self, is_open: bool) -> Self {
        Self { is_open, ..self }
    }

    /// With the hosts that have joined, and last with the one called `own` if it is still missing.
    pub(crate) fn with_joined<'a>(
        &self,
        entries: impl Iterator<Item = &'a Entry>,
        own: &str,
    ) -> Self {
        let (mut members, mut joined) = (self.members.to_vec(), Vec::new());
        let mut positions = HashMap::clone(&self.positions);
        let mut add = |id, name: &str| {
            let is_new = *positions.entry(id).or_insert(members.len()) == members.len();
            let member = || Member {
                id,
                name: name.into(),
                rack: None,
            };
            members.extend(is_new.then(member));
            is_new
        };
        for entry in entries {
            joined.extend(add(entry.id, &entry.name).then_some(entry.address));
        }
        add(HostId::of(own), own);
        let seats = lay_out(&members, self.listed, &self.settings.layout);
        Self {
            schedule: Schedule::new(&seats, &positions, &self.settings),
            members: members.into(),
            joined: joined.into(),
            positions: positions.into(),
            seats: seats.into(),
            ..self.clone()
        }
    }

    /// Whether hosts that the configuration does not list may join.
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// How many of the first [`members`](Self::members) the configuration lists.
    pub fn listed(&self) -> usize {
        self.listed
    }

    /// Whether the configuration lists `id`.
    pub fn is_listed(&self, id: HostId) -> bool {
        self.position(id).is_some_and(|place| place < self.listed)
    }

    /// The address of a host that has joined.
    pub fn joined_address(&self, id: HostId) -> Option<SocketAddr> {
        let place = self.position(id)?.checked_sub(self.listed)?;
        self.joined.get(place).copied()
    }

    /// A hash of the configuration.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// The hosts that found the cluster: the first one, three or five.
    pub fn founders(&self) -> impl ExactSizeIterator<Item = HostId> + Clone {
        let most = (self.listed).min(self.settings.failover.candidates.unwrap_or(3) as usize);
        let odd = most - usize::from(most.is_multiple_of(2));
        self.members[..odd].iter().map(|member| member.id)
    }

    /// How many candidates the cluster grows to, if it has the hosts. Hosts that have joined may all
    /// leave at once, so the listed ones must be able to make a majority.
    pub(crate) fn most_candidates(&self) -> usize {
        let most = (self.settings.failover.candidates).map_or(MAX_VOTERS, |it| it as usize);
        match self.is_open {
            true => most.min(2 * self.listed - 1),
            false => most,
        }
    }

    /// The hosts that may become the root, in the order given. At first they are the founders.
    pub fn candidates(
        &self,
    ) -> impl DoubleEndedIterator<Item = HostId> + ExactSizeIterator + Clone {
        self.candidates.iter().copied()
    }

    /// Whether `host` is one of the [`candidates`](Self::candidates).
    pub fn is_candidate(&self, host: HostId) -> bool {
        self.candidates().any(|candidate| candidate == host)
    }

    /// A hash of the candidates, of their rules and of the generation. The restart state
    /// stores it, so it must stay the same in every release.
    pub fn election_id(&self) -> u64 {
        self.election_id
    }

    /// The hosts, in the order given.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Where a host stands among [`members`](Self::members).
    pub fn position(&self, id: HostId) -> Option<usize> {
        self.positions.get(&id).copied()
    }

    /// Whether `id` is a host of the cluster.
    pub fn contains(&self, id: HostId) -> bool {
        self.positions.contains_key(&id)
    }

    /// The first host, which is the root whenever it can be.
    pub fn preferred_root(&self) -> HostId {
        self.members[0].id
    }

    /// A host's name, or a question mark for an unknown one.
    pub fn name(&self, id: HostId) -> &str {
        self.position(id).map_or("?", |at| &self.members[at].name)
    }

    /// The tunables.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Whom the host `id` follows.
    pub fn seat(&self, id: HostId) -> Option<&Seat> {
        Some(&self.seats[self.position(id)?])
    }

    /// Every host with its seat, in the order given.
    pub fn seats(&self) -> impl Iterator<Item = (&Member, &Seat)> {
        self.members.iter().zip(self.seats.iter())
    }

    pub(crate) fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// The key that authenticates packets.
    pub fn key(&self) -> &Key {
        &self.key
    }
}

fn hash_of(values: impl Iterator<Item = i64>) -> u64 {
    hash_to_u64(&Vec::from_iter(values.flat_map(i64::to_le_bytes)))
}
