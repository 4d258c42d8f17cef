//! The hosts of a cluster, and everything else that all of them share.

use std::collections::HashMap;

use crate::layout::Layout;
use crate::settings::{SettingError, Settings};
use crate::survey::Pace;
use crate::wire::Key;

/// The most hosts in a cluster.
pub const MAX_HOSTS: usize = 65_536;

/// A host's identity on the wire: a hash of its name, in any letter case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(pub u64);

impl HostId {
    /// The identity of the host called `name`.
    pub fn of(name: &str) -> Self {
        Self(hash_to_u64(name.to_lowercase().as_bytes()))
    }
}

pub(crate) fn hash_to_u64(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word.copy_from_slice(&blake3::hash(bytes).as_bytes()[..8]);
    u64::from_le_bytes(word)
}

/// One host of the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Its name.
    pub name: String,
    /// Its identity.
    pub id: HostId,
    /// Hosts with one label are close to each other.
    pub rack: Option<String>,
}

impl Member {
    /// The host called `name`.
    pub fn new(name: impl Into<String>, rack: Option<String>) -> Self {
        let name = name.into();
        Self {
            id: HostId::of(&name),
            name,
            rack,
        }
    }
}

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
    members: Vec<Member>,
    places: HashMap<HostId, usize>,
    settings: Settings,
    layout: Layout,
    pace: Pace,
    key: Key,
    council_id: u64,
    fingerprint: u64,
}

impl Roster {
    /// Checks the hosts and settings, and lays the hosts out. The first is the preferred root.
    pub fn new(members: Vec<Member>, settings: Settings, key: Key) -> Result<Self, RosterError> {
        settings.validate()?;
        if !(1..=MAX_HOSTS).contains(&members.len()) {
            return Err(RosterError::Size(members.len()));
        }
        let mut places = HashMap::with_capacity(members.len());
        for (place, member) in members.iter().enumerate() {
            if places.insert(member.id, place).is_some() {
                return Err(RosterError::Duplicate(member.name.clone()));
            }
        }
        let layout = Layout::new(&members, &settings.layout);
        let mut roster = Self {
            pace: Pace::new(&layout, &settings.probes),
            members,
            places,
            settings,
            layout,
            key,
            council_id: 0,
            fingerprint: 0,
        };
        let mut rules = Vec::from_iter(roster.candidates().map(|id| id.0 as i64));
        rules.sort_unstable();
        let allowance = roster.settings.failover.allowance();
        rules.extend([
            roster.settings.lease(),
            allowance.rate.0,
            allowance.ramp.0,
            crate::time::nanos(roster.settings.holdover.max_age),
        ]);
        roster.council_id = hash_to_u64(&Vec::from_iter(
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

    /// A hash of the configuration.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// The hosts that may become the root: the first one, three or five.
    pub fn candidates(&self) -> impl DoubleEndedIterator<Item = HostId> + ExactSizeIterator {
        let most = self
            .members
            .len()
            .min(self.settings.failover.candidates as usize);
        let odd = most - usize::from(most.is_multiple_of(2));
        self.members[..odd].iter().map(|member| member.id)
    }

    /// Whether `host` is one of the [`candidates`](Self::candidates).
    pub fn is_candidate(&self, host: HostId) -> bool {
        self.candidates().any(|candidate| candidate == host)
    }

    /// A hash of the candidates and of the settings that their safety rests on.
    pub fn council_id(&self) -> u64 {
        self.council_id
    }

    /// The hosts, in the order given.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Where a host stands among [`members`](Self::members).
    pub fn place(&self, id: HostId) -> Option<usize> {
        self.places.get(&id).copied()
    }

    /// A host's name, or a question mark for a stranger.
    pub fn name(&self, id: HostId) -> &str {
        self.place(id)
            .map_or("?", |place| &self.members[place].name)
    }

    /// The tunables.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Who follows whom.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(crate) fn pace(&self) -> &Pace {
        &self.pace
    }

    /// The key that seals packets.
    pub fn key(&self) -> &Key {
        &self.key
    }
}
