//! Records that go at once, in probes of their own, and in as many copies as the link's loss calls for.

use std::collections::VecDeque;

use crate::base::time::{Cpu, MILLISECOND, SECOND, Time};
use crate::membership::voters::Announcement;
use crate::wire::{ElectionMessage, ProbeRecord};

/// The most messages that wait for the peer.
const MOST_WAITING: usize = 8;
/// Eight copies get through a loss of 60% all but once in 60 times.
const MOST_COPIES: u32 = 8;
/// Copies are added until a message is lost less often than this.
const ACCEPTED_LOSS: f32 = 0.01;

#[derive(Debug, Default)]
pub(super) struct Messages {
    waiting: VecDeque<ProbeRecord>,
    /// The last election message that came, and when.
    last: Option<(ElectionMessage, Time<Cpu>)>,
    /// The last announcement that went, without its age, and when.
    announced: Option<(Announcement, Time<Cpu>)>,
}

impl Messages {
    /// Drops the oldest if too many wait.
    pub fn post(&mut self, message: ProbeRecord) {
        if self.waiting.len() == MOST_WAITING {
            self.waiting.pop_front();
        }
        self.waiting.push_back(message);
    }

    /// Posts `announcement` if it has changed, or last went a second ago.
    pub fn announce(&mut self, announcement: &Announcement, now: Time<Cpu>) {
        let age = announcement.age.map(|_| 0);
        let ageless = Announcement {
            age,
            ..*announcement
        };
        if self
            .announced
            .is_none_or(|(last, sent)| last != ageless || now - sent >= SECOND)
        {
            self.announced = Some((ageless, now));
            self.post(ProbeRecord::Announcement(*announcement));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The next one, with its copies for a link that loses this share of its probes.
    pub fn next(&mut self, loss: f32) -> Option<impl Iterator<Item = ProbeRecord> + use<>> {
        let is_enough = |&copies: &u32| loss.powi(copies as i32) < ACCEPTED_LOSS;
        let copies = (1..MOST_COPIES).find(is_enough).unwrap_or(MOST_COPIES);
        Some(std::iter::repeat_n(
            self.waiting.pop_front()?,
            copies as usize,
        ))
    }

    /// Whether an election message is a copy of the last one. Two heartbeats may be alike too, but a slice apart.
    pub fn is_copy(&mut self, message: ElectionMessage, now: Time<Cpu>) -> bool {
        let last = self.last.replace((message, now));
        last.is_some_and(|(last, came)| last == message && now - came < 2 * MILLISECOND)
    }
}
