//! The identity of a host.

/// A host's identity: a hash of its name, in any letter case.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct HostId(pub u64);

impl HostId {
    /// As the recipient of an application: whichever host has the address.
    pub const ANY: Self = Self(0);

    /// The identity of the host called `name`.
    pub fn of(name: &str) -> Self {
        Self(hash_to_u64(name.to_lowercase().as_bytes()))
    }
}

/// The longest name of a host, as in DNS.
pub const LONGEST_NAME: usize = 253;

/// Whether a host may be called this: letters, digits, `-`, `_` and `.`, starting with a letter or digit.
pub fn is_name(name: &str) -> bool {
    let allowed = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    name.len() <= LONGEST_NAME
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(allowed)
}

pub fn hash_to_u64(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word.copy_from_slice(&blake3::hash(bytes).as_bytes()[..8]);
    u64::from_le_bytes(word)
}
