//! Straight-line maps from ticks to cluster time. An *age* is a count of ticks since a map's base.
//!
//! Arithmetic wraps, because a damaged page must not make a reader panic. The writer publishes nothing that would.

use crate::Time;

/// Slopes are nanoseconds per tick, with this many fraction bits.
pub const SLOPE_SHIFT: u32 = 48;

/// The whole nanoseconds in `ticks` at `slope`, rounded down.
#[inline]
pub(crate) fn scale_down(ticks: u64, slope: u64) -> i64 {
    ((u128::from(ticks) * u128::from(slope)) >> SLOPE_SHIFT) as i64
}

/// The whole nanoseconds in `ticks` at `slope`, rounded up.
#[inline]
pub(crate) fn scale_up(ticks: u64, slope: u64) -> i64 {
    ((u128::from(ticks) * u128::from(slope) + ((1 << SLOPE_SHIFT) - 1)) >> SLOPE_SHIFT) as i64
}

/// The line `ns + ((ticks - base) * slope >> SLOPE_SHIFT)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// The value at the base.
    pub ns: i64,
    /// Nanoseconds per tick, with [`SLOPE_SHIFT`] fraction bits.
    pub slope: u64,
}

impl Line {
    /// [`floor`](Self::floor) for an age below `1 << SLOPE_SHIFT`. Taking a product's high word saves a slow double shift.
    #[inline]
    pub(crate) fn floor_short(self, age: u64) -> i64 {
        self.ns.wrapping_add((self.short_product(age) >> 64) as i64)
    }

    /// [`ceil`](Self::ceil) for an age below `1 << SLOPE_SHIFT`.
    #[inline]
    pub(crate) fn ceil_short(self, age: u64) -> i64 {
        self.ns
            .wrapping_add(((self.short_product(age) + u128::from(u64::MAX)) >> 64) as i64)
    }

    #[inline]
    fn short_product(self, age: u64) -> u128 {
        u128::from(age << (64 - SLOPE_SHIFT)) * u128::from(self.slope)
    }

    #[inline]
    pub(crate) fn floor(self, age: u64) -> i64 {
        self.ns.wrapping_add(scale_down(age, self.slope))
    }

    #[inline]
    pub(crate) fn ceil(self, age: u64) -> i64 {
        self.ns.wrapping_add(scale_up(age, self.slope))
    }
}

/// Cluster time and its bound, as functions of a counter.
///
/// The bound must hold for as long as the counter shows a value, so it includes one tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fit {
    /// The lines hold from this tick on.
    pub base: u64,
    /// The lower bound.
    pub earliest: Line,
    /// The best guess.
    pub estimate: Line,
    /// The upper bound.
    pub latest: Line,
    /// Ticks after the base for which the lines hold as they are. The next publication should come
    /// before then, so a little under two publication periods is best.
    pub horizon: u64,
    /// The extra slope by which each side of the bound widens past the horizon.
    pub tail_growth: u64,
    /// Ticks after the base from which reads fail.
    pub expires: u64,
}

impl Fit {
    pub(crate) fn earliest_at(&self, age: u64) -> i64 {
        self.earliest.floor(age).wrapping_sub(self.growth(age))
    }

    pub(crate) fn latest_at(&self, age: u64) -> i64 {
        self.latest.ceil(age).wrapping_add(self.growth(age))
    }

    /// The time at `age`, unless the fit has expired by then. The bound is widened to hold the estimate.
    pub(crate) fn time_at(&self, age: u64, estimate_ns: i64, timeline: u64) -> Option<Time> {
        let (earliest, latest) = (self.earliest_at(age), self.latest_at(age));
        (age < self.expires).then(|| Time::widened(earliest, estimate_ns, latest, timeline))
    }

    /// The age of `ticks`, if the fit holds there.
    pub(crate) fn age_of(&self, ticks: u64) -> Option<u64> {
        ticks
            .checked_sub(self.base)
            .filter(|&age| age < self.expires)
    }

    fn growth(&self, age: u64) -> i64 {
        scale_up(age.saturating_sub(self.horizon), self.tail_growth)
    }
}

#[cfg(feature = "writer")]
impl Fit {
    /// The fit with its spans cut so that no sum overflows, or `None` if it is malformed.
    pub(crate) fn checked(self) -> Option<Self> {
        let lines = [self.earliest, self.estimate, self.latest];
        let steepest = lines
            .iter()
            .map(|line| line.slope)
            .max()?
            .checked_add(self.tail_growth)?;
        let is_sound = self.earliest.ns <= self.latest.ns
            && self.estimate.slope > 0
            && steepest < 1 << 62
            && lines.iter().all(|line| line.ns.unsigned_abs() < 3 << 61);
        // The ticks in 2^58 ns, which is about nine years.
        let longest =
            ((1_u128 << (58 + SLOPE_SHIFT)) / u128::from(steepest.max(1))).min(1 << 62) as u64;
        is_sound.then_some(Self {
            horizon: self.horizon.min(longest),
            expires: self.expires.min(longest),
            ..self
        })
    }

    pub(crate) fn expiry(&self) -> u64 {
        self.base.saturating_add(self.expires)
    }

    pub(crate) fn horizon_end(&self) -> u64 {
        self.base.saturating_add(self.horizon)
    }

    pub(crate) fn tail_slope(&self) -> u64 {
        self.earliest.slope.min(self.estimate.slope)
    }
}

/// Cluster time as a function of an adapter's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AdapterFit {
    /// The fit, in raw adapter ticks.
    pub fit: Fit,
    /// The highest tick count, after which the clock wraps: a power of two, less one.
    pub mask: u64,
}

/// The same for an adapter that readers name. The default stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceFit {
    /// The hash of the device's name.
    pub(crate) name: u64,
    /// Its fit.
    pub adapter: AdapterFit,
}

#[cfg(feature = "writer")]
impl DeviceFit {
    /// For the RDMA device of this name.
    pub fn new(name: &str, adapter: AdapterFit) -> Self {
        let name = crate::hash::fnv(name.as_bytes());
        Self { name, adapter }
    }
}

/// A read of `CLOCK_REALTIME`, as readers see that clock, between two counter reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SystemSample {
    /// The counter before the read.
    pub before: u64,
    /// The system clock, in nanoseconds since the Unix epoch.
    pub system_ns: i64,
    /// The counter after the read.
    pub after: u64,
    /// How far the system clock may have been from the straight line between the previous
    /// publication's sample and this one. 100 ms or more means that it was stepped.
    pub slack_ns: u64,
}

/// So much slack or more means that the clock was stepped.
pub(crate) const STEP_NS: u64 = 100_000_000;

impl SystemSample {
    pub(crate) fn is_stepped_since(&self, previous: &Self) -> bool {
        self.slack_ns >= STEP_NS
            || self.system_ns < previous.system_ns
            || self.before < previous.before
    }
}
