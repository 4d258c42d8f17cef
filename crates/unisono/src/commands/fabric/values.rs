//! Values on the command line that several of the subcommands take.

use std::ops::RangeInclusive;

use unisono_rdma::rate::{InvalidRateLimit, RateLimit};

#[derive(clap::Args, Debug)]
pub struct LimitArgs {
    /// Replace rate codes above this one, as OpenSM does: 2 to 25, or 63 for no limit
    #[arg(long, value_name = "N", value_parser = max_rate_enum)]
    max_rate_enum: Option<u8>,
    /// Replace rate codes above 18; with --max-rate-enum, the lower limit wins
    #[arg(long)]
    use_original_extended_sa_rates_only: bool,
}

impl LimitArgs {
    pub fn limit(&self) -> Result<RateLimit, InvalidRateLimit> {
        RateLimit::new(self.max_rate_enum, self.use_original_extended_sa_rates_only)
    }
}

fn max_rate_enum(text: &str) -> Result<u8, String> {
    let code =
        number(text, 0..=u8::MAX).ok_or("give a rate code from 2 to 25, or 63 for no limit")?;
    RateLimit::new(Some(code), false)
        .map(|_| code)
        .map_err(|error| error.to_string())
}

/// A number within `range`: decimal, or hexadecimal after `0x` as the InfiniBand tools print them.
pub fn number<T: TryFrom<u64> + PartialOrd>(text: &str, range: RangeInclusive<T>) -> Option<T> {
    let (digits, radix) = text
        .strip_prefix("0x")
        .map_or((text, 10), |digits| (digits, 16));
    let value = T::try_from(u64::from_str_radix(digits, radix).ok()?).ok()?;
    range.contains(&value).then_some(value)
}
