//! Records against the clients' arithmetic, at ages and on clocks that no daemon test reaches.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use unisono_client::writer::SLOPE_SHIFT;
use unisono_core::Promise;
use unisono_core::map::ClockMap;
use unisono_core::settings::Settings;
use unisono_core::time::{Cpu, Interval, MILLISECOND, Rate, Time};
use unisono_net::clock::TickScale;

use super::ceiling::Ceiling;
use super::layout::period;
use super::linear_bound::LIFETIME;
use super::served::{Served, ServedFile};
use super::*;

const NOW: Time<Cpu> = Time::new(500 * SECOND);
const EPOCH_NS: i64 = 1_800_000_000 * SECOND;
const BASE: u64 = 1 << 55;

/// Promises that are fresh, held over and about to expire, on counters of 4 GHz and 25 MHz.
fn cases() -> impl Iterator<Item = (Promise<Cpu>, TickScale<Cpu>, LinearBound)> {
    let ages = [0, 300, 2000, 30_000, 53_000, 57_000, 59_900];
    let slopes = [1 << (SLOPE_SHIFT - 2), 40 << SLOPE_SHIFT];
    itertools::iproduct!(ages, slopes).map(|(age_ms, slope)| {
        let (settings, at) = (Settings::default(), NOW - age_ms * MILLISECOND);
        let bound = Interval {
            earliest: Time::new(EPOCH_NS),
            latest: Time::new(EPOCH_NS + 3001),
        };
        let promise = Promise {
            map: ClockMap {
                at,
                bound,
                slowest: Rate::from_ppm(-42.0),
                fastest: Rate::from_ppm(-37.0),
                ramp: Rate::from_ppm(0.03),
                estimate: bound.middle().into(),
                rate: -40e-6,
            },
            confirmed: at,
            lease_end: at + settings.lease(),
            expires: at + 60 * SECOND,
            allowance: settings.failover.allowance(),
        };
        let scale = TickScale {
            ticks: BASE,
            at: NOW - 100_000,
            slope,
        };
        let linear = LinearBound::new(&promise, scale, &settings.holdover).unwrap();
        (promise, scale, linear)
    })
}

/// The interval and whether it has a status other than "unknown", as a client of version 3 has them.
fn read_v3(record: &Record, ticks: u64) -> (i64, i64, bool) {
    let (fraction, shift) = period(record.slope);
    let tick_seconds = fraction as f64 / 2_f64.powi(64 + i32::from(shift));
    let age = (ticks - record.as_of_ticks) as f64 * tick_seconds;
    let center = record.as_of_ns + (age * 1e9) as i64;
    let half = (record.bound_ns as f64 + age * f64::from(record.drift_ppb)) as i64;
    (center - half, center + half, center <= record.void_after_ns)
}

/// The half-width that older clients give, unless their status is "unknown".
fn read_v2(record: &Record, coarse_ns: i64) -> Option<i64> {
    let age = coarse_ns - record.as_of_ns;
    assert!(age >= 0, "a breach of causality");
    (age < 5 * SECOND || coarse_ns < record.void_after_ns)
        .then(|| record.bound_ns + (age as f64 / 1e9 * f64::from(record.drift_ppb)) as i64)
}

#[test]
fn version_3_holds_the_curved_bound_until_it_is_void() {
    for (promise, scale, linear) in cases() {
        let (record, end) = (linear.record(), promise.expires.min(scale.at + LIFETIME));
        let last = scale.ticks_in(end - scale.at);
        for ticks in (0..1000).map(|step| last * step / 1000) {
            let (earliest, latest, valid) = read_v3(&record, BASE + ticks);
            let during = scale.showing(ticks);
            let exact = [during.earliest, during.latest].map(|at| promise.bound_at(at).unwrap());
            assert!(valid && earliest <= exact[0].earliest.nanos(), "{linear:?}");
            assert!(latest >= exact[1].latest.nanos(), "{linear:?}");
        }
        assert!(!read_v3(&record, BASE + last + 1).2, "{linear:?}");
    }
}

#[test]
fn a_fresh_record_has_grown_little_by_the_next() {
    let (_, scale, linear) = cases().next().unwrap();
    let (earliest, latest, _) = read_v3(&linear.record(), BASE + scale.ticks_in(SECOND / 8));
    assert!((3000..6500).contains(&(latest - earliest)), "{linear:?}");
}

#[test]
fn versions_1_and_2_hold_while_the_system_clock_is_slewed() {
    let assumed = Assumptions {
        slew_ppb: 500_000,
        coarse_lag_ns: 8 * MILLISECOND,
    };
    let offsets = [0, 3 * MILLISECOND, -3600 * SECOND];
    let (rates, changes) = ([0, 300, 83_333, -83_333], [-499, 0, 499]);
    for (promise, scale, linear) in cases() {
        for (offset, ppm, change) in itertools::iproduct!(offsets, rates, changes) {
            // The monotonic clock, this long after now. Its rate changes as the record is written.
            let monotonic = |since: i64| {
                let ppm = ppm - 40 + if since > 0 { change } else { 0 };
                SECOND + since + since * ppm / 1_000_000
            };
            let cluster = promise.map.estimate_at(NOW).rounded().nanos();
            let system = |since| cluster + offset + monotonic(since) - SECOND;
            let read = |since: i64| {
                let ticks = (i128::from(NOW + since - scale.at) << SLOPE_SHIFT)
                    .div_euclid(scale.slope.into());
                Bracket {
                    before: BASE.wrapping_add_signed(ticks as i64 - 1),
                    value: system(since),
                    after: BASE.wrapping_add_signed(ticks as i64 + 2),
                }
            };
            let reads = SystemReads {
                previous: read(-SECOND / 8),
                coarse_ns: monotonic(0),
                last: read(0),
            };
            let (record, tolerance) = system::record(&linear, &reads, assumed).unwrap();
            let (later, step) = (read(MILLISECOND), 2 * (ppm.abs() + 700));
            let stepped = [0, step, -step].map(|by| Bracket {
                value: later.value + by,
                ..later
            });
            assert_eq!(
                stepped.map(|read| tolerance.allows(&read)),
                [true, false, false]
            );
            let mut valid = 0;
            for since in (0..1200).map(|step| step * 10 * MILLISECOND) {
                let coarse = (monotonic(since) - assumed.coarse_lag_ns).max(reads.coarse_ns);
                let Some(half) = read_v2(&record, coarse) else {
                    continue;
                };
                let exact = promise.bound_at(NOW + since).unwrap();
                assert!(
                    NOW + since < promise.expires
                        && system(since) - half <= exact.earliest.nanos()
                        && system(since) + half >= exact.latest.nanos(),
                    "{since} ns after {record:?}, at {ppm} and {change} ppm"
                );
                valid += 10 * MILLISECOND;
            }
            assert!(valid > linear.life_ns * 3 / 4, "{record:?}");
        }
    }
}

