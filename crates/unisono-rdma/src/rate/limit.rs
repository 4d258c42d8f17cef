//! OpenSM's limits on rate codes, for drivers that cannot parse the newer ones.

use super::Rate;

/// What OpenSM's configuration writes for "no limit".
const NO_LIMIT: u8 = 63;
/// 12x EDR, the last code from before 2x links and HDR.
const LAST_ORIGINAL_EXTENDED: u8 = 18;
const SLOWEST: Rate = Rate::from_code(2);

/// A `max_rate_enum` that names no rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("max_rate_enum {0} is not a rate code: give one from 2 to 25, or 63 for no limit")]
pub struct InvalidRateLimit(u8);

/// The highest rate code that a driver may be shown. The default is no limit.
///
/// It limits codes and not speeds: under a limit of 20 (50 Gb/s), 17 (200 Gb/s) passes unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RateLimit(Option<Rate>);

impl RateLimit {
    /// Combines the two settings. The second is a limit of 18, and the lower code wins.
    pub fn new(
        max_rate_enum: Option<u8>,
        use_original_extended_sa_rates_only: bool,
    ) -> Result<Self, InvalidRateLimit> {
        let given = max_rate_enum.filter(|&code| code != NO_LIMIT);
        if let Some(code) = given
            && !Rate::known().any(|rate| rate.code() == code)
        {
            return Err(InvalidRateLimit(code));
        }
        let original = use_original_extended_sa_rates_only.then_some(LAST_ORIGINAL_EXTENDED);
        Ok(Self(
            given.into_iter().chain(original).min().map(Rate::from_code),
        ))
    }

    /// The highest code that passes, if there is a limit.
    pub fn max_rate_enum(self) -> Option<u8> {
        self.0.map(Rate::code)
    }

    /// The rate to hand to the driver in place of `rate`.
    ///
    /// A code above the limit becomes the fastest rate that is slower than it and that exceeds
    /// the limit in neither speed nor code. An unknown code counts as faster than all others.
    pub fn apply(self, rate: Rate) -> Rate {
        let Some(limit) = self.0.filter(|limit| rate.code() > limit.code()) else {
            return rate;
        };
        Rate::known()
            .filter(|&other| other.code() <= limit.code() && other <= limit)
            .filter(|&other| other < rate || rate.data_units().is_none())
            .max_by_key(|other| other.data_units())
            .unwrap_or(SLOWEST)
    }
}
