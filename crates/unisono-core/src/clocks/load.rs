//! Whether this host's daemon gets the CPU when it asks for it.

use crate::base::pace::{LONGEST_SLEEP, MOST_BACKOFF};
use crate::base::time::{Cpu, MILLISECOND, SECOND, Time};

/// A wake-up that is later than this counts as time lost.
const LATE: i64 = 10 * MILLISECOND;
/// The share of time that was lost is averaged over about this long.
const MEMORY: i64 = 3 * SECOND;
/// One stall counts for no more than this, so that it takes several to be starved.
const LONGEST_STALL: i64 = SECOND / 2;
/// Above the first share, the back-off rises once a second. Below the second, it falls every ten.
const STARVED: (f64, i64) = (0.3, SECOND);
const RECOVERED: (f64, i64) = (0.1, 10 * SECOND);

#[derive(Debug)]
pub(crate) struct Load {
    woke: Time<Cpu>,
    /// When it last asked to be woken.
    due: Time<Cpu>,
    lost: f64,
    backoff: u8,
    changed: Time<Cpu>,
}

impl Load {
    pub fn new(now: Time<Cpu>) -> Self {
        Self {
            woke: now,
            due: Time::MAX,
            lost: 0.0,
            backoff: 0,
            changed: now,
        }
    }

    pub fn sleep_until(&mut self, due: Time<Cpu>) {
        self.due = due.min(self.woke + LONGEST_SLEEP);
    }

    pub fn wake(&mut self, now: Time<Cpu>) {
        let elapsed = (now - std::mem::replace(&mut self.woke, now)).clamp(0, LONGEST_STALL);
        let late = now - std::mem::replace(&mut self.due, Time::MAX);
        let lost = if late > LATE { late.min(elapsed) } else { 0 };
        self.lost += (lost as f64 - self.lost * elapsed as f64) / MEMORY as f64;
        let waited = now - self.changed;
        if self.lost > STARVED.0 && waited >= STARVED.1 {
            (self.backoff, self.changed) = (MOST_BACKOFF.min(self.backoff + 1), now);
        } else if self.lost < RECOVERED.0 && waited >= RECOVERED.1 && self.backoff > 0 {
            (self.backoff, self.changed) = (self.backoff - 1, now);
        }
    }

    /// How many times the rate of probes is to be halved.
    pub fn backoff(&self) -> u8 {
        self.backoff
    }

    /// The share of the time that it has lately waited for the CPU, if that starves it.
    pub fn starvation(&self) -> Option<f64> {
        Some(self.lost).filter(|&lost| lost > STARVED.0)
    }
}
