//! Tells a fresh hello or query from a replayed one, before anything is spent on it.

use std::collections::HashMap;

use crate::base::host::HostId;

/// How many of a peer's boots are remembered.
const REMEMBERED: usize = 4;

/// The highest count seen from each recent boot of each peer, newest first.
#[derive(Debug, Default)]
pub(crate) struct Boots(HashMap<HostId, [(u64, u64); REMEMBERED]>);

impl Boots {
    /// Forgets all other peers.
    pub fn keep(&mut self, is_known: impl Fn(HostId) -> bool) {
        self.0.retain(|&peer, _| is_known(peer));
    }

    pub fn admit(&mut self, peer: HostId, boot: u64, count: u64) -> bool {
        let boots = self.0.entry(peer).or_default();
        if let Some((_, seen)) = boots.iter_mut().find(|(known, _)| *known == boot) {
            return std::mem::replace(seen, count.max(*seen)) < count;
        }
        boots.rotate_right(1);
        boots[0] = (boot, count);
        true
    }
}
