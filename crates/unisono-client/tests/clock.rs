//! The reader against a real writer, file and counter.

mod common;

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use common::*;
use tempfile::tempdir;
use unisono_client::counter::Counter;
use unisono_client::writer::{AdapterFit, Fit, PageWriter, UtcFit};
use unisono_client::{Clock, Error, Stamp, Time};

macro_rules! assert_error {
    ($result:expr, $pattern:pat) => {
        let result = $result;
        assert!(matches!(result, Err($pattern)), "got {result:?}");
    };
}

fn page_file(dir: &Path) -> File {
    File::options().write(true).open(dir.join("page")).unwrap()
}

fn true_now(clock: &Clock) -> Time {
    let (before, time, after) = (truth(), clock.now().unwrap(), truth());
    assert!(
        time.earliest_ns <= after && before <= time.latest_ns,
        "{before} {time:?} {after}"
    );
    time
}

#[test]
fn opens_before_the_first_publication_and_reads_after_it() {
    let dir = tempdir().unwrap();
    assert_error!(Clock::open(&dir), Error::NoPage(_));
    let mut writer = PageWriter::open(dir.path(), RAW).unwrap();
    assert_eq!(
        fs::metadata(dir.path().join("page")).unwrap().mode() & 0o777,
        0o644
    );
    let clock = Clock::open(&dir).unwrap();
    assert_error!(clock.now(), Error::NotSynchronized);
    assert_error!(
        clock.stamp_to_cluster(clock.stamp()),
        Error::NotSynchronized
    );
    writer.publish(&publication(RAW));
    assert_eq!(true_now(&clock).timeline, 7);
    writer.withdraw();
    assert!(!writer.is_serving());
    assert_error!(clock.now(), Error::Withdrawn);
    writer.publish(&publication(RAW));
    assert!(writer.is_serving());
    true_now(&clock);
}

#[test]
fn a_dead_writers_bound_grows_and_then_expires() {
    let dir = tempdir().unwrap();
    let mut last = publication(RAW);
    (last.fit.horizon, last.fit.tail_growth, last.fit.expires) = (MS, 1000 * PPM, 1000 * MS);
    PageWriter::open(dir.path(), RAW).unwrap().publish(&last);
    let clock = Clock::open(&dir).unwrap();
    let width = |time: Time| time.latest_ns - time.earliest_ns;
    let first = width(true_now(&clock));
    thread::sleep(Duration::from_millis(20));
    assert!(width(true_now(&clock)) > first + 30_000);
    thread::sleep(Duration::from_secs(1));
    assert_error!(clock.now(), Error::Expired);
    let _writer = serving_writer(dir.path());
    true_now(&clock);
}

#[test]
fn a_second_writer_is_refused_and_a_restart_keeps_the_page() {
    let dir = tempdir().unwrap();
    let inode = || fs::metadata(dir.path().join("page")).unwrap().ino();
    let first = serving_writer(dir.path());
    let (clock, first_inode) = (Clock::open(&dir).unwrap(), inode());
    assert_error!(PageWriter::open(dir.path(), RAW), Error::Locked(_));
    drop(first);
    let _second = PageWriter::open(dir.path(), RAW).unwrap();
    true_now(&clock);
    assert_eq!(inode(), first_inode);
}

#[test]
fn an_open_clock_follows_a_page_that_was_made_anew() {
    let dir = tempdir().unwrap();
    serving_writer(dir.path()).withdraw();
    let clock = Clock::open(&dir).unwrap();
    fs::remove_dir_all(&dir).unwrap();
    assert_error!(clock.now(), Error::NoPage(_));
    let _writer = serving_writer(dir.path());
    true_now(&clock);
}

#[test]
fn a_truncated_page_is_named_and_mended() {
    let dir = tempdir().unwrap();
    for length in [0, 10, 300, 4096, 200_703] {
        let mut writer = serving_writer(dir.path());
        page_file(dir.path()).set_len(length).unwrap();
        assert_error!(Clock::open(&dir), Error::Truncated(_));
        writer.publish(&publication(RAW));
        true_now(&Clock::open(&dir).unwrap());

        drop(writer);
        page_file(dir.path()).set_len(length).unwrap();
        let _writer = serving_writer(dir.path());
        true_now(&Clock::open(&dir).unwrap());
    }
}

