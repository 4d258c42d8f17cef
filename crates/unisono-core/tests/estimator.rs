//! The estimator against a brute-force solver, real captures and clocks whose truth is known.

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unisono_core::estimator::hull::{Corridor, Line, Point};
use unisono_core::estimator::{Constraint, Estimator, Fit, Side, Tracker};
use unisono_core::map::ClockMap;
use unisono_core::settings::Settings;
use unisono_core::time::{Cluster, Interval, Local, MILLISECOND, Rate, Remote, SECOND, Time};

const SLICE: i64 = 125 * MILLISECOND;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn constraint(side: Side, here: i64, there: i64) -> Constraint<Local, Remote> {
    Constraint {
        side,
        here: Time::new(here),
        there: Time::new(there),
        slack: 2,
    }
}

/// The vertical margin at one slope, from every point.
fn margin(upper: &[(i64, i64)], lower: &[(i64, i64)], slope: f64) -> f64 {
    let residual = |&(x, y): &(i64, i64)| y as f64 - slope * x as f64;
    upper.iter().map(residual).fold(f64::MAX, f64::min)
        - lower.iter().map(residual).fold(f64::MIN, f64::max)
}

/// The best line passes through two points of one side, so trying every such pair finds it.
fn brute_force_margin(upper: &[(i64, i64)], lower: &[(i64, i64)]) -> f64 {
    let pairs = [upper, lower].into_iter().flat_map(|side| {
        side.iter()
            .flat_map(move |a| side.iter().map(move |b| (a, b)))
    });
    let slopes = pairs
        .filter(|(a, b)| a.0 < b.0)
        .map(|(a, b)| (b.1 - a.1) as f64 / (b.0 - a.0) as f64);
    slopes
        .map(|slope| margin(upper, lower, slope))
        .fold(f64::MIN, f64::max)
}

/// A clock whose rate starts at `rate` and ramps at `ramp` per second, and the tightest map of it.
fn ramping<F, T>(at: i64, value: i64, rate: f64, ramp: f64) -> (impl Fn(f64) -> f64, ClockMap<F, T>)
where
    F: unisono_core::time::Clock,
    T: unisono_core::time::Clock,
{
    let bound = Interval {
        earliest: Time::new(value),
        latest: Time::new(value + 500),
    };
    let (slowest, fastest) = (-Rate::from_ppm(-rate * 1e6), Rate::from_ppm(rate * 1e6));
    let map = ClockMap {
        at: Time::new(at),
        bound,
        slowest,
        fastest,
        ramp: Rate::from_ppm(ramp.abs() * 1e6),
        estimate: bound.earliest.into(),
        rate,
    };
    (
        move |time: f64| {
            value as f64 + (time - at as f64) * (1.0 + rate + ramp * (time - at as f64) / 2e9)
        },
        map,
    )
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn the_hulls_find_the_margin_that_brute_force_finds(
        upper in prop::collection::vec((0..40i64, -10..60i64), 1..25),
        lower in prop::collection::vec((0..40i64, -60..10i64), 1..25),
    ) {
        let mut corridor = Corridor::default();
        upper.iter().for_each(|&(x, y)| corridor.upper.insert(Point { x, y, slack: 0 }));
        lower.iter().for_each(|&(x, y)| corridor.lower.insert(Point { x, y: -y, slack: 0 }));
        let precedes = |one: &[(i64, i64)], other: &[(i64, i64)]| one.iter().all(|a| other.iter().all(|b| a.0 <= b.0));
        prop_assert_eq!(corridor.best_slope().is_none(), precedes(&upper, &lower) || precedes(&lower, &upper));
        if let Some(slope) = corridor.best_slope() {
            let best = brute_force_margin(&upper, &lower);
            prop_assert!((margin(&upper, &lower, slope) - best).abs() < 1e-9);
            let line = corridor.center(Line { x: 0, y: 0, rest: 0.0, slope }).unwrap();
            let (above, below) = corridor.room(&line).unwrap();
            prop_assert!((above - best / 2.0).abs() < 1e-9 && (below - best / 2.0).abs() < 1e-9);
        }
    }

    #[test]
    fn composed_and_inverted_maps_hold_clocks_at_their_very_edge(
        rates in [-0.007..0.007, -0.007..0.007],
        ramps in [-1e-5..1e-5, -1e-5..1e-5],
        apart in -10 * SECOND..10 * SECOND,
        later in -60 * SECOND..60 * SECOND,
    ) {
        let (first, to_remote) = ramping::<Local, Remote>(SECOND, 7 * SECOND, rates[0], ramps[0]);
        let (second, to_cluster) = ramping::<Remote, Cluster>(7 * SECOND + apart, 99 * SECOND, rates[1], ramps[1]);
        let holds = |earliest: i64, truth: f64, latest: i64| earliest as f64 <= truth + 1e-3 && truth - 1e-3 <= latest as f64;
        let time = SECOND + later;

        let bound = to_remote.then(&to_cluster).unwrap().bound_at(Time::new(time)).unwrap();
        prop_assert!(holds(bound.earliest.nanos(), second(first(time as f64)), bound.latest.nanos()));

        let remote = first(time as f64) as i64;
        let bound = to_remote.inverse().unwrap().bound_at(Time::new(remote)).unwrap();
        let (earliest, latest) = (first(bound.earliest.nanos() as f64), first(bound.latest.nanos() as f64));
        prop_assert!(earliest - 1e-3 <= remote as f64 && remote as f64 <= latest + 1e-3);
    }
}

