//! Restates the core's promises in counter ticks, for the page.

use unisono_client::writer::{Fit, Line, SLOPE_SHIFT};
use unisono_core::Promise;
use unisono_core::settings::HoldoverSettings;
use unisono_core::time::Clock;
use unisono_net::clock::TickScale;

/// A publication's lines start this long ago, since another CPU's counter may lag a little.
pub const PUBLICATION_LEAD: i64 = 100_000;
/// What rounding may add to a bound between the two ends of a chord.
const ROUNDING_NS: i64 = 4;

/// The least and the most that cluster time can be while the counter shows `ticks` more than the
/// scale's count. A chord between two of these holds the bound, even after rounding.
pub fn sides<C: Clock, T: Clock>(
    promise: &Promise<C, T>,
    scale: TickScale<C>,
    ticks: u64,
) -> Option<[i128; 2]> {
    let during = scale.showing(ticks);
    let (earliest, latest) = (
        promise.bound_at(during.earliest)?.earliest,
        promise.bound_at(during.latest)?.latest,
    );
    Some([earliest - ROUNDING_NS, latest + ROUNDING_NS].map(|side| i128::from(side.nanos())))
}

/// Straight lines from the scale's count on, which hold the promise's bound until it expires.
///
/// Each side of a bound curves outward, so it stays inside its chords: one to the horizon, and one
/// from there to the expiry.
pub fn fit<C: Clock, T: Clock>(
    promise: &Promise<C, T>,
    scale: TickScale<C>,
    (holdover, slice): (&HoldoverSettings, i64),
) -> Option<Fit> {
    let expires = scale.ticks_in(promise.expiry(scale.at, holdover) - scale.at);
    let horizon = scale.ticks_in(slice * 15 / 8);
    let sides = |ticks| sides(promise, scale, ticks);
    let (start, middle, end) = (
        sides(0).filter(|_| expires > 0)?,
        sides(horizon)?,
        sides(expires.max(2 * horizon))?,
    );
    let slope = |from: [i128; 2], to: [i128; 2], ticks: u64| {
        let [low, high] = [0, 1]
            .map(|side| ((to[side] - from[side]) << SLOPE_SHIFT).div_euclid(ticks.max(1).into()));
        [low, high + 1]
    };
    let (near, far) = (
        slope(start, middle, horizon),
        slope(middle, end, expires.max(2 * horizon) - horizon),
    );
    let line = |side: usize| {
        Some(Line {
            ns: start[side].try_into().ok()?,
            slope: near[side].try_into().ok()?,
        })
    };
    let map = &promise.map;
    Some(Fit {
        base: scale.ticks,
        earliest: line(0)?,
        estimate: Line {
            ns: map.estimate_at(scale.at).rounded().nanos(),
            slope: (scale.slope as f64 * (1.0 + map.rate)) as u64,
        },
        latest: line(1)?,
        horizon,
        tail_growth: (near[0] - far[0])
            .max(far[1] - near[1])
            .max(0)
            .try_into()
            .ok()?,
        expires,
    })
}

#[cfg(test)]
mod tests {
    use unisono_core::map::ClockMap;
    use unisono_core::settings::Settings;
    use unisono_core::time::{Cpu, Interval, Rate, SECOND, Time};

    use super::*;

    #[test]
    fn the_lines_hold_the_curved_bound_until_it_expires() {
        let (at, settings) = (Time::<Cpu>::new(5 * SECOND), Settings::default());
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
        let scale = TickScale {
            ticks: 777,
            at: at - 40_000,
            slope: 40 << SLOPE_SHIFT,
        };
        for lease_end in [at - SECOND, at + SECOND / 10, at + SECOND] {
            let allowance = settings.failover.allowance();
            let promise = Promise::<_> {
                map,
                confirmed: at,
                lease_end,
                expires: at + 50 * SECOND,
                allowance,
            };
            let fit = fit(
                &promise,
                scale,
                (&settings.holdover, settings.estimator.slice()),
            )
            .unwrap();
            assert_eq!(fit.expires, (50 * SECOND as u64 + 40_000) / 40);

            let scaled = |ticks: u64, slope: u64| {
                ((u128::from(ticks) * u128::from(slope)) >> SLOPE_SHIFT) as i64
            };
            for ticks in
                (0..=64).flat_map(|step| [fit.horizon * step / 32, fit.expires * step / 64])
            {
                let tail = scaled(ticks.saturating_sub(fit.horizon), fit.tail_growth);
                let exact = |into_tick| {
                    promise
                        .bound_at(scale.at + 40 * ticks as i64 + into_tick)
                        .unwrap()
                };
                assert!(
                    fit.earliest.ns + scaled(ticks, fit.earliest.slope) - tail
                        <= exact(0).earliest.nanos()
                );
                assert!(
                    fit.latest.ns + scaled(ticks, fit.latest.slope) + tail
                        >= exact(39).latest.nanos()
                );
            }
        }
    }
}