#[test]
fn foreign_newer_and_other_boot_pages_are_told_apart_and_mended() {
    let dir = tempdir().unwrap();
    let damage = |offsets: &[u64], bytes: &[u8]| {
        drop(serving_writer(dir.path()));
        true_now(&Clock::open(&dir).unwrap());
        for &offset in offsets {
            page_file(dir.path()).write_all_at(bytes, offset).unwrap();
        }
        Clock::open(&dir).and_then(|clock| clock.now())
    };
    assert_error!(damage(&[0], b"not a page"), Error::Foreign(_));
    assert_error!(damage(&[8], &[2]), Error::NewerVersion(_));
    // The boot hash in the identity word of each slot.
    assert_error!(
        damage(&[256 + 186, 768 + 186], b"reboot"),
        Error::OtherBoot(_)
    );
    damage(&[], &[]).unwrap();
}

#[test]
fn the_floor_survives_a_withdrawal_a_restart_and_a_change_of_counter() {
    let dir = tempdir().unwrap();
    let mut ahead = publication(RAW);
    for line in [
        &mut ahead.fit.earliest,
        &mut ahead.fit.estimate,
        &mut ahead.fit.latest,
    ] {
        line.ns += 1 << 59;
    }
    PageWriter::open(dir.path(), RAW).unwrap().publish(&ahead);
    let clock = Clock::open(&dir).unwrap();
    clock.now().unwrap();
    for counter in [Counter::detect(), RAW, RAW] {
        PageWriter::open(dir.path(), counter)
            .unwrap()
            .publish(&publication(counter));
        assert_error!(clock.now(), Error::Withdrawn);
    }
    let mut new_timeline = publication(RAW);
    new_timeline.timeline = 8;
    PageWriter::open(dir.path(), RAW)
        .unwrap()
        .publish(&new_timeline);
    assert_eq!(true_now(&clock).timeline, 8);
}

#[test]
fn the_estimate_never_decreases_across_threads() {
    for counter in [Counter::detect(), RAW] {
        let dir = tempdir().unwrap();
        let mut writer = PageWriter::open(dir.path(), counter).unwrap();
        writer.publish(&publication(counter));
        let clock = Clock::open(&dir).unwrap();
        let (highest, done) = (AtomicI64::new(0), AtomicBool::new(false));
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    while !done.load(SeqCst) {
                        let floor = highest.load(SeqCst);
                        // With a horizon this short, a descheduled writer can let a record expire.
                        let Ok(time) = clock.now() else { continue };
                        assert!(floor <= time.estimate_ns);
                        assert!((time.earliest_ns..=time.latest_ns).contains(&time.estimate_ns));
                        highest.fetch_max(time.estimate_ns, SeqCst);
                    }
                });
            }
            let mut random = fastrand::Rng::with_seed(1);
            for round in 0.. {
                let mut next = publication(counter);
                next.fit.horizon = 20_000;
                next.fit.estimate.ns += random.i64(-900..900);
                writer.publish(&next);
                if round > 50_000 && highest.load(SeqCst) > 0 {
                    break;
                }
            }
            done.store(true, SeqCst);
        });
    }
}

#[test]
fn commit_wait_returns_a_time_definitely_after() {
    let dir = tempdir().unwrap();
    let _writer = serving_writer(dir.path());
    let clock = Clock::open(&dir).unwrap();
    let mut time = clock.now().unwrap();
    time.latest_ns += 3_000_000;
    let later = clock.wait_until_past(&time, Duration::MAX).unwrap();
    assert!(truth() > time.latest_ns);
    assert!(later.definitely_after(&time) && time.definitely_before(&later));
    assert!(!later.definitely_before(&time) && !time.definitely_before(&time));

    let foreign = Time {
        timeline: 8,
        ..time
    };
    assert!(!foreign.definitely_before(&later) && !later.definitely_after(&foreign));
    assert_error!(
        clock.wait_until_past(&foreign, Duration::MAX),
        Error::OtherTimeline
    );
    let never = Time {
        latest_ns: i64::MAX,
        ..time
    };
    assert_error!(
        clock.wait_until_past(&never, Duration::from_millis(2)),
        Error::TimedOut
    );
}