/// Replays a capture whose far clock is made wrong. Returns the errors after 4 s, sorted.
fn errors_on_capture(capture: &str, offset: i64, ppm: f64) -> Vec<f64> {
    let far = |time: i64| time + offset + (time as f64 * ppm * 1e-6).round() as i64;
    let mut estimator = Estimator::new(&Settings::default());
    let (mut next_fit, mut errors) = (SLICE, Vec::new());
    for row in capture.lines().skip(1) {
        let [direction, sent, received] = Vec::from_iter(row.split(','))[..] else {
            panic!("{row}")
        };
        let (sent, received): (i64, i64) = (sent.parse().unwrap(), received.parse().unwrap());
        estimator.add(match direction {
            "ab" => constraint(Side::Upper, sent, far(received)),
            _ => constraint(Side::Lower, received, far(sent)),
        });
        if sent < next_fit {
            continue;
        }
        next_fit += SLICE;
        match estimator.fit() {
            Fit::Ready(map) => {
                let (then, truth) = (Time::new(next_fit), Time::new(far(next_fit)));
                assert!(map.bound_at(then).unwrap().contains(truth));
                if sent > 4 * SECOND {
                    assert!(
                        (map.rate * 1e6 - ppm).abs() < 0.3,
                        "{} for {ppm} ppm",
                        map.rate * 1e6
                    );
                    errors.push(map.estimate_at(then).since(truth).abs());
                }
            }
            fit => assert!(
                sent < 2 * SECOND && fit.crossed_by().is_none(),
                "{fit:?} at {sent}"
            ),
        }
    }
    errors.sort_by(f64::total_cmp);
    errors
}

#[test]
fn offsets_and_drifts_added_to_real_captures_are_recovered() {
    // The congested capture has about 150 ns of real asymmetry, from a rate limiter on one port.
    let captures = [
        (include_str!("captures/idle.csv"), 30.0),
        (include_str!("captures/congested_ab.csv"), 250.0),
    ];
    for (capture, limit) in captures {
        for (offset, ppm) in [
            (0, 0.0),
            (SECOND, 40.0),
            (-37 * SECOND, -123.4),
            (1 << 60, 3000.0),
        ] {
            let errors = errors_on_capture(capture, offset, ppm);
            let (median, worst) = (errors[errors.len() / 2], errors[errors.len() - 1]);
            println!("{offset} ns, {ppm} ppm: median {median:.1} ns, worst {worst:.1} ns");
            assert!(errors.len() > 100 && median < limit && worst < 4.0 * limit);
        }
    }
}

/// Probes `far` for a slice from `start`, over a path of 2 µs and a little.
fn probe_slice(
    tracker: &mut Tracker<Local, Remote>,
    start: i64,
    far: impl Fn(i64) -> i64,
    rng: &mut Rng,
) {
    for time in (start..start + SLICE).step_by(MILLISECOND as usize) {
        tracker.estimator.add(constraint(
            Side::Upper,
            time,
            far(time + rng.i64(2000..2500)),
        ));
        tracker.estimator.add(constraint(
            Side::Lower,
            time + 9000,
            far(time + 9000 - rng.i64(2000..2500)),
        ));
    }
}

#[test]
fn nothing_is_served_before_the_warm_up() {
    let (mut tracker, rng) = (Tracker::new(&Settings::default()), &mut Rng::with_seed(1));
    for slice in 0..9 {
        assert!(tracker.served().is_none());
        probe_slice(&mut tracker, slice * SLICE, |time| time, rng);
        tracker.refresh();
    }
    assert!(tracker.served().is_some());
}

