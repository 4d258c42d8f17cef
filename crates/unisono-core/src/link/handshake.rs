//! Agrees on a pair of nonces, each of which serves one session and no other.
//!
//! A host offers a nonce until a hello echoes it. That hello cannot be a replay, so the host binds
//! the two nonces into a session and draws a new one to offer. A running session is untouched by
//! hellos that echo nothing.

use fastrand::Rng;

use crate::wire::Header;

#[derive(Debug)]
pub(super) struct Handshake {
    offered: u64,
    /// The nonce and echo of a hello that is owed.
    pub owed: Option<[u64; 2]>,
}

impl Handshake {
    pub fn new(rng: &mut Rng) -> Self {
        Self {
            offered: rng.u64(1..),
            owed: None,
        }
    }

    /// Withdraws the nonce on offer, because what it stood for has changed.
    pub fn renew(&mut self, rng: &mut Rng) {
        self.offered = rng.u64(1..);
        self.owed = None;
    }

    /// The nonce and echo of a hello that asks for a new session.
    pub fn opening(&self) -> [u64; 2] {
        [self.offered, 0]
    }

    /// Takes a hello, given the nonces of the running session. Returns those of a new one.
    pub fn receive(
        &mut self,
        header: &Header,
        running: Option<[u64; 2]>,
        rng: &mut Rng,
    ) -> Option<[u64; 2]> {
        if header.echo == self.offered {
            let bound = [self.offered, header.nonce];
            self.renew(rng);
            self.owed = Some(bound);
            return Some(bound);
        }
        let settled = running.is_some_and(|[own, peer]| peer == header.nonce && own == header.echo);
        if !settled {
            // The peer may have missed the hello that bound the running session.
            self.owed = running.filter(|&[_, peer]| peer == header.nonce && header.echo == 0);
            self.owed.get_or_insert([self.offered, header.nonce]);
        }
        None
    }
}