#[test]
fn stamps_convert_only_where_the_clock_was_serving() {
    for counter in [Counter::detect(), RAW] {
        let dir = tempdir().unwrap();
        let mut writer = PageWriter::open(dir.path(), counter).unwrap();
        let clock = Clock::open(&dir).unwrap();
        let pause = || thread::sleep(Duration::from_micros(50));
        let too_early = clock.stamp();
        pause();
        writer.publish(&publication(counter));
        let (before, (), stamp, (), after) =
            (clock.now(), pause(), clock.stamp(), pause(), clock.now());
        writer.withdraw();
        let ((), withdrawn, ()) = (pause(), clock.stamp(), pause());
        writer.publish(&publication(counter));

        let time = clock.stamp_to_cluster(stamp).unwrap();
        assert!(before.unwrap().definitely_before(&time) && after.unwrap().definitely_after(&time));
        let future = Stamp::from_bits(stamp.to_bits() + 500_000 * MS);
        for outside in [too_early, withdrawn, future] {
            assert_error!(clock.stamp_to_cluster(outside), Error::OutOfRange);
        }
        for _ in 0..512 {
            writer.publish(&publication(counter));
        }
        assert_error!(clock.stamp_to_cluster(stamp), Error::OutOfRange);
    }
}

#[test]
fn system_times_and_adapter_ticks_convert() {
    let dir = tempdir().unwrap();
    let mut writer = serving_writer(dir.path());
    let clock = Clock::open(&dir).unwrap();
    assert_error!(clock.adapter_to_cluster(0), Error::NoAdapterClock);

    // An adapter whose clock is the raw counter's low 40 bits.
    let mask = (1 << 40) - 1;
    let mut publish = || {
        thread::sleep(Duration::from_millis(20));
        let mut next = publication(RAW);
        next.adapter = Some(AdapterFit {
            fit: unisono_client::writer::Fit {
                base: next.fit.base & mask,
                ..next.fit
            },
            mask,
        });
        writer.publish(&next);
    };
    publish();
    thread::sleep(Duration::from_millis(5));
    let (before, system, after) = (RAW.read(), system_ns(), RAW.read());
    for _ in 0..2 {
        let time = clock.system_to_cluster(system).unwrap();
        assert!(
            time.earliest_ns <= EPOCH_NS + after as i64
                && EPOCH_NS + before as i64 <= time.latest_ns
        );
        assert_eq!(
            clock.adapter_to_cluster(before & mask).unwrap().estimate_ns,
            EPOCH_NS + before as i64
        );
        assert!(clock.adapter_to_system(before & mask).unwrap().earliest_ns <= system);
        assert!(clock.adapter_to_system(after & mask).unwrap().latest_ns >= system);
        publish();
    }
    for outside in [0, i64::MIN, i64::MAX, system + 3_600_000_000_000] {
        assert_error!(clock.system_to_cluster(outside), Error::OutOfRange);
    }
}

