//! From an adapter's wrapping counter to nanoseconds.

const NANOS_PER_MILLI: i128 = 1_000_000;

/// The shape of an adapter's counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockSpec {
    /// The nominal frequency. The real one is off by the oscillator's error, and on mlx4, which
    /// knows only whole megahertz, by up to a megahertz.
    pub khz: u64,
    /// The counter's bits, all set. It wraps to zero after this value.
    pub mask: u64,
}

/// Converts ticks to nanoseconds since the first reading, at the nominal frequency and with no wrap.
///
/// Each count is taken to lie within half a wrap of the newest one seen, on either side.
#[derive(Clone, Debug)]
pub struct TickUnwrapper {
    khz: i128,
    mask: u64,
    first: u64,
    /// The newest count seen, in ticks since the first.
    newest: i128,
}

impl TickUnwrapper {
    /// Starts at `first_ticks`, a reading of the counter.
    pub fn new(spec: ClockSpec, first_ticks: u64) -> Self {
        // The clamp keeps a made-up spec from dividing by zero or overflowing.
        let khz = i128::from(spec.khz.clamp(1, u32::MAX.into()));
        Self {
            khz,
            mask: spec.mask,
            first: first_ticks,
            newest: 0,
        }
    }

    /// When the counter reached `ticks`, rounded up. An event stamped with that count happened less
    /// than [`tick_nanos`](Self::tick_nanos) away from the result, on either side.
    pub fn nanos(&mut self, ticks: u64) -> i64 {
        let ahead = ticks
            .wrapping_sub(self.first)
            .wrapping_sub(self.newest as u64)
            & self.mask;
        let mut unwrapped = self.newest + i128::from(ahead);
        if ahead > self.mask / 2 {
            unwrapped -= i128::from(self.mask) + 1;
        }
        self.newest = self.newest.max(unwrapped);
        let nanos = -(-unwrapped * NANOS_PER_MILLI).div_euclid(self.khz);
        nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// The length of a tick, rounded up.
    pub fn tick_nanos(&self) -> i64 {
        ((NANOS_PER_MILLI + self.khz - 1) / self.khz) as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;

    fn spec(khz: u64, bits: u32) -> ClockSpec {
        ClockSpec {
            khz,
            mask: u64::MAX >> (64 - bits),
        }
    }

    #[test]
    fn the_frequency_is_in_kilohertz() {
        let mut line = TickUnwrapper::new(spec(156_250, 48), 77);
        assert_eq!(line.nanos(77 + 156_250_000), SECOND);
        assert_eq!(line.tick_nanos(), 7);
        assert_eq!(TickUnwrapper::new(spec(1_000_000, 63), 0).tick_nanos(), 1);
    }

    #[test]
    fn late_stamps_stay_on_their_side_of_a_wrap() {
        for bits in [32, 48, 63, 64] {
            let spec = spec(156_250, bits);
            let mut line = TickUnwrapper::new(spec, spec.mask - 9);
            assert_eq!(line.nanos(spec.mask - 14), -32);
            assert_eq!(line.nanos(10), 128);
            assert_eq!(line.nanos(spec.mask - 4), 32);
            assert_eq!(line.nanos(15), 160);
        }
    }

    #[test]
    fn years_at_one_gigahertz_do_not_overflow() {
        for bits in [48, 63] {
            let spec = spec(1_000_000, bits);
            let first = spec.mask - 12_345;
            let mut line = TickUnwrapper::new(spec, first);
            for day in 0..3650 {
                let nanos = day * 86_400 * SECOND;
                let ticks = first.wrapping_add(nanos as u64) & spec.mask;
                assert_eq!(line.nanos(ticks), nanos);
            }
        }
    }

    #[test]
    fn every_instant_is_within_a_tick_of_its_stamp() {
        for khz in [78_125, 156_250, 427_000, 1_000_000, 1_250_000] {
            let mut line = TickUnwrapper::new(spec(khz, 48), 5);
            for instant in -500..500 {
                let counted = (instant * khz as i64).div_euclid(1_000_000);
                let ticks = 5_u64.wrapping_add_signed(counted) & spec(khz, 48).mask;
                let nanos = line.nanos(ticks);
                assert!((0..line.tick_nanos()).contains(&(instant - nanos)));
            }
        }
    }
}
