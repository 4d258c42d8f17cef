//! The contents of a slot, and how a reader gets the time from them.

use std::sync::atomic::AtomicU64;

use crate::counter::{Counter, zero_after};
use crate::curve::{Curve, Segment};
use crate::fit::{Fit, Line};
use crate::identity::Boot;
use crate::page::{Field, Page, SLOT_WORDS, layout};
use crate::{Error, Time, time_namespace};

type Slot = [AtomicU64; SLOT_WORDS];

/// A read is repeated if a write comes during it. At eight writes a second, this many never fail.
const ATTEMPTS: usize = 1000;

// Word offsets in a slot. All that a read of the CPU's counter needs lies in three cache lines.
const FIT: usize = 0;
const BASE: usize = FIT;
const EARLIEST: usize = FIT + 1;
const LATEST: usize = FIT + 5;
const CURVE: usize = 10;
const COMMITTED: usize = CURVE;
const SLEW: usize = CURVE + 3;
/// The ages for which [`read_plain`], the fast path, is right.
const PLAIN_SPAN: usize = 19;
const TIMELINE: usize = 20;
const STATE: usize = 21;
const REACH: usize = 22;
/// After all the time's words, so that a page cut short among them loses it.
const IDENTITY: usize = 23;
const NAMESPACE_OFFSET: usize = 24;
const NAMES_NAMESPACE: usize = 25;
const UTC_FIT: usize = 32;
const UTC_PLAIN_SPAN: usize = 42;
const IS_UTC_DISPUTED: usize = 43;

pub(crate) mod state {
    pub const UNSYNCHRONIZED: u64 = 0;
    pub const SERVING: u64 = 1;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    pub fit: Fit,
    pub curve: Curve,
    pub timeline: u64,
    /// One of [`state`]. Any other value means withdrawn.
    pub state: u64,
    /// No reader was ever given more than the curve's value at this tick.
    pub reach: u64,
    pub identity: u64,
    /// How far ticks of `CLOCK_MONOTONIC_RAW` are ahead of the host's, by the writer's time namespace.
    pub namespace_offset: i64,
    /// Zero if the writer did not state that offset. Only readers outside any time namespace may
    /// then use its ticks.
    pub names_namespace: u64,
    /// All zero if there is no bound to UTC.
    pub utc: Fit,
    /// Whether that is because the references disagree.
    pub is_utc_disputed: u64,
}

layout!(Record {
    fit: FIT,
    curve: CURVE,
    timeline: TIMELINE,
    state: STATE,
    reach: REACH,
    identity: IDENTITY,
    namespace_offset: NAMESPACE_OFFSET,
    names_namespace: NAMES_NAMESPACE,
    utc: UTC_FIT,
    is_utc_disputed: IS_UTC_DISPUTED
});

impl Record {
    pub fn time_at(&self, ticks: u64) -> Result<Time, Error> {
        match self.state {
            state::SERVING => (self.fit.age_of(ticks))
                .and_then(|age| self.fit.time_at(age, self.curve.at(ticks), self.timeline))
                .ok_or(Error::Expired),
            state::UNSYNCHRONIZED => Err(Error::NotSynchronized),
            _ => Err(Error::Withdrawn),
        }
    }

    pub fn utc_at(&self, ticks: u64) -> Result<Time, Error> {
        self.time_at(ticks)?;
        let at = |age| (self.utc).time_at(age, self.utc.estimate.floor(age), Time::UTC);
        (self.utc.age_of(ticks).and_then(at)).ok_or(match self.is_utc_disputed {
            0 => Error::NoUtc,
            _ => Error::UtcDisputed,
        })
    }
}

#[cfg(feature = "writer")]
impl Record {
    pub fn is_serving(&self, now: u64) -> bool {
        self.state == state::SERVING && self.fit.age_of(now).is_some()
    }

    /// The *floor*: the highest estimate that anyone can have read by `now`.
    pub fn floor(&self, now: u64) -> i64 {
        let counter_went_back = now < self.fit.base;
        self.curve.at(if counter_went_back {
            self.reach
        } else {
            now.min(self.reach)
        })
    }