#[test]
fn no_contents_make_a_reader_or_the_next_writer_panic() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("page");
    let mut writer = serving_writer(dir.path());
    for _ in 0..2 {
        let mut next = publication(RAW);
        next.adapter = Some(AdapterFit {
            fit: next.fit,
            mask: u64::MAX,
        });
        writer.publish(&next);
    }
    drop(writer);
    let sound = fs::read(&path).unwrap()[..4096 + 5 * 384].to_vec();
    let used: Vec<usize> = (0..sound.len())
        .step_by(8)
        .filter(|&at| sound[at..at + 8] != [0; 8])
        .collect();
    let (clock, file) = (Clock::open(&dir).unwrap(), page_file(dir.path()));
    let mut random = fastrand::Rng::with_seed(2);
    let mut successes = 0;
    for _ in 0..20_000 {
        let mut bytes = sound.clone();
        for _ in 0..random.usize(1..30) {
            let at = used[random.usize(..used.len())];
            let word = [
                0,
                1,
                u64::MAX,
                1 << 63,
                (1 << 63) - 1,
                random.u64(..),
                RAW.read(),
            ][random.usize(..7)];
            bytes[at..at + 8].copy_from_slice(&word.to_ne_bytes());
        }
        file.write_all_at(&bytes, 0).unwrap();
        let ticks = RAW.read() - random.u64(..1 << 20);
        let times = [
            clock.now(),
            clock.stamp_to_cluster(clock.stamp()),
            clock.system_to_cluster(system_ns() - random.i64(0..1 << 20)),
            clock.adapter_to_cluster(ticks),
        ];
        for time in times.into_iter().flatten() {
            assert!(time.earliest_ns <= time.estimate_ns && time.estimate_ns <= time.latest_ns);
            successes += 1;
        }
        if let Ok(time) = clock.adapter_to_system(ticks) {
            assert!(time.earliest_ns <= time.estimate_ns && time.estimate_ns <= time.latest_ns);
        }
        serving_writer(dir.path()).withdraw();
    }
    assert!(successes > 10_000);
}

#[test]
fn the_system_clock_is_not_interpolated_across_a_withdrawal() {
    let dir = tempdir().unwrap();
    let mut writer = serving_writer(dir.path());
    let clock = Clock::open(&dir).unwrap();
    thread::sleep(Duration::from_millis(5));
    let system = system_ns();
    thread::sleep(Duration::from_millis(5));
    writer.withdraw();
    // This sample's slack speaks only of the last moments before it.
    writer.publish(&publication(RAW));
    assert_error!(clock.system_to_cluster(system), Error::AmbiguousSystemTime);
}

#[test]
#[allow(unsafe_code)]
fn a_child_forked_while_other_threads_reads_fail_does_not_hang() {
    let dir = tempdir().unwrap();
    let mut writer = serving_writer(dir.path());
    let clock = Clock::open(dir.path()).unwrap();
    // Every read now fails, and then tries to map the file that has taken the page's place.
    writer.withdraw();
    fs::remove_file(dir.path().join("page")).unwrap();
    fs::write(dir.path().join("page"), vec![b'x'; 1 << 20]).unwrap();
    let is_done = AtomicBool::new(false);
    let hung = thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| while clock.now().is_err() && !is_done.load(SeqCst) {});
        }
        // SAFETY: the child only reads the clock, which glibc's allocator allows after a fork, and exits.
        let hung = (0..200).any(|_| unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::alarm(20);
                libc::_exit(clock.now().is_ok().into());
            }
            libc::waitpid(child, &mut status, 0) != child || status != 0
        });
        is_done.store(true, SeqCst);
        hung
    });
    assert!(!hung);
}

#[test]
fn utc_is_served_until_its_own_expiry_and_across_a_restart_but_not_past_a_withdrawal() {
    let dir = tempdir().unwrap();
    let publish = |utc: fn(Fit) -> UtcFit| {
        let (mut writer, mut next) = (PageWriter::open(dir.path(), RAW).unwrap(), publication(RAW));
        next.utc = utc(next.fit);
        writer.publish(&next);
        writer
    };
    publish(|_| UtcFit::Unchanged);
    let clock = Clock::open(&dir).unwrap();
    assert_error!(clock.now_utc(), Error::NoUtc);
    for utc in [UtcFit::Known, |_| UtcFit::Unchanged] {
        publish(utc);
        let (before, time, after) = (truth(), clock.now_utc().unwrap(), truth());
        assert!(
            time.earliest_ns <= after && before <= time.latest_ns && time.timeline == Time::UTC
        );
    }
    publish(UtcFit::Known).withdraw();
    assert_error!(clock.now_utc(), Error::Withdrawn);
    publish(|_| UtcFit::Unchanged);
    assert_error!(clock.now_utc(), Error::NoUtc);
    publish(|fit| UtcFit::Known(Fit { expires: 1, ..fit }));
    assert_error!(clock.now_utc(), Error::NoUtc);
    publish(|_| UtcFit::Disputed);
    assert_error!(clock.now_utc(), Error::UtcDisputed);
    true_now(&clock);
}