/// A daemon's start, with `memory` as the directory and `disk` as the state directory.
fn gate(memory: &Path, disk: &Path) -> TimelineGate {
    let ceiling = CeilingStore::open(disk.join("ceiling"), false).unwrap();
    TimelineGate::new(ServedFile::open(memory).unwrap(), ceiling)
}

/// What is admitted once the disk has answered, or nothing if the timeline is held back.
fn admit(
    gate: &mut TimelineGate,
    timeline: u64,
    linear: LinearBound,
    at_ns: i64,
) -> Option<LinearBound> {
    let warnings = &Warnings::default();
    loop {
        let admitted = gate.admit(timeline, linear, at_ns, warnings);
        if admitted.is_some() || !warnings.recent().is_empty() {
            return admitted;
        }
        std::thread::yield_now();
    }
}

#[test]
fn a_new_timeline_waits_for_the_old_one_also_across_a_restart_and_a_reboot() {
    let (_, _, old) = cases().next().unwrap();
    // Whether a timeline that is `ahead` of the old one is admitted so long after it.
    let admitted = |reboots: bool, ahead_s: i64, after_s: i64| {
        let dir = tempfile::tempdir().unwrap();
        let start = |memory| gate(&dir.path().join(memory), dir.path());
        // The last record is void sooner than the one before it.
        for life_ns in [old.life_ns, SECOND] {
            admit(&mut start("first"), 1, LinearBound { life_ns, ..old }, 0).unwrap();
        }
        let new = LinearBound {
            center_ns: old.center_ns + (ahead_s + after_s) * SECOND,
            ..old
        };
        let mut next = start(if reboots { "second" } else { "first" });
        admit(&mut next, 2, new, after_s * SECOND).is_some()
    };
    // A monotonic clock that is slewed to the limit goes 11 s in a record's life.
    assert!(!admitted(false, 3600, 11) && admitted(false, 3600, 12));
    assert!(!admitted(false, -3600, 3609) && admitted(false, -3600, 3611));
    assert!(!admitted(true, -3600, 3619) && admitted(true, -3600, 3621));
}

#[test]
fn a_record_ends_where_the_stored_ceiling_does() {
    let (dir, (_, _, linear)) = (tempfile::tempdir().unwrap(), cases().next().unwrap());
    let mut gate = gate(dir.path(), dir.path());
    admit(&mut gate, 1, linear, 0).unwrap();
    let stored = crate::state::file::read::<Ceiling>(&dir.path().join("ceiling"));
    let ceiling_ns = stored.unwrap().unwrap().ceiling_ns;
    let center_ns = ceiling_ns - 3 * SECOND;
    let late = admit(
        &mut gate,
        1,
        LinearBound {
            center_ns,
            ..linear
        },
        0,
    )
    .unwrap();
    let latest_ns = center_ns + late.life_ns + late.half_width_after(late.life_ns.into()) as i64;
    assert!((ceiling_ns - SECOND..=ceiling_ns).contains(&latest_ns));
}

#[test]
fn only_records_of_this_boot_and_timeline_outlast_a_start() {
    for (timeline, boot, stays) in [
        (Some(1), &b""[..], true),
        (Some(2), b"", false),
        (None, b"", false),
        (Some(1), b"old boot", false),
    ] {
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        let mut first = Directory::open(dir.path(), None).unwrap();
        first.served.set(Served {
            timeline: 1,
            ceiling_ns: 0,
            void_ns: 0,
        });
        first.segments[0].write(&cases().next().unwrap().2.record());
        let file = fs::File::options().write(true).open(first.served.path());
        file.unwrap().write_all_at(boot, 24).unwrap();
        drop(first);

        Directory::open(dir.path(), timeline).unwrap();
        let status = &fs::read(dir.path().join("shm1")).unwrap()[92..96];
        assert_eq!(status != [0; 4], stays);
    }
}

#[test]
fn the_generation_is_even_and_new_after_a_torn_write_and_a_wrap() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("shm0");
    for (found, next) in [(0_u16, 2_u16), (6, 8), (7, 8), (65_534, 2), (65_535, 2)] {
        fs::write(&path, [&[0; 14], &found.to_ne_bytes()[..]].concat()).unwrap();
        let mut segment = Segment::open(dir.path(), Version::V2).unwrap();
        segment.write(&Record::UNKNOWN);
        assert_eq!(fs::read(&path).unwrap()[14..16], next.to_ne_bytes());
    }
}
