//! The cluster's key, which authenticates packets and the restart state.

use super::host::hash_to_u64;

/// Signs and verifies the messages of one cluster.
#[derive(Clone)]
pub struct Key {
    name: blake3::Hash,
    /// The first signs. All of them verify.
    secrets: Vec<[u8; 32]>,
}

impl std::fmt::Debug for Key {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Key").finish_non_exhaustive()
    }
}

impl Key {
    /// The length of an authentication tag.
    pub const TAG_LEN: usize = 16;

    /// The key of the cluster called `cluster`, from the secret that its hosts share.
    pub fn new(cluster: &str, secret: &[u8; 32]) -> Self {
        let name = blake3::hash(cluster.to_lowercase().as_bytes());
        let secrets = Vec::new();
        Self { name, secrets }.also_accepting(secret)
    }

    /// The same key, which also accepts what was signed with `secret`, as while keys are rotated.
    pub fn also_accepting(mut self, secret: &[u8; 32]) -> Self {
        let material = [self.name.as_bytes().as_slice(), secret].concat();
        self.secrets
            .push(blake3::derive_key("unisono packet key 1", &material));
        self
    }

    /// A number for each secret, which tells clusters apart and reveals nothing of it.
    pub fn fingerprints(&self) -> impl Iterator<Item = u64> {
        let derive = |secret: &[u8; 32]| blake3::derive_key("unisono key fingerprint 1", secret);
        (self.secrets.iter()).map(move |secret| hash_to_u64(&derive(secret)))
    }

    /// The start of the hash of the cluster's name.
    pub(crate) fn cluster(&self) -> [u8; 2] {
        let [a, b, ..] = *self.name.as_bytes();
        [a, b]
    }

    /// The authentication tag of `message`.
    pub fn sign(&self, message: &[u8]) -> [u8; Self::TAG_LEN] {
        tag_under(&self.secrets[0], message)
    }

    /// Whether one of the secrets gives `message` this tag.
    pub fn verifies(&self, message: &[u8], tag: &[u8; Self::TAG_LEN]) -> bool {
        (self.secrets.iter())
            .any(|secret| constant_time_eq::constant_time_eq_16(&tag_under(secret, message), tag))
    }
}

fn tag_under(secret: &[u8; 32], message: &[u8]) -> [u8; Key::TAG_LEN] {
    let mut tag = [0; Key::TAG_LEN];
    tag.copy_from_slice(&blake3::keyed_hash(secret, message).as_bytes()[..Key::TAG_LEN]);
    tag
}
