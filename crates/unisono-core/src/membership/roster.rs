//! The hosts of a cluster, and everything else that all of them share.

use std::collections::HashMap;
use std::net::SocketAddr;

use super::directory::Entry;
use super::layout::{Member, Seat, lay_out};
use super::schedule::Schedule;
use crate::base::host::{HostId, hash_to_u64};
use crate::base::key::Key;
use crate::base::section::SettingError;
use crate::base::settings::Settings;
use crate::base::time::nanos;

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

/// What every host of a cluster has in common.
#[derive(Debug)]
pub struct Roster {
    /// Those of the configuration come first.
    members: Vec<Member>,
    listed: usize,
    /// The addresses of the others, as far as they are known.
    joined: Vec<SocketAddr>,
    is_open: bool,
    positions: HashMap<HostId, usize>,
    settings: Settings,
    seats: Vec<Seat>,
    schedule: Schedule,
    key: Key,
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
        let seats = lay_out(&members, &settings.layout);
        let mut roster = Self {
            schedule: Schedule::new(&seats, &positions, &settings),
            listed: members.len(),
            joined: Vec::new(),
            is_open: false,
            members,
            positions,
            settings,
            seats,
            key,
            election_id: 0,
            fingerprint: 0,
        };
        let mut rules = Vec::from_iter(roster.candidates().map(|id| id.0 as i64));
        rules.sort_unstable();
        let allowance = roster.settings.failover.allowance();
        rules.extend([
            roster.settings.lease(),
            allowance.rate.0,
            allowance.ramp.0,
            nanos(roster.settings.holdover.max_age),
        ]);
        roster.election_id = hash_to_u64(&Vec::from_iter(
            rules.into_iter().flat_map(i64::to_le_bytes),
        ));
        Ok(roster)
    }

    /// Notes the configuration that this came from, so that hosts can tell when theirs differ.
    pub fn with_fingerprint_of(self, configuration: &[u8]) -> Self {
        Self {
            fingerprint: hash_to_u64(configuration),
            ..self
        }
    }

    /// Says whether hosts that it does not list may join.
    pub fn with_open(self, is_open: bool) -> Self {
        Self { is_open, ..self }
    }

    /// With the hosts that have joined, and last with the one called `own` if it is still missing.
    pub(crate) fn with_joined(&self, entries: &[Entry], own: &str) -> Self {
        let (mut members, mut joined) = (self.members.clone(), Vec::new());
        let mut positions = self.positions.clone();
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
        let seats = lay_out(&members, &self.settings.layout);
        Self {
            schedule: Schedule::new(&seats, &positions, &self.settings),
            members,
            joined,
            positions,
            seats,
            settings: self.settings.clone(),
            key: self.key.clone(),
            ..*self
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

    /// The hosts that may become the root: the first one, three or five.
    pub fn candidates(
        &self,
    ) -> impl DoubleEndedIterator<Item = HostId> + ExactSizeIterator + Clone {
        let most = self.listed.min(self.settings.failover.candidates as usize);
        let odd = most - usize::from(most.is_multiple_of(2));
        self.members[..odd].iter().map(|member| member.id)
    }

    /// Whether `host` is one of the [`candidates`](Self::candidates).
    pub fn is_candidate(&self, host: HostId) -> bool {
        self.candidates().any(|candidate| candidate == host)
    }

    /// A hash of the candidates and of the settings that their safety rests on. The restart state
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
        self.members.iter().zip(&self.seats)
    }

    pub(crate) fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// The key that authenticates packets.
    pub fn key(&self) -> &Key {
        &self.key
    }
}
