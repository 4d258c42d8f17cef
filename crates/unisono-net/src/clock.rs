//! This host's clocks as the daemon sees them, a deliberately wrong oscillator included.

use std::thread::sleep;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use unisono_client::counter::Counter;
use unisono_client::writer::SLOPE_SHIFT;
use unisono_core::LocalStamp;
use unisono_core::time::{Clock, Cpu, Interval, Rate, SECOND, System, Time};

/// The counter is measured for this long at a time, until its scale is good to one part in
/// `CALIBRATED` or the rounds are used up. An error in the scale is just more drift.
const CALIBRATION: Duration = Duration::from_millis(20);
const CALIBRATED: u64 = 50_000;
const CALIBRATION_ROUNDS: usize = 20;
/// A bracketed read is the narrowest of this many. The first one warms the caches.
const TRIES: usize = 3;

/// A wrong oscillator, with which daemons on one machine can be judged against the truth.
#[derive(Clone, Copy, Debug, Default)]
pub struct Skew {
    /// How far ahead every clock reads.
    pub offset_ns: i64,
    /// How fast every clock runs.
    pub rate: Rate,
}

impl Skew {
    /// What a clock that should read `nanos` reads instead.
    pub fn apply(&self, nanos: i64) -> i64 {
        nanos + self.offset_ns + self.rate.gain(nanos)
    }

    /// The same for nanoseconds per tick, in fixed point.
    pub fn apply_to_slope(&self, slope: u64) -> u64 {
        slope.saturating_add_signed(self.rate.gain(slope as i64))
    }
}

/// A counter's ticks against its clock `C`, near one instant.
#[derive(Clone, Copy, Debug)]
pub struct TickScale<C> {
    /// A count.
    pub ticks: u64,
    /// When the counter reached it, to within three nanoseconds.
    pub at: Time<C>,
    /// Nanoseconds per tick, with [`SLOPE_SHIFT`] fractional bits, to within two units.
    pub slope: u64,
}

impl<C: Clock> TickScale<C> {
    /// How far `at` may be off.
    const ROUNDING_NS: i64 = 3;

    /// The length of a tick, rounded up.
    pub fn tick_ns(&self) -> i64 {
        (self.slope >> SLOPE_SHIFT) as i64 + 1
    }

    /// The whole ticks in `nanos`, or none if that is negative.
    pub fn ticks_in(&self, nanos: i64) -> u64 {
        (((nanos.max(0) as u128) << SLOPE_SHIFT) / u128::from(self.slope)) as u64
    }

    /// All the time in which the counter may be showing `ticks` more than this scale's count.
    pub fn showing(&self, ticks: u64) -> Interval<C> {
        let at = self.time(self.ticks.wrapping_add(ticks));
        let error = Self::ROUNDING_NS + 2 + (ticks >> (SLOPE_SHIFT - 1)) as i64;
        Interval {
            earliest: at,
            latest: at + self.tick_ns(),
        }
        .widened(error)
    }

    fn time(&self, ticks: u64) -> Time<C> {
        let span = i128::from(ticks.wrapping_sub(self.ticks) as i64);
        self.at + ((span * i128::from(self.slope)) >> SLOPE_SHIFT) as i64
    }
}

/// A read of some other clock between two reads of the counter.
#[derive(Clone, Copy, Debug)]
pub struct Bracket<V> {
    /// The counter before.
    pub before: u64,
    /// What was read.
    pub value: V,
    /// The counter after.
    pub after: u64,
}

impl<V> Bracket<V> {
    fn take(counter: Counter, read: impl FnOnce() -> V) -> Self {
        Self {
            before: counter.read(),
            value: read(),
            after: counter.read(),
        }
    }

    fn narrowest(counter: Counter, read: impl Fn() -> V) -> Self {
        let narrower = |best: Self, _| {
            std::cmp::min_by_key(best, Self::take(counter, &read), |read| {
                read.after.wrapping_sub(read.before)
            })
        };
        (1..TRIES).fold(Self::take(counter, &read), narrower)
    }
}

/// A counter against `CLOCK_MONOTONIC_RAW`.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Calibration {
    ticks: u64,
    nanos: i64,
    slope: u64,
}

impl Calibration {
    /// Takes 20 ms, or up to 400 ms where clocks are slow to read.
    pub fn measure(counter: Counter) -> Self {
        let mut calibration = Self {
            ticks: 0,
            nanos: 0,
            slope: 1 << SLOPE_SHIFT,
        };
        if counter == Counter::MONOTONIC_RAW {
            return calibration;
        }
        let read = || Bracket::narrowest(counter, || kernel_ns(ClockId::MonotonicRaw));
        let first = read();
        for _ in 0..CALIBRATION_ROUNDS {
            sleep(CALIBRATION);
            let last = read();
            let (ticks, nanos) = (last.before.midpoint(last.after), last.value);
            let span = ticks
                .saturating_sub(first.before.midpoint(first.after))
                .max(1);
            let slope =
                ((((nanos - first.value) as u128) << SLOPE_SHIFT) / u128::from(span)) as u64;
            calibration = Self {
                ticks,
                nanos,
                slope,
            };
            let widths = [first, last].map(|read| read.after.wrapping_sub(read.before));
            if widths[0].max(widths[1]) < span / CALIBRATED {
                break;
            }
        }
        calibration
    }

