//! What a host that has the key can do to its own packets.

use arbitrary::Arbitrary;
use unisono_core::time::{Clock, Rate, Time};
use unisono_core::wire::{Body, Motion, MotionKind, Packet, Relay};
use unisono_fuzz::{Edit, KEY, Number, SEALED_LEN, reseal};

const KIND: usize = 3;
const KINDS: u8 = 9;

/// Edits to words reach every field. The typed forms reach combinations that still decode.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Tampering {
    Words {
        kind: u8,
        edits: [Option<(u8, Edit)>; 2],
    },
    Relay(RelayChanges),
    Motion {
        kind: Option<u8>,
        term: Limit,
        flips_answer: bool,
    },
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Limit {
    Keep,
    Zero,
    Least,
    Most,
    Moved(Number),
}

impl Limit {
    fn of(self, value: i64) -> i64 {
        match self {
            Self::Keep => value,
            Self::Zero => 0,
            Self::Least => i64::MIN,
            Self::Most => i64::MAX,
            Self::Moved(by) => value.saturating_add(by.get()),
        }
    }

    fn apply<C: Clock>(self, time: &mut Time<C>) {
        *time = Time::new(self.of(time.nanos()));
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct RelayChanges {
    confirmed: Limit,
    expires: Limit,
    lease_end: Limit,
    corrections: [Limit; 2],
    allowance: Limit,
    bound: Limit,
    at: Limit,
}

impl RelayChanges {
    fn apply(&self, relay: &mut Relay) {
        let observation = &mut relay.observation;
        self.confirmed.apply(&mut observation.confirmed);
        self.expires.apply(&mut observation.expires);
        self.lease_end.apply(&mut observation.lease_end);
        self.at.apply(&mut observation.map.at);
        self.bound.apply(&mut observation.map.bound.earliest);
        self.bound.apply(&mut observation.map.bound.latest);
        self.bound.apply(&mut observation.map.estimate.whole);
        let allowance = &mut observation.allowance;
        for rate in [&mut allowance.rate, &mut allowance.ramp] {
            *rate = Rate(self.allowance.of(rate.0));
        }
        let corrections = [&mut relay.correction, &mut relay.root_correction];
        for (correction, limit) in corrections.into_iter().zip(self.corrections) {
            *correction = match limit {
                Limit::Least => f32::MIN,
                Limit::Most => f32::MAX,
                _ => limit.of(*correction as i64) as f32,
            };
        }
    }
}

impl Tampering {
    pub fn apply(&self, packet: &mut Packet) {
        if let Self::Words { kind, edits } = self {
            if packet[KIND] == 1 + kind % KINDS {
                let (words, _) = packet[..SEALED_LEN].as_chunks_mut();
                for &(word, edit) in edits.iter().flatten() {
                    edit.apply(&mut words[usize::from(word) % words.len()]);
                }
                reseal(packet);
            }
            return;
        }
        let Ok((header, mut body)) = KEY.open(packet) else {
            return;
        };
        match (*self, &mut body) {
            (Self::Relay(changes), Body::Relay(relay)) => changes.apply(relay),
            (
                Self::Motion {
                    kind,
                    term,
                    flips_answer,
                },
                Body::Motion(motion),
            ) => {
                use MotionKind::*;
                let kinds = [
                    PreVote,
                    PreVoteReply,
                    Vote,
                    VoteReply,
                    Heartbeat,
                    HeartbeatReply,
                ];
                motion.kind =
                    kind.map_or(motion.kind, |kind| kinds[usize::from(kind) % kinds.len()]);
                motion.term = (term.of(motion.term as i64).max(1) as u64).min(Motion::MAX_TERM);
                motion.refused ^= flips_answer;
            }
            _ => return,
        }
        *packet = KEY.seal(&header, &body);
    }
}
