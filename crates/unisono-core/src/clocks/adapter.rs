//! The map between the CPU's counter and an adapter's. Each read of the adapter's counter lies
//! between two reads of the CPU's, which limit it as a probe's stamps limit a peer's clock.

use crate::base::map::ClockMap;
use crate::base::settings::Settings;
use crate::base::time::{Adapter, Cpu, Interval, Time};
use crate::estimator::{Constraint, Side, Tracker};

/// A send's *lag* is the time from its posting to its completion. A completion whose lag is within so
/// many nanoseconds of the least is taken for the instant at which the packet left.
const PROMPT_NS: i64 = 100;
/// The least lag is that of the last so many sends, or up to twice as many.
const LAG_WINDOW: u32 = 64;
/// Fewer sends than this may all have completed late.
const FEWEST_LAGS: u32 = 8;

/// From the CPU's counter to an adapter's, and back.
pub type Maps = (ClockMap<Cpu, Adapter>, ClockMap<Adapter, Cpu>);

/// When a packet left an adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendStamp {
    /// The completion's stamp if that was prompt, and else the posting plus the least lag.
    pub time: Time<Adapter>,
    /// Whether it was. If not, either the packet or only its completion was held up.
    pub is_prompt: bool,
    /// The earliest that the posting can have been. Only this is certain, since an adapter may write
    /// the completion long after the packet has arrived.
    pub earliest: Time<Adapter>,
}

/// What is known of one adapter's counter.
#[derive(Debug)]
pub struct AdapterClock {
    pub(super) tick_ns: u32,
    tracker: Tracker<Cpu, Adapter>,
    reads: Vec<(Interval<Cpu>, Time<Adapter>)>,
    maps: Option<Maps>,
    /// The last fit, which is sound even during the warm-up.
    newest: Option<ClockMap<Cpu, Adapter>>,
    /// In the present window, and the one before.
    least_lags: [i64; 2],
    sends: u64,
}

impl AdapterClock {
    /// Of a counter whose ticks are at most this long.
    pub fn new(tick_ns: u32, settings: &Settings) -> Self {
        Self {
            tick_ns,
            tracker: Tracker::new(settings),
            reads: Vec::new(),
            maps: None,
            newest: None,
            least_lags: [i64::MAX; 2],
            sends: 0,
        }
    }

    /// Notes that the counter read `value` at some instant of `during`.
    pub fn add_read(&mut self, during: Interval<Cpu>, value: Time<Adapter>) {
        self.reads.push((during, value));
    }

    /// Fits again. Gives how far one of the two counters jumped, if one did.
    pub fn refresh(&mut self, settings: &Settings) -> Option<i64> {
        // Interrupted reads are sound, but say little.
        let reads = &mut self.reads;
        reads.sort_unstable_by_key(|(during, _)| during.latest - during.earliest);
        let dropped = (reads.len() as f64 * settings.adapter.drop_widest) as usize;
        reads.truncate(reads.len() - dropped);
        reads.sort_unstable_by_key(|(during, _)| during.earliest);
        for (during, there) in reads.drain(..) {
            for (side, here) in [(Side::Upper, during.earliest), (Side::Lower, during.latest)] {
                self.tracker.estimator.add(Constraint {
                    side,
                    here,
                    there,
                    slack: self.tick_ns,
                });
            }
        }
        let fit = self.tracker.refresh();
        self.newest = fit.map().copied();
        self.maps = (self.tracker.served()).and_then(|it| Some((it.map, it.map.inverse()?)));
        fit.crossed_by()
    }

    /// None during the warm-up.
    pub fn maps(&self) -> Option<&Maps> {
        self.maps.as_ref()
    }

    /// None before the first fit. With `takes_any_lag`, the completion counts as prompt however late it is.
    pub fn send_stamp(
        &mut self,
        (posted, completed): (Time<Cpu>, Time<Adapter>),
        takes_any_lag: bool,
    ) -> Option<SendStamp> {
        let map = self.newest.as_ref()?;
        let (earliest, posted) = (map.bound_at(posted)?.earliest, map.estimate_at(posted));
        let lag = completed - posted.rounded();
        if self.sends.is_multiple_of(LAG_WINDOW.into()) {
            self.least_lags = [i64::MAX, self.least_lags[0]];
        }
        (self.least_lags[0], self.sends) = (self.least_lags[0].min(lag), self.sends + 1);
        let least = match self.sends >= FEWEST_LAGS.into() {
            true => self.least_lags[0].min(self.least_lags[1]),
            false => 0,
        };
        let is_prompt = takes_any_lag || lag <= least.saturating_add(PROMPT_NS);
        Some(SendStamp {
            time: (posted.rounded() + if is_prompt { lag } else { least }).max(earliest),
            is_prompt,
            earliest,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::MILLISECOND;

    #[test]
    fn a_send_stamp_reaches_back_to_the_posting_and_ignores_a_late_completion() {
        let settings = Settings::default();
        let mut clock = AdapterClock::new(1, &settings);
        let now = 100 * MILLISECOND;
        assert_eq!(
            clock.send_stamp((Time::new(now), Time::new(now)), false),
            None
        );
        for instant in (0..=100).map(|step| step * MILLISECOND) {
            let (earliest, latest) = (Time::new(instant - 300), Time::new(instant + 300));
            clock.add_read(Interval { earliest, latest }, Time::new(instant));
        }
        clock.refresh(&settings);
        let mut after_posting = |lag| {
            let stamp = clock
                .send_stamp((Time::new(now), Time::new(now + lag)), false)
                .unwrap();
            assert!(stamp.earliest.nanos() <= now - 300);
            stamp.time.nanos() - now
        };
        assert!(after_posting(9000).abs() <= 2);
        (0..FEWEST_LAGS).for_each(|_| _ = after_posting(500));
        assert_eq!(after_posting(590), 590);
        assert_eq!(after_posting(620), 500);
        assert_eq!(after_posting(30_000), 500);
    }
}