    pub fn to_words(self) -> [u64; SLOT_WORDS] {
        let mut words = [0; SLOT_WORDS];
        self.store(&mut words, 0);
        if self.state == state::SERVING {
            // The fast path would overflow at an age of 2^48 ticks.
            let oldest = self.fit.base.min(self.curve.committed.start);
            let end = self
                .curve
                .tail
                .start
                .min(oldest.saturating_add(1 << crate::fit::SLOPE_SHIFT));
            words[PLAIN_SPAN] = self
                .fit
                .horizon
                .min(self.fit.expires)
                .min(end.saturating_sub(self.fit.base));
            if self.utc.base == self.fit.base {
                words[UTC_PLAIN_SPAN] = words[PLAIN_SPAN]
                    .min(self.utc.horizon)
                    .min(self.utc.expires);
            }
        }
        words
    }
}

/// Reads `counter` as the writer of `slot` would, and says what was added to this process's own reading.
#[inline(always)]
pub(crate) fn read_ticks(counter: Counter, slot: &Slot) -> Option<(u64, u64)> {
    if counter != Counter::MONOTONIC_RAW {
        return Some((counter.read(), 0));
    }
    let (raw, own_offset) = time_namespace::read_raw()?;
    let shift = i64::load(slot, NAMESPACE_OFFSET).wrapping_sub(own_offset) as u64;
    (own_offset == 0 || u64::load(slot, NAMES_NAMESPACE) != 0)
        .then_some((raw.wrapping_add(shift), shift))
}

/// The time in the usual case: a serving record of `identity`, short of its horizon, its tail and its
/// expiry, whose estimate lies inside its bound.
///
/// The counter's fence waits for all that came before it, so only the sequence is loaded first. The
/// slot is loaded while the counter is on its way, and each unusual case is a branch, not a step of the sum.
#[inline(always)]
pub(crate) fn read_plain(
    page: &Page,
    identity: u64,
    read_counter: impl FnOnce(&Slot) -> Option<u64>,
) -> Option<Time> {
    page.slots.try_read(|slot| {
        let ticks = read_counter(slot)?;
        let zero = zero_after(ticks);
        let age = ticks.wrapping_sub(u64::load(slot, BASE));
        if u64::load(slot, IDENTITY) != identity || age >= u64::load(slot, PLAIN_SPAN) {
            return None;
        }
        let along = |at| {
            let Segment { start, line } = Segment::load(slot, at);
            Some(line.floor_short(ticks.checked_sub(start)?))
        };
        let time = Time {
            estimate_ns: along(SLEW).or_else(|| along(COMMITTED))?,
            earliest_ns: Line::load(slot, EARLIEST).floor_short(age),
            latest_ns: Line::load(slot, LATEST).ceil_short(age),
            timeline: u64::load(slot, TIMELINE),
        };
        (time.earliest_ns..=time.latest_ns)
            .contains(&time.estimate_ns)
            .then_some((time, zero))
    })
}

/// The same for UTC, whose estimate is a plain line.
#[inline(always)]
pub(crate) fn read_plain_utc(
    page: &Page,
    identity: u64,
    read_counter: impl FnOnce(&Slot) -> Option<u64>,
) -> Option<Time> {
    page.slots.try_read(|slot| {
        let ticks = read_counter(slot)?;
        let (zero, fit) = (zero_after(ticks), Fit::load(slot, UTC_FIT));
        let age = ticks.wrapping_sub(fit.base);
        if u64::load(slot, IDENTITY) != identity || age >= u64::load(slot, UTC_PLAIN_SPAN) {
            return None;
        }
        let time = Time {
            estimate_ns: fit.estimate.floor_short(age),
            earliest_ns: fit.earliest.floor_short(age),
            latest_ns: fit.latest.ceil_short(age),
            timeline: Time::UTC,
        };
        (time.earliest_ns..=time.latest_ns)
            .contains(&time.estimate_ns)
            .then_some((time, zero))
    })
}

/// The current record and, if it is of this boot, what [`read_ticks`] gave while the record was current.
pub(crate) fn read_record(page: &Page, boot: Boot) -> Option<(Record, Option<(u64, u64)>)> {
    (0..ATTEMPTS).find_map(|_| {
        page.slots.try_read(|slot| {
            let record = Record::load(slot, 0);
            let reading = boot
                .counter_of(record.identity)
                .and_then(|counter| read_ticks(counter, slot));
            let zero = zero_after(reading.map_or(0, |(ticks, _)| ticks));
            Some(((record, reading), zero))
        })
    })
}
