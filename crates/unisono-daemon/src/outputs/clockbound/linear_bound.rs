//! The bound in ClockBound's shape: a center that runs straight, and a half-width that grows straight.

use unisono_client::writer::SLOPE_SHIFT;
use unisono_core::Promise;
use unisono_core::settings::HoldoverSettings;
use unisono_core::time::{Clock, Cpu, MILLISECOND, SECOND};
use unisono_net::clock::TickScale;

use super::layout::Record;
use crate::fit::sides;

/// How long a record holds. It must outlast a restart of the daemon. But the true bound curves
/// outward after the lease ends, so a longer life needs a steeper line, which is wider throughout.
pub const LIFETIME: i64 = 10 * SECOND;
/// Clients compute in floating point, and round both the center and the half-width down.
const ROUNDING_NS: i128 = 4;

#[derive(Clone, Copy, Debug)]
pub struct LinearBound {
    /// The count from which it holds.
    pub base: u64,
    /// The center at the base.
    pub center_ns: i64,
    /// The center's nanoseconds per tick, with [`SLOPE_SHIFT`] fraction bits.
    pub slope: u64,
    /// The half-width at the base.
    pub half_width_ns: i64,
    /// How much the half-width grows while the center advances by a second.
    pub drift_ppb: i64,
    /// It holds until the center has advanced this far.
    pub life_ns: i64,
}

impl LinearBound {
    /// Holds the promise's bound from the scale's count on, unless that is about to expire.
    pub fn new<T: Clock>(
        promise: &Promise<Cpu, T>,
        scale: TickScale<Cpu>,
        holdover: &HoldoverSettings,
    ) -> Option<Self> {
        let span = (promise.expiry(scale.at, holdover) - scale.at).min(LIFETIME);
        let ticks = (span >= MILLISECOND).then(|| scale.ticks_in(span))?;
        let center_and_half = |ticks| {
            let [earliest, latest] = sides(promise, scale, ticks)?;
            let center = (earliest + latest) >> 1;
            Some((center, latest - center + ROUNDING_NS))
        };
        let ((first, first_half), (last, last_half)) =
            (center_and_half(0)?, center_and_half(ticks)?);
        let life = Some(last - first).filter(|&life| life > 0)?;
        Some(Self {
            base: scale.ticks,
            center_ns: first.try_into().ok()?,
            slope: ((life << SLOPE_SHIFT) / i128::from(ticks))
                .try_into()
                .ok()?,
            half_width_ns: first_half.try_into().ok()?,
            drift_ppb: billionths((last_half - first_half).max(0), life)?,
            life_ns: (life - ROUNDING_NS).try_into().ok()?,
        })
    }

    /// How far the center goes in `ticks`, rounded down.
    pub fn advance(&self, ticks: u64) -> i128 {
        ((u128::from(ticks) * u128::from(self.slope)) >> SLOPE_SHIFT) as i128
    }

    /// The half-width once the center has gone `age_ns`.
    pub fn half_width_after(&self, age_ns: i128) -> i128 {
        i128::from(self.half_width_ns) + age_ns * i128::from(self.drift_ppb) / BILLION + 1
    }

    /// The record of version 3, whose clients read the counter and take the time from it.
    pub fn record(&self) -> Record {
        Record {
            synchronized: true,
            as_of_ticks: self.base,
            slope: self.slope,
            as_of_ns: self.center_ns,
            void_after_ns: self.center_ns.saturating_add(self.life_ns),
            bound_ns: self.half_width_ns,
            drift_ppb: self.drift_ppb as u32,
        }
    }
}

pub const BILLION: i128 = 1_000_000_000;

/// `part / whole` in billionths, rounded up, if it is below one. Clients refuse any other drift.
pub fn billionths(part: i128, whole: i128) -> Option<i64> {
    let ratio = (whole > 0).then(|| (part * BILLION + whole - 1) / whole)?;
    (ratio < BILLION).then_some(ratio as i64)
}
