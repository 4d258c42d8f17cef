//! The history holds the truth, and survives damage.

use std::fs;
use std::path::{Path, PathBuf};

use unisono_core::time::{MILLISECOND, SECOND};
use unisono_trace::history::{Clock, Condenser, History, Map, Sample, Span, read_lead};

use crate::host::{ASLEEP, EPOCH, RAW, SLICE, WEEK, condense, sample, write, writer};

pub fn open(state_dir: &Path) -> History {
    History::find(state_dir).unwrap().remove(0)
}

fn maps(spans: &[Span]) -> [Map; 2] {
    maps_of(spans, [Clock::System, Clock::Monotonic])
}

fn maps_of<const N: usize>(spans: &[Span], clocks: [Clock; N]) -> [Map; N] {
    let directory = tempfile::tempdir().unwrap();
    write(directory.path(), "h", spans);
    // No daemon is about to add to it.
    for path in files(directory.path()) {
        let file = fs::File::options().write(true).open(path).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let history = open(directory.path());
    clocks.map(|clock| history.map(clock, i64::MIN..=i64::MAX).unwrap())
}

pub fn files(state_dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(state_dir.join("history")).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

/// With a promise for 2 s, in which the truth is at the very edge of the bound.
pub fn promising(mut sample: Sample) -> Sample {
    let mut bound = sample.bound;
    bound.earliest = bound.earliest + 2 * SECOND;
    bound.latest = bound.latest + 2 * SECOND + 9000;
    sample.promised = Some((2 * SECOND, bound));
    sample
}

pub fn steady(slices: std::ops::Range<i64>) -> Vec<Span> {
    condense(slices.map(|slice| sample(slice * SLICE, slice * SLICE, EPOCH, 1)))
}

#[test]
fn the_bound_holds_the_truth_through_slews_stalls_and_steps() {
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..300 {
        let [slew_at, step_at] = [(); 2].map(|()| random.i64(SECOND..7 * SECOND));
        let ppm = random
            .choice([0, 3, -40, 500, -500, 83_333, -83_333])
            .unwrap();
        let sizes = [0, 900, 9000, 50_000, 3 * MILLISECOND, SECOND, 3600 * SECOND];
        let step = random.choice(sizes).unwrap() * random.choice([-1, 1]).unwrap();
        let stall_at = random.i64(3..60);
        let (stall_middle, stall_ppm) = ((stall_at + 1) * SLICE, random.i64(-16_000..16_000));
        let monotonic = |at: i64| {
            let there_and_back = (2 * SLICE - (at - stall_middle).abs()).max(0) * stall_ppm;
            5 * SECOND + at + ((at - slew_at).max(0) * ppm + there_and_back) / 1_000_000
        };
        let lead = |at: i64| EPOCH + step * i64::from(at >= step_at);
        let slices = (-1..=64).filter(|slice| !(stall_at..stall_at + 3).contains(slice));
        let clocks = [Clock::System, Clock::Monotonic, Clock::Raw, Clock::Boottime];
        let [system_map, monotonic_map, raw_map, boot_map] = maps_of(
            &condense(slices.map(|slice| {
                let at = slice * SLICE;
                let mut sample = sample(at, monotonic(at), lead(at), 1);
                sample.estimate_ns += random.i64(0..2000);
                let is_bent = (at - SLICE..at).contains(&slew_at);
                let slack_ns = SLICE * ppm.abs() / 4_000_000 * i64::from(is_bent) + 1;
                sample.slack_ns = Some(slack_ns).filter(|_| slice != stall_at + 3);
                sample
            })),
            clocks,
        );

        let near = [slew_at, step_at].map(|at| (-60..60).map(move |by| at + by * by * by * 7));
        let everywhere = (SLICE..63 * SLICE).step_by(7_654_321);
        for at in everywhere.chain(near.into_iter().flatten()) {
            let by_system = system_map.convert(monotonic(at) + lead(at), 0);
            let reach = 2 * SECOND + if at < step_at { (-step).max(0) } else { 0 };
            let is_doubtful = (at - step_at).abs() < reach && step.abs() > 10_000;
            assert!(by_system.is_ok() || is_doubtful, "{by_system:?}");
            for time in by_system
                .into_iter()
                .chain([monotonic_map.convert(monotonic(at), 0).unwrap()])
                .chain([raw_map.convert(RAW + at, 0).unwrap()])
                .chain([boot_map.convert(monotonic(at) + ASLEEP, 0).unwrap()])
            {
                let case =
                    format_args!("{time:?} at {at}: {ppm} ppm at {slew_at}, {step} at {step_at}");
                assert!(
                    (time.earliest_ns..=time.latest_ns).contains(&(EPOCH + at)),
                    "{case}"
                );
                let is_far = |event: i64| (at - event).abs() > 2 * SECOND;
                if is_far(slew_at) && is_far(step_at) && (at - stall_middle).abs() > 3 * SLICE {
                    assert!(time.latest_ns - time.earliest_ns < 5000, "{case}");
                }
            }
        }
    }
}

#[test]
fn readings_that_a_step_repeats_or_skips_are_refused() {
    for (step, reading) in [
        (-SECOND, 3 * SECOND + SLICE),
        (SECOND, 4 * SECOND + 4 * SLICE),
    ] {
        let lead = |at| EPOCH + step * i64::from(at > 4 * SECOND);
        let samples = (0..64).map(|slice| slice * SLICE);
        let [map, _] = maps(&condense(samples.map(|at| sample(at, at, lead(at), 1))));
        let across = map.run(EPOCH + SECOND..=EPOCH + 6 * SECOND).unwrap_err();
        for refusal in [map.convert(EPOCH + reading, 0).unwrap_err(), across] {
            assert!(refusal.to_string().contains("stepped"), "{refusal}");
        }
        let later = map.convert(EPOCH + 7 * SECOND + step, 0).unwrap();
        assert_eq!(later.estimate_ns, EPOCH + 7 * SECOND);
    }
}

#[test]
fn nothing_is_said_across_an_expiry_or_a_new_timeline() {
    let [map, _] = maps(&condense((0..48).map(|slice| {
        let mut sample = sample(slice * SLICE, slice * SLICE, EPOCH, 1 + (slice / 32) as u64);
        sample.carried = sample.carried.filter(|_| slice != 16);
        sample
    })));
    let at = |slice| map.convert(EPOCH + slice * SLICE - 1, 0);
    assert_eq!(
        [15, 17, 33].map(|slice| at(slice).unwrap().timeline),
        [1, 1, 2]
    );
    for (slice, cause) in [(1, "begins"), (16, "gap"), (32, "gap"), (49, "ends")] {
        assert!(at(slice).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn a_file_that_is_cut_or_damaged_anywhere_opens_up_to_there() {
    let (directory, spans) = (tempfile::tempdir().unwrap(), steady(0..40));
    write(directory.path(), "h", &spans);
    let path = files(directory.path()).remove(0);
    let (whole, mut counts) = (fs::read(&path).unwrap(), Vec::new());
    let read = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let found = History::find(directory.path()).unwrap_or_default();
        Vec::from_iter(
            found
                .iter()
                .flat_map(|it| it.spans(0..=i64::MAX))
                .map(Result::unwrap),
        )
    };
    for length in 0..whole.len() {
        let kept = read(&whole[..length]);
        assert_eq!(kept, spans[..kept.len()]);
        let mut damaged = whole.clone();
        damaged[length] ^= 0x10;
        assert_eq!(read(&damaged), kept);
        counts.push(kept.len());
    }
    counts.dedup();
    assert_eq!(counts, Vec::from_iter(0..spans.len()));
    assert_eq!(read(&[whole.as_slice(), &[0; 4096]].concat()), spans);

    fs::write(&path, [b"unisonoH\x02\0\0\0", &whole[12..]].concat()).unwrap();
    let refusal = History::find(directory.path()).unwrap_err();
    assert!(refusal.to_string().contains("has format 2"), "{refusal}");
}

#[test]
fn the_first_format_stays_readable() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("history")).unwrap();
    let path = directory.path().join("history/h@0.history");
    fs::write(path, include_bytes!("format-1.history")).unwrap();
    let map = open(directory.path())
        .map(Clock::System, 0..=i64::MAX)
        .unwrap();
    let time = map.convert(EPOCH + SECOND + 3 * MILLISECOND, 0).unwrap();
    assert_eq!((time.estimate_ns, time.timeline), (EPOCH + SECOND, 7));
}

#[test]
fn each_boot_has_a_monotonic_clock_of_its_own() {
    let directory = tempfile::tempdir().unwrap();
    for (boot, booted) in [("first", 0), ("second", 100 * SECOND)] {
        let mut writer = writer(directory.path(), "h", boot, WEEK);
        let at = |up| sample(booted + up, up, EPOCH + booted, 1);
        for span in condense((0..32).map(|slice| at(slice * SLICE))) {
            writer.append(&span).unwrap();
        }
    }
    let boots: [_; 2] = open(directory.path()).by_boot().try_into().unwrap();
    let converted = boots.map(|mut history| {
        history.catch_up(Clock::Monotonic, SECOND).unwrap();
        let map = history.map(Clock::Monotonic, 0..=i64::MAX).unwrap();
        let since_ns = map.convert(SECOND, 0).unwrap().estimate_ns - EPOCH;
        format!("{} {}", history.boot(), since_ns / SECOND)
    });
    assert_eq!(converted, ["first 1", "second 101"]);
}

#[test]
fn readings_that_a_step_back_may_repeat_unrecorded_are_refused() {
    let record = |seconds: std::ops::Range<i64>| {
        let lead = |at| EPOCH - 10 * SECOND * i64::from(at > 20 * SECOND);
        let times = (8 * seconds.start..=8 * seconds.end).map(|slice| slice * SLICE);
        condense(times.map(|at| sample(at, at, lead(at), 1)))
    };
    // The clock goes from 20 s back to 10 s. Its second 15 s is past the history's end, or in a gap.
    for spans in [
        record(0..22),
        [record(0..22), record(40..44)].concat(),
        [record(0..18), record(40..44)].concat(),
    ] {
        let [map, _] = maps(&spans);
        let refusal = map.convert(EPOCH + 15 * SECOND, 0).unwrap_err();
        assert!(refusal.to_string().contains("stepped back"), "{refusal}");
        assert!(map.convert(EPOCH + 5 * SECOND, 0).is_ok());
    }
}

#[test]
fn a_timeline_that_begins_in_the_past_is_still_the_newest() {
    let running = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let directory = tempfile::tempdir().unwrap();
    for (boot, up, cluster, timeline) in [
        ("earlier", 0, 300 * SECOND, 1),
        (running.trim(), 0, 200 * SECOND, 2),
        (running.trim(), 10 * SECOND, 100 * SECOND, 3),
    ] {
        let mut writer = writer(directory.path(), "h", boot, WEEK);
        let lead = read_lead().0 - 50 * SECOND * i64::from(timeline == 1);
        let at = |since| sample(cluster + since, up + since, lead, timeline);
        for span in condense((0..32).map(|slice| at(slice * SLICE))) {
            writer.append(&span).unwrap();
        }
    }
    let timeline = |clock, reading| {
        let map = open(directory.path()).map(clock, 0..=i64::MAX).unwrap();
        map.convert(reading, 0).unwrap().timeline
    };
    assert_eq!(timeline(Clock::Monotonic, SECOND), 2);
    assert_eq!(timeline(Clock::System, read_lead().0 + 11 * SECOND), 3);
}

/// What a daemon has written when it is killed after `slices`, or when it then withdraws its time.
fn written(slices: std::ops::RangeInclusive<i64>, lead_ns: i64, is_killed: bool) -> Vec<Span> {
    let at = |slice| promising(sample(slice * SLICE, slice * SLICE, lead_ns, 1));
    let mut condenser = Condenser::new(at(slices.start() - 1).reading);
    slices.for_each(|slice| condenser.push(at(slice)));
    if !is_killed {
        condenser.interrupt();
    }
    condenser.drain().collect()
}

#[test]
fn the_last_promise_covers_what_a_killed_daemon_had_not_written() {
    for last in 0..10 {
        let [system, monotonic] = maps(&written(0..=last, EPOCH, true));
        let killed = last * SLICE;
        for at in (killed..killed + SECOND).step_by(7_654_321) {
            for slew in [0, (at - killed) / 10, (killed - at) / 10] {
                for time in [
                    system.convert(EPOCH + at + slew, 0),
                    monotonic.convert(at + slew, 0),
                ] {
                    let time = time.unwrap();
                    assert!((time.earliest_ns..=time.latest_ns).contains(&(EPOCH + at)));
                    assert!((time.estimate_ns - (EPOCH + at + slew)).abs() < 10);
                }
            }
        }
        assert!(system.convert(EPOCH + killed + 2 * SECOND, 0).is_err());

        let [withdrawn, _] = maps(&written(0..=last, EPOCH, false));
        assert!(withdrawn.convert(EPOCH + killed, 0).is_ok());
        assert!(withdrawn.convert(EPOCH + killed + 10, 0).is_err());
    }
}

#[test]
fn a_promise_ends_where_the_next_daemon_begins_and_is_void_after_a_step() {
    for step in [0, 300 * MILLISECOND, -300 * MILLISECOND] {
        let spans = [
            written(0..=8, EPOCH, true),
            written(16..=32, EPOCH + step, false),
        ];
        let [system, monotonic] = maps(&spans.concat());
        assert_eq!(system.convert(EPOCH + 11 * SLICE, 0).is_ok(), step == 0);
        assert_eq!(monotonic.convert(11 * SLICE, 0).is_ok(), step <= 0);
        let later = system.convert(EPOCH + step + 20 * SLICE, 0).unwrap();
        assert!(later.latest_ns - later.earliest_ns < 5000);
    }
}

#[test]
fn a_coarse_reading_has_a_bound_for_all_that_it_may_stand_for() {
    let slewed = |at: i64| at - (at - 4 * SECOND).max(0) / 12;
    let lead = |at| EPOCH + SECOND * i64::from(at > 12 * SECOND);
    let times = (0..128).map(|slice| slice * SLICE);
    let [map, _] = maps(&condense(
        times.map(|at| sample(at, slewed(at), lead(at), 1)),
    ));
    for at in (2 * SLICE..10 * SECOND).step_by(7_654_321) {
        let written = (EPOCH + slewed(at)) / SECOND * SECOND + SECOND;
        let time = map.convert(written, SECOND).unwrap();
        assert!((time.earliest_ns..=time.latest_ns).contains(&(EPOCH + at)));
        assert_eq!(
            time.estimate_ns,
            map.convert(written, 0).unwrap().estimate_ns
        );
    }
    let near_step = map.convert(EPOCH + 12 * SECOND - SECOND / 2, SECOND);
    assert!(near_step.unwrap_err().to_string().contains("stepped"));
}
