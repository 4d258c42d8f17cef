//! Tells a fresh hello from a replayed one, before anything is spent on it.

use std::collections::HashMap;

use crate::roster::HostId;
use crate::wire::Hello;

/// How many of a peer's boots are remembered.
const REMEMBERED: usize = 4;

/// The highest count seen from each recent boot of each peer, newest first.
#[derive(Debug, Default)]
pub(crate) struct Boots(HashMap<HostId, [(u64, u64); REMEMBERED]>);

impl Boots {
    pub fn admit(&mut self, peer: HostId, hello: &Hello) -> bool {
        let boots = self.0.entry(peer).or_default();
        if let Some((_, count)) = boots.iter_mut().find(|(boot, _)| *boot == hello.boot) {
            return std::mem::replace(count, hello.count.max(*count)) < hello.count;
        }
        boots.rotate_right(1);
        boots[0] = (hello.boot, hello.count);
        true
    }
}
