//! What a host that has the key can do to its own packets.

use arbitrary::Arbitrary;
use unisono_core::time::{Clock, Rate, Time};
use unisono_core::wire::{self, Batch, ElectionKind, ElectionMessage, Kind, ProbeRecord};
use unisono_core::{Key, Relay};
use unisono_fuzz::{Edit, KEY, Number, reseal};

const KIND: usize = 3;
const KINDS: u8 = 4;

/// Edits to words reach every field. The typed forms reach combinations that still decode.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Tampering {
    Words {
        kind: u8,
        /// Where the first word begins, since records are not aligned.
        shift: u8,
        edits: [Option<(u8, Edit)>; 2],
    },
    Relay(RelayChanges),
    Election {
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
    pub fn apply<C: Clock>(&self, relay: &mut Relay<C>) {
        let promise = &mut relay.promise;
        self.confirmed.apply(&mut promise.confirmed);
        self.expires.apply(&mut promise.expires);
        self.lease_end.apply(&mut promise.lease_end);
        self.at.apply(&mut promise.map.at);
        self.bound.apply(&mut promise.map.bound.earliest);
        self.bound.apply(&mut promise.map.bound.latest);
        self.bound.apply(&mut promise.map.estimate.whole);
        let allowance = &mut promise.allowance;
        for rate in [&mut allowance.rate, &mut allowance.ramp] {
            // Both the wire and the restart state hold these as u32.
            *rate = Rate((self.allowance.of(rate.0) as u32).into());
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
    pub fn apply(&self, packet: &mut Vec<u8>) {
        if let &Self::Words { kind, shift, edits } = self {
            if packet[KIND] == 1 + kind % KINDS {
                let signed = usize::from(shift % 8)..packet.len() - Key::TAG_LEN;
                let (words, _) = packet[signed].as_chunks_mut();
                for &(word, edit) in edits.iter().flatten() {
                    edit.apply(&mut words[usize::from(word) % words.len()]);
                }
                reseal(packet);
            }
            return;
        }
        let opened = wire::open(&KEY, packet).ok();
        let Some((header, records)) = opened.filter(|(header, _)| header.kind == Kind::PROBE)
        else {
            return;
        };
        let mut batch = Batch::default();
        batch.push(&KEY, &header, |out| {
            ProbeRecord::read_each(records, |record| _ = self.altered(record).write(out));
        });
        *packet = batch.packets().next().unwrap().into();
    }

    fn altered(self, mut record: ProbeRecord) -> ProbeRecord {
        match (self, &mut record) {
            (Self::Relay(changes), ProbeRecord::Relay(relay)) => changes.apply(relay),
            (
                Self::Election {
                    kind,
                    term,
                    flips_answer,
                },
                ProbeRecord::Election(message),
            ) => {
                let kinds = ElectionKind::ALL;
                message.kind =
                    kind.map_or(message.kind, |kind| kinds[usize::from(kind) % kinds.len()]);
                message.term =
                    (term.of(message.term as i64).max(1) as u64).min(ElectionMessage::MAX_TERM);
                message.flag ^= flips_answer;
            }
            _ => {}
        }
        record
    }
}
