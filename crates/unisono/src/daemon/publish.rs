//! Restates the core's maps in counter ticks, for the page.

use unisono_client::writer::{Fit, Line};
use unisono_core::Observation;
use unisono_core::settings::Settings;
use unisono_core::time::{Clock, Rate};
use unisono_net::clock::Ruler;

/// Straight lines from the ruler's count on, which hold the observation's bound until it expires.
pub fn fit<C: Clock>(
    observation: &Observation<C>,
    ruler: Ruler<C>,
    settings: &Settings,
) -> Option<Fit> {
    let lifetime = observation.expiry(&settings.holdover) - ruler.at;
    let map = observation
        .map
        .moved_to(ruler.at)
        .filter(|_| lifetime > 0)?;
    let horizon = settings.estimator.slice() * 15 / 8;
    // Up to any time, the ramp's parabola stays under its chord.
    let (early_bend, late_bend) = (
        map.ramp.after(horizon / 2 + 1),
        map.ramp.after(lifetime / 2 + 1),
    );
    let slope = ruler.slope as i64;
    let faster = |rate: Rate| (slope + rate.gain(slope) + 3) as u64;
    let slower = |rate: Rate| (slope - (-rate).gain(slope) - 3) as u64;
    let bound = map.bound.widened(Ruler::<C>::ROUNDING_NS + 1);
    // The counter shows each value for a whole tick.
    let tick = ruler.tick_ns() + ruler.tick_ns() / 16 + 1;
    Some(Fit {
        base: ruler.ticks,
        earliest: Line {
            ns: bound.earliest.nanos(),
            slope: slower(map.slowest - early_bend),
        },
        estimate: Line {
            ns: map.estimate.rounded().nanos(),
            slope: (slope as f64 * (1.0 + map.rate)) as u64,
        },
        latest: Line {
            ns: (bound.latest + tick).nanos(),
            slope: faster(map.fastest + early_bend),
        },
        horizon: ruler.ticks_in(horizon),
        tail_growth: late_bend.gain(slope) as u64 + 1,
        expires: ruler.ticks_in(lifetime),
    })
}

#[cfg(test)]
mod tests {
    use unisono_client::writer::SLOPE_SHIFT;
    use unisono_core::map::ClockMap;
    use unisono_core::time::{Cpu, Interval, SECOND, Time};

    use super::*;

    #[test]
    fn the_lines_hold_the_curved_bound_until_it_expires() {
        let at = Time::<Cpu>::new(5 * SECOND);
        let bound = Interval {
            earliest: Time::new(1 << 60),
            latest: Time::new((1 << 60) + 3000),
        };
        let (slowest, fastest, ramp) = (
            Rate::from_ppm(-42.0),
            Rate::from_ppm(-37.0),
            Rate::from_ppm(0.4),
        );
        let map = ClockMap {
            at,
            bound,
            slowest,
            fastest,
            ramp,
            estimate: bound.middle().into(),
            rate: -40e-6,
        };
        // A 25 MHz counter, as on Arm.
        let ruler = Ruler {
            ticks: 777,
            at: at + 40_000,
            slope: 40 << SLOPE_SHIFT,
        };
        let fit = fit(
            &Observation { map, confirmed: at },
            ruler,
            &Settings::default(),
        )
        .unwrap();
        assert_eq!(fit.expires, (60 * SECOND as u64 - 40_000) / 40);

        let scaled = |ticks: u64, slope: u64| {
            ((u128::from(ticks) * u128::from(slope)) >> SLOPE_SHIFT) as i64
        };
        for ticks in [
            0,
            fit.horizon / 2,
            fit.horizon,
            fit.horizon * 2,
            fit.expires / 2,
            fit.expires,
        ] {
            let tail = scaled(ticks.saturating_sub(fit.horizon), fit.tail_growth);
            let exact = |into_tick| {
                map.bound_at(ruler.at + 40 * ticks as i64 + into_tick)
                    .unwrap()
            };
            assert!(
                fit.earliest.ns + scaled(ticks, fit.earliest.slope) - tail
                    <= exact(0).earliest.nanos()
            );
            assert!(
                fit.latest.ns + scaled(ticks, fit.latest.slope) + tail >= exact(39).latest.nanos()
            );
        }
    }
}