    /// The counter's frequency.
    pub fn hertz(&self) -> f64 {
        1e9 * (1u64 << SLOPE_SHIFT) as f64 / self.slope as f64
    }

    /// Itself, if it could have been measured: for a counter from 1 MHz to 64 GHz.
    pub fn checked(self) -> Option<Self> {
        let plausible = (1 << (SLOPE_SHIFT - 6)..=1 << (SLOPE_SHIFT + 10)).contains(&self.slope)
            && (0..1 << 60).contains(&self.nanos);
        plausible.then_some(self)
    }
}

/// The CPU counter, scaled to nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct HostClock {
    counter: Counter,
    unskewed: TickScale<Cpu>,
    skewed: TickScale<Cpu>,
}

impl HostClock {
    /// The counter on the scale of `calibration`.
    pub fn new(counter: Counter, calibration: Calibration, skew: Skew) -> Self {
        let (ticks, nanos, slope) = (calibration.ticks, calibration.nanos, calibration.slope);
        Self {
            counter,
            unskewed: TickScale {
                ticks,
                at: Time::new(nanos),
                slope,
            },
            skewed: TickScale {
                ticks,
                at: Time::new(skew.apply(nanos)),
                slope: skew.apply_to_slope(slope),
            },
        }
    }

    /// The counter.
    pub fn counter(&self) -> Counter {
        self.counter
    }

    /// The time now, rounded down to a tick.
    pub fn now(&self) -> Time<Cpu> {
        self.skewed.time(self.counter.read())
    }

    /// The time now, as the stamp of a packet about to be sent or just received.
    pub fn user_stamp(&self) -> LocalStamp {
        self.stamp_at(self.now())
    }

    /// The same from an earlier result of [`now`](Self::now).
    pub fn stamp_at(&self, time: Time<Cpu>) -> LocalStamp {
        LocalStamp::Cpu {
            time,
            slack: self.skewed.tick_ns() as u32,
        }
    }

    /// The counter's scale, `nanos` before now.
    pub fn scale_ago(&self, nanos: i64) -> TickScale<Cpu> {
        let ago = self.skewed.ticks_in(nanos);
        let ticks = self.counter.read().saturating_sub(ago);
        TickScale {
            ticks,
            at: self.skewed.time(ticks),
            slope: self.skewed.slope,
        }
    }

    /// Calls `read` between two reads of the counter.
    pub fn bracket<V>(&self, read: impl FnOnce() -> V) -> Bracket<V> {
        Bracket::take(self.counter, read)
    }

    /// The stretch of time in which a bracketed read certainly took place.
    pub fn during<V>(&self, read: &Bracket<V>) -> Interval<Cpu> {
        Interval {
            earliest: self.skewed.time(read.before),
            latest: self.skewed.time(read.after) + self.skewed.tick_ns() + 1,
        }
    }

    /// The real system clock, as kernel stamps and other programs see it.
    pub fn read_system(&self) -> Bracket<i64> {
        Bracket::narrowest(self.counter, || kernel_ns(ClockId::Realtime))
    }

    /// The real `CLOCK_MONOTONIC_RAW` in the middle of a recent read, and how far off that may be.
    pub fn raw_at<V>(&self, read: &Bracket<V>) -> (i64, i64) {
        let raw = Bracket::narrowest(self.counter, || kernel_ns(ClockId::MonotonicRaw));
        let middle = |before: u64, after| self.unskewed.time(before.midpoint(after));
        let since_ns = middle(raw.before, raw.after) - middle(read.before, read.after);
        // The calibration is far better than a thousandth.
        let error_ns = self.during(&raw).half_width() + since_ns.abs() / 1000;
        (raw.value - since_ns, error_ns)
    }

    /// A read of the system clock, as a host with this oscillator would have seen it.
    pub fn skewed_system(&self, read: &Bracket<i64>) -> (Time<Cpu>, Time<System>) {
        let ticks = read.before.midpoint(read.after);
        let now = self.skewed.time(ticks);
        let skew = now - self.unskewed.time(ticks);
        (now, Time::new(read.value) + skew)
    }
}

/// Reads one of the kernel's clocks.
pub fn kernel_ns(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * SECOND + time.tv_nsec
}
