//! Whether an adapter's counter can be believed.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use super::ClockSpec;
use super::clock::{Clock, raw_ns};
use super::device::Device;

/// How far the real rate may be from the claim. mlx4 claims whole megahertz, which costs up to 0.3%.
const TOLERANCE: f64 = 0.01;
/// A count is ambiguous unless the counter is read every half wrap. This allows a stall of 4 s.
const SHORTEST_WRAP_MILLIS: u64 = 8_000;
/// Waits between readings. The later ones are needed only where reading is slow, as under emulation.
const WAITS: [Duration; 3] = [
    Duration::from_millis(10),
    Duration::from_millis(50),
    Duration::from_millis(250),
];

/// What the check found.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub claimed_khz: Option<u64>,
    pub measured_khz: Option<u64>,
    /// The clock, or why it cannot be used.
    pub clock: Result<Clock, String>,
}

impl Verdict {
    pub fn refusal(reason: impl Into<String>) -> Self {
        Self {
            claimed_khz: None,
            measured_khz: None,
            clock: Err(reason.into()),
        }
    }
}

pub fn check(device: &Arc<Device>) -> Verdict {
    let name = &device.name;
    let spec = match device.claimed_clock() {
        Ok(spec) if spec.khz != 0 && spec.mask != 0 => spec,
        _ => return Verdict::refusal(format!("{name} has no clock for completion timestamps")),
    };
    let clock = check_width(spec).and_then(|()| Clock::open(device, spec));
    let measured = clock.and_then(|clock| Ok((measure(&clock)?, clock)));
    let measured_khz = measured.as_ref().ok().map(|(rate, _)| rate.khz());
    let clock = measured.and_then(|(rate, clock)| rate.check(spec).map(|()| clock));
    Verdict {
        claimed_khz: Some(spec.khz),
        measured_khz,
        clock: clock.map_err(|flaw| format!("the clock of {name} {flaw}")),
    }
}

fn check_width(ClockSpec { khz, mask }: ClockSpec) -> Result<(), String> {
    if mask & mask.wrapping_add(1) != 0 {
        Err(format!("has the mask {mask:#x}, which is not a counter's"))
    } else if mask / khz < SHORTEST_WRAP_MILLIS {
        Err(format!(
            "wraps every {} ms, and the least allowed is {SHORTEST_WRAP_MILLIS}",
            mask / khz
        ))
    } else {
        Ok(())
    }
}

/// The limits of the real rate, in kHz. Slow readings widen them and never shift them.
struct Rate {
    least: f64,
    most: f64,
}

impl Rate {
    fn between(first: &Reading, last: &Reading, mask: u64) -> Self {
        let ticks = (last.ticks.wrapping_sub(first.ticks) & mask) as f64;
        let millis = |from, to: Duration| to.saturating_sub(from).as_secs_f64() * 1e3;
        Self {
            least: (ticks - 1.0).max(0.0) / millis(first.before, last.after),
            most: (ticks + 1.0) / millis(first.after, last.before),
        }
    }

    fn khz(&self) -> u64 {
        self.least.midpoint(self.most).round() as u64
    }

    fn check(&self, spec: ClockSpec) -> Result<(), String> {
        let claim = spec.khz as f64;
        if self.least <= claim * (1.0 + TOLERANCE) && self.most >= claim * (1.0 - TOLERANCE) {
            return Ok(());
        }
        Err(format!(
            "claims {} kHz but runs at about {} kHz; update the driver and firmware",
            spec.khz,
            self.khz()
        ))
    }
}

fn measure(clock: &Clock) -> Result<Rate, String> {
    let first = Reading::narrowest(clock)?;
    let mut rate = Rate {
        least: 0.0,
        most: f64::INFINITY,
    };
    for wait in WAITS {
        sleep(wait);
        rate = Rate::between(&first, &Reading::narrowest(clock)?, clock.spec.mask);
        if rate.most <= rate.least * (1.0 + TOLERANCE) {
            break;
        }
    }
    Ok(rate)
}

/// A count between two readings of the host's raw clock.
struct Reading {
    before: Duration,
    ticks: u64,
    after: Duration,
}

impl Reading {
    fn take(clock: &Clock) -> Result<Self, String> {
        let read = clock.read(|| Duration::from_nanos(raw_ns() as u64));
        let read = read.map_err(|cause| format!("fails: {cause}"))?;
        Ok(Self {
            before: read.before,
            ticks: read.ticks,
            after: read.after,
        })
    }

    /// The best of eight, since an interrupt can spoil any one.
    fn narrowest(clock: &Clock) -> Result<Self, String> {
        (0..7).try_fold(Self::take(clock)?, |best, _| {
            Ok(std::cmp::min_by_key(best, Self::take(clock)?, |reading| {
                reading.after - reading.before
            }))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPEC: ClockSpec = ClockSpec {
        khz: 156_250,
        mask: (1 << 48) - 1,
    };

    /// Checks a counter that wraps and advances by `ticks` in 10 ms, with readings that take `micros`.
    fn judge(ticks: u64, micros: u64) -> Result<(), String> {
        let reading = |at, ticks| Reading {
            before: Duration::from_micros(at),
            ticks,
            after: Duration::from_micros(at + micros),
        };
        Rate::between(
            &reading(0, SPEC.mask),
            &reading(10_000, ticks - 1),
            SPEC.mask,
        )
        .check(SPEC)
    }

    #[test]
    fn slow_readings_do_not_condemn_a_good_clock() {
        judge(1_562_500, 1).unwrap();
        judge(1_562_500 * 3 / 2, 5_000).unwrap();
    }

    #[test]
    fn a_wrong_rate_is_refused_even_with_slow_readings() {
        assert!(judge(1_562_500_000, 5_000).is_err());
        assert!(judge(1_562, 5_000).is_err());
        assert!(
            judge(1_600_000, 1)
                .unwrap_err()
                .contains("about 160000 kHz")
        );
    }

    #[test]
    fn odd_and_narrow_counters_are_refused() {
        check_width(ClockSpec {
            mask: u64::MAX,
            ..SPEC
        })
        .unwrap();
        assert!(
            check_width(ClockSpec {
                mask: 0xffff_ffff_ff00,
                ..SPEC
            })
            .is_err()
        );
        assert!(
            check_width(ClockSpec {
                mask: 0xff_ffff,
                ..SPEC
            })
            .is_err()
        );
    }
}
