//! The answers to other hosts' pings.

use std::collections::{BTreeMap, VecDeque};

use crate::base::host::HostId;
use crate::base::time::{Cpu, SECOND, Time};
use crate::wire::{Header, Instant, Ping, Rejection};

/// A rail is forgotten after this much silence.
const LIFE: i64 = 10 * SECOND;

/// What has come over one rail.
#[derive(Clone, Copy, Debug, Default)]
struct Pinged {
    nonce: u64,
    sequence: u32,
    heard: Time<Cpu>,
    answer: Ping,
    is_owed: bool,
}

/// A rail is known by the peer and its port.
#[derive(Debug, Default)]
pub(super) struct Answers {
    rails: BTreeMap<(HostId, u8), Pinged>,
    owed: VecDeque<(HostId, u8)>,
}

impl Answers {
    pub fn receive(
        &mut self,
        (header, ping): (&Header, &Ping),
        arrived: Instant,
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        let [theirs, own] = ping.ports;
        let rail = self.rails.entry((header.sender, theirs)).or_default();
        if rail.nonce != header.nonce {
            (rail.nonce, rail.answer) = (header.nonce, Ping::default());
        } else if header.sequence <= rail.sequence {
            return Err(Rejection::Replayed);
        }
        (rail.sequence, rail.heard) = (header.sequence, now);
        (rail.answer.ports, rail.answer.arrived) = ([own, theirs], arrived);
        rail.answer.count = rail.answer.count.get().wrapping_add(1).into();
        if !std::mem::replace(&mut rail.is_owed, true) {
            self.owed.push_back((header.sender, theirs));
        }
        Ok(())
    }

    pub fn is_due(&self) -> bool {
        !self.owed.is_empty()
    }

    /// The recipient of the next answer, the nonce and the number that it echoes, and its record.
    pub fn next(&mut self) -> Option<(HostId, u64, u32, Ping)> {
        let key @ (peer, _) = self.owed.pop_front()?;
        let rail = self.rails.get_mut(&key)?;
        rail.is_owed = false;
        Some((peer, rail.nonce, rail.sequence, rail.answer))
    }

    /// Notes when an answer left, for the next one to tell.
    pub fn sent(&mut self, header: &Header, left: Instant) {
        let peer = header.recipient;
        let mut rails = self.rails.range_mut((peer, 0)..=(peer, u8::MAX));
        if let Some((_, rail)) = rails.find(|(_, it)| it.nonce == header.echo) {
            (rail.answer.earlier, rail.answer.left) = (header.sequence.into(), left);
        }
    }

    /// Whether pings have lately come to this host's `port`.
    pub fn come_to(&self, port: u8) -> bool {
        self.rails.values().any(|it| it.answer.ports[0] == port)
    }

    pub fn forget_old(&mut self, now: Time<Cpu>) {
        (self.rails).retain(|_, it| it.is_owed || now - it.heard < LIFE);
    }
}
