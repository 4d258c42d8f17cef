//! Instants tagged with the clock that they were read on, and rates between clocks.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Add, Neg, Sub};
use std::time::Duration;

/// Nanoseconds in a second.
pub const SECOND: i64 = 1_000_000_000;
/// Nanoseconds in a millisecond.
pub const MILLISECOND: i64 = 1_000_000;
/// Linux slews a clock by a tenth at most. With a margin, the system clock may so gain or lose one
/// part in this many of the time between two reads.
pub const SLEW: i64 = 8;

/// A duration in nanoseconds, saturating.
pub fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

/// So many milliseconds.
pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// So many seconds.
pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Marks a type as the name of a clock.
pub trait Clock: Copy + Ord + Default + fmt::Debug {}

macro_rules! clocks {
    ($($(#[$meta:meta])* $name:ident,)+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name;
        impl Clock for $name {}
    )+};
}

clocks! {
    /// This host's CPU counter, in nominal nanoseconds.
    Cpu,
    /// This host's adapter counter, in nominal nanoseconds.
    Adapter,
    /// Whichever of [`Cpu`] and [`Adapter`] stamps this end of an edge.
    Local,
    /// The clock that stamps the far end of an edge.
    Remote,
    /// Cluster time, since the Unix epoch.
    Cluster,
    /// This host's system clock, which other programs slew and step.
    System,
    /// UTC, as Unix time: it repeats or skips a second at a leap.
    Utc,
}

/// A reading of clock `C`, in nanoseconds. Arithmetic saturates.
///
/// Readings of different clocks do not mix:
/// ```compile_fail
/// use unisono_core::time::{Adapter, Cpu, Time};
/// let _ = Time::<Cpu>::new(2) - Time::<Adapter>::new(1);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time<C>(i64, PhantomData<C>);

impl<C: Clock> Time<C> {
    /// Before every reading.
    pub const MIN: Self = Self::new(i64::MIN);
    /// After every reading.
    pub const MAX: Self = Self::new(i64::MAX);

    /// The instant at which `C` reads `nanos`.
    pub const fn new(nanos: i64) -> Self {
        Self(nanos, PhantomData)
    }

    /// The reading, in nanoseconds.
    pub const fn nanos(self) -> i64 {
        self.0
    }

    /// The same reading under another name for the same clock.
    pub(crate) const fn rename<D: Clock>(self) -> Time<D> {
        Time::new(self.0)
    }
}

impl<C: Clock> Add<i64> for Time<C> {
    type Output = Self;

    fn add(self, nanos: i64) -> Self {
        Self::new(self.0.saturating_add(nanos))
    }
}

impl<C: Clock> Sub<i64> for Time<C> {
    type Output = Self;

    fn sub(self, nanos: i64) -> Self {
        Self::new(self.0.saturating_sub(nanos))
    }
}

impl<C: Clock> Sub for Time<C> {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// A reading with a fraction of a nanosecond, for estimates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FineTime<C> {
    /// The whole nanoseconds.
    pub whole: Time<C>,
    /// The rest, from 0 up to 1.
    pub fraction: f64,
}

impl<C: Clock> From<Time<C>> for FineTime<C> {
    fn from(whole: Time<C>) -> Self {
        Self {
            whole,
            fraction: 0.0,
        }
    }
}

impl<C: Clock> FineTime<C> {
    /// The nearest whole reading.
    pub fn rounded(self) -> Time<C> {
        self.whole + i64::from(self.fraction >= 0.5)
    }

    /// This reading moved by `nanos`.
    pub fn plus(self, nanos: f64) -> Self {
        let sum = self.fraction + nanos;
        Self {
            whole: self.whole + sum.floor() as i64,
            fraction: sum - sum.floor(),
        }
    }

    /// Nanoseconds since `earlier`.
    pub fn since(self, earlier: impl Into<Self>) -> f64 {
        let earlier = earlier.into();
        (self.whole - earlier.whole) as f64 + self.fraction - earlier.fraction
    }
}

/// A range of readings, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval<C> {
    /// The lower end.
    pub earliest: Time<C>,
    /// The upper end.
    pub latest: Time<C>,
}

impl<C: Clock> Interval<C> {
    /// Half the width, rounded up.
    pub fn half_width(self) -> i64 {
        (self.latest - self.earliest).saturating_add(1) / 2
    }

    /// The reading halfway between the ends.
    pub fn middle(self) -> Time<C> {
        self.earliest + (self.latest - self.earliest) / 2
    }

    /// Whether `time` lies inside.
    pub fn contains(self, time: Time<C>) -> bool {
        (self.earliest..=self.latest).contains(&time)
    }

    /// The distance to `other`: positive if the two do not meet.
    pub fn gap(self, other: Self) -> i64 {
        (self.earliest - other.latest).max(other.earliest - self.latest)
    }

    /// Wider by `nanos` at each end.
    pub fn widened(self, nanos: i64) -> Self {
        Self {
            earliest: self.earliest - nanos,
            latest: self.latest + nanos,
        }
    }
}

/// How much faster one clock runs than another, in units of 2^-40 (about 0.001 ppb).
///
/// Every operation rounds up. For a lower limit, negate, operate and negate again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(pub i64);

impl Rate {
    /// The number of fractional bits.
    pub const SHIFT: u32 = 40;
    /// Twice the speed.
    pub const ONE: Self = Self(1 << Self::SHIFT);

    /// At least `ppm` parts per million.
    pub fn from_ppm(ppm: f64) -> Self {
        Self((ppm * 1e-6 * Self::ONE.0 as f64).ceil() as i64)
    }

    /// At least `gain / span`, for a positive span.
    pub fn from_ratio(gain: i64, span: i64) -> Self {
        Self(divide_up(i128::from(gain) << Self::SHIFT, span.into()))
    }

    /// As a plain ratio.
    pub fn ratio(self) -> f64 {
        self.0 as f64 / Self::ONE.0 as f64
    }

    /// At least the nanoseconds gained over `span`.
    pub fn gain(self, span: i64) -> i64 {
        saturate(-((-i128::from(self.0) * i128::from(span)) >> Self::SHIFT))
    }

    /// Taking `self` as a change per second: at least the change over `span`, either way.
    pub fn after(self, span: i64) -> Self {
        Self(divide_up(
            i128::from(self.0) * i128::from(span).abs(),
            SECOND.into(),
        ))
    }

    /// Taking `self` as a change per second: at least the nanoseconds gained over `span`.
    pub fn ramp_gain(self, span: i64) -> i64 {
        self.after(span)
            .gain(span.saturating_abs())
            .saturating_add(1)
            / 2
    }
}

impl Add for Rate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Rate {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Neg for Rate {
    type Output = Self;

    fn neg(self) -> Self {
        Self(self.0.saturating_neg())
    }
}

fn divide_up(numerator: i128, positive_denominator: i128) -> i64 {
    saturate(-(-numerator).div_euclid(positive_denominator))
}

fn saturate(wide: i128) -> i64 {
    wide.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}