#[test]
fn crossed_constraints_raise_an_alarm_and_the_bound_covers_both_stories() {
    for (step, one_bad_stamp) in [(50_000, false), (-3 * SECOND, false), (0, true)] {
        let (mut tracker, rng) = (Tracker::new(&Settings::default()), &mut Rng::with_seed(2));
        let far = |time| time + if time >= 3 * SECOND { step } else { 0 };
        let mut alarms = 0;
        for now in (1..=48).map(|slice| slice * SLICE) {
            probe_slice(&mut tracker, now - SLICE, far, rng);
            if one_bad_stamp && now == 3 * SECOND + SLICE {
                tracker
                    .estimator
                    .add(constraint(Side::Upper, now - 5, now - 80_000));
            }
            alarms += usize::from(tracker.refresh().crossed_by().is_some());
            let Some(served) = tracker.served() else {
                continue;
            };
            let (then, truth) = (Time::new(now - 1), Time::new(far(now - 1)));
            assert!(
                served.map.bound_at(then).unwrap().contains(truth),
                "{step} at {now}"
            );
            if one_bad_stamp || now > 5 * SECOND {
                assert!(served.map.estimate_at(then).since(truth).abs() < 50.0);
            }
        }
        assert_eq!(alarms, 1);
        assert!(tracker.served().unwrap().map.bound.half_width() < 2200);
    }
}

#[test]
fn wild_constraints_cause_no_panic() {
    let rng = &mut Rng::with_seed(3);
    let mut tracker = Tracker::<Local, Remote>::new(&Settings::default());
    let wild = |rng: &mut Rng| rng.i64(..) >> rng.u32(0..64);
    let mut crossings = 0;
    for _ in 0..20_000 {
        let side = if rng.bool() { Side::Upper } else { Side::Lower };
        tracker.estimator.add(Constraint {
            slack: wild(rng) as u32,
            ..constraint(side, wild(rng), wild(rng))
        });
        if rng.u8(..8) == 0 {
            crossings += usize::from(tracker.refresh().crossed_by().is_some());
        }
        if rng.u8(..30) == 0 {
            tracker = Tracker::new(&Settings::default());
        }
    }
    assert!(crossings > 0);
}

#[test]
fn the_estimate_resists_spells_in_which_one_way_is_slow() {
    let (mut estimator, mut rng) = (Estimator::new(&Settings::default()), Rng::with_seed(1));
    let mut worst = 0;
    for now in (1..=40_000).map(|step| step * MILLISECOND) {
        let spell = if now % (5 * SECOND) < 3 * SECOND / 2 {
            600
        } else {
            0
        };
        let [out, back] = [spell, 0].map(|extra| 2000 + extra + rng.i64(0..500));
        estimator.add(constraint(Side::Upper, now, now + out));
        estimator.add(constraint(Side::Lower, now, now - back));
        if now % SLICE == 0
            && let Fit::Ready(map) = estimator.fit()
            && now > 20 * SECOND
        {
            worst = worst.max((map.estimate.rounded().nanos() - map.at.nanos()).abs());
        }
    }
    // Following them would be 300 ns off.
    assert!(worst < 120, "{worst} ns");
}

/// The errors of each fit from 10 s on, for 60 bursts a second whose delays out and back `delays` draws.
fn errors_with(mut delays: impl FnMut(&mut Rng) -> [i64; 2]) -> Vec<i64> {
    let (mut estimator, mut rng) = (Estimator::new(&Settings::default()), Rng::with_seed(1));
    let mut errors = Vec::new();
    for slice in 0..2400 {
        for now in (0..7).map(|burst| slice * SLICE + burst * SLICE / 7) {
            let [out, back] = delays(&mut rng);
            estimator.add(constraint(Side::Upper, now, now + out));
            estimator.add(constraint(Side::Lower, now, now - back));
        }
        if let Fit::Ready(map) = estimator.fit()
            && slice > 80
        {
            errors.push((map.estimate.rounded().nanos() - map.at.nanos()).abs());
        }
    }
    errors.sort_unstable();
    errors
}

/// As with kernel stamps: now and then the CPU is much faster.
fn kernel_delay(rng: &mut Rng) -> i64 {
    rng.i64(2400..2800) - 500 * i64::from(rng.u8(..100) == 0)
}

#[test]
fn rare_fast_probes_do_not_decide_the_estimate() {
    let errors = errors_with(|rng| [kernel_delay(rng), kernel_delay(rng)]);
    let [median, p99] = [50, 99].map(|percent| errors[errors.len() * percent / 100]);
    // The hulls alone give about 70 and 280 ns.
    assert!(median < 50 && p99 < 200, "{median} and {p99} ns");
}

#[test]
fn slices_in_which_every_probe_met_a_queue_cause_no_spike() {
    let errors = errors_with(|rng| {
        let queue = rng.i64(0..8 * MILLISECOND) * i64::from(rng.u8(..10) < 7);
        [kernel_delay(rng), kernel_delay(rng) + queue]
    });
    assert!(errors.last() < Some(&500), "{:?} ns", errors.last());
}
