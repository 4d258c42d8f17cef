//! When a trace's events happened, apart from the *strays*, whose times mean nothing.
//!
//! A profiler that lost an event's time writes 0, or counts from another origin than the rest.

use unisono_core::time::SECOND;

use super::event::Times;
use crate::formats::part::DATES_NS;

/// A time of 0 is real if other events follow within this long.
const LONGEST_PAUSE_NS: i64 = 60 * SECOND;

#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub first_ns: i64,
    pub last_ns: i64,
    /// The largest of [`Times::digit_ns`].
    pub digit_ns: i64,
    pub events: u64,
}

impl Default for Extent {
    fn default() -> Self {
        Self {
            first_ns: i64::MAX,
            last_ns: i64::MIN,
            digit_ns: 0,
            events: 0,
        }
    }
}

impl Extent {
    #[inline]
    fn and(self, other: Self) -> Self {
        Self {
            first_ns: self.first_ns.min(other.first_ns),
            last_ns: self.last_ns.max(other.last_ns),
            digit_ns: self.digit_ns.max(other.digit_ns),
            events: self.events + other.events,
        }
    }
}

/// The events that start at 0 or before, those that start below [`DATES_NS`], and the rest.
#[derive(Debug, Default)]
pub struct Extents([Extent; 3]);

impl Extents {
    #[inline]
    fn kind(times: &Times) -> usize {
        usize::from(times.start_ns > 0) + usize::from(times.start_ns >= DATES_NS)
    }

    #[inline]
    pub fn add(&mut self, times: &Times) {
        let extent = &mut self.0[Self::kind(times)];
        *extent = extent.and(Extent {
            first_ns: times.start_ns,
            last_ns: times.end_ns.unwrap_or(times.start_ns),
            digit_ns: times.digit_ns,
            events: 1,
        });
    }

    /// Drops the strays. Gives the extent of the rest, and the number of strays.
    pub fn settle(&mut self) -> (Extent, u64) {
        let [zero, small, dates] = self.0;
        let has_dates = dates.events > 0 && dates.events >= small.events;
        let is_zero_real = small.events == 0 || small.first_ns <= LONGEST_PAUSE_NS;
        let are_real = [!has_dates && is_zero_real, !has_dates, has_dates];
        for (extent, _) in self.0.iter_mut().zip(are_real).filter(|it| !it.1) {
            *extent = Extent::default();
        }
        let real = self.0.into_iter().fold(Extent::default(), Extent::and);
        (
            real,
            zero.events + small.events + dates.events - real.events,
        )
    }

    /// Once settled.
    #[inline]
    pub fn is_stray(&self, times: &Times) -> bool {
        self.0[Self::kind(times)].events == 0
    }
}
