//! The history stays small without losing any time, and only old files are deleted.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use unisono_core::telemetry::Traffic;
use unisono_core::time::SECOND;
use unisono_trace::history::{BoundParts, Clock, History, Span};
use unisono_trace::history::{LinkPeriod, loss};

use crate::history::{files, open, promising, steady};
use crate::host::{EPOCH, RAW, SLICE, WEEK, condense, sample, write, writer};

/// The second up to `to_ns`. A slow one has a queue on the way back.
fn link(peer: usize, to_ns: i64, is_slow: bool) -> LinkPeriod {
    let way = |ns, lost| Traffic {
        delays_ns: Some([2000, ns, 2 * ns, 3 * ns]),
        expected: 150,
        lost,
    };
    LinkPeriod {
        peer: format!("gpu{peer:04}"),
        rail: None,
        timeline: 1,
        from_ns: to_ns - SECOND,
        to_ns,
        ways: [
            way(3000, 0),
            if is_slow {
                way(5_000_000, 15)
            } else {
                way(3000, 0)
            },
        ],
        bound_ns: 2500,
    }
}

#[test]
fn a_links_slow_seconds_keep_their_times_and_their_direction() {
    let directory = tempfile::tempdir().unwrap();
    let mut writer = writer(directory.path(), "h", "boot", WEEK);
    let mut second = 1;
    for span in condense((0..8 * 60).map(|it| sample(it * SLICE, it * SLICE, EPOCH, 1))) {
        if span.end.cluster_ns >= EPOCH + second * SECOND {
            writer.note_link(link(
                1,
                EPOCH + second * SECOND,
                (24..=26).contains(&second),
            ));
            second += 1;
        }
        assert!(writer.append(&span).unwrap());
    }
    writer.close().unwrap();
    let all = Vec::from_iter(
        open(directory.path())
            .links(0..=i64::MAX)
            .map(Result::unwrap),
    );
    assert!(
        all.len() < 20
            && all.iter().map(LinkPeriod::length_ns).sum::<i64>() == (second - 1) * SECOND
    );
    let [slow] = Vec::from_iter(all.iter().filter(|it| it.ways[1].lost > 0))[..] else {
        panic!("{all:?}")
    };
    assert!(
        (slow.from_ns - EPOCH - 23 * SECOND).abs() < 2_000_000 && slow.length_ns() == 3 * SECOND,
        "{slow:?}"
    );
    let errors = slow
        .ways
        .iter()
        .zip([3000.0, 5e6])
        .map(|(way, ns)| way.delays_ns.unwrap()[1] as f64 / ns - 1.0);
    assert!(
        errors.map(f64::abs).all(|it| it < 0.045)
            && loss(&slow.ways[1]) == Some(0.1)
            && slow.bound_ns >= 2500
    );
}

#[test]
fn a_day_takes_less_than_10_mb_and_has_no_gap() {
    const HOURS: i64 = 2;
    const END: i64 = HOURS * 3600 * SECOND;
    let mut random = fastrand::Rng::with_seed(1);
    for is_wild in [false, true] {
        // A wild host changes its parent at every sample, and its clock's rate and lead too.
        let zigzag = |at: i64| (at % (6 * SLICE) - 3 * SLICE).abs() * i64::from(is_wild);
        let monotonic = |at: i64| at + at / 25_000 + zigzag(at) / 2000;
        let lead = |at: i64| EPOCH + zigzag(at + SLICE) / 50_000;
        let spans = condense((0..=END / SLICE).map(|slice| {
            let at = slice * SLICE;
            let mut sample = promising(sample(at, monotonic(at), lead(at), 1));
            sample.estimate_ns += random.i64(0..50);
            sample.parts = Some(BoundParts {
                upstream_ns: 9000,
                edge_ns: 9000,
                adapter_ns: 500,
                aging_ns: 500,
            });
            if is_wild {
                Arc::make_mut(&mut sample.provenance).parent = Some(format!("gpu{}", slice % 2));
            }
            sample
        }));
        let directory = tempfile::tempdir().unwrap();
        let mut writer = writer(directory.path(), "h", "boot", WEEK);
        let mut second_ns = EPOCH + SECOND;
        for span in &spans {
            // A wild host has ten links, and each changes every second.
            if span.end.cluster_ns >= second_ns {
                let is_slow = is_wild && second_ns / SECOND % 2 == 0;
                (0..if is_wild { 10 } else { 2 })
                    .for_each(|peer| writer.note_link(link(peer, second_ns, is_slow)));
                second_ns += SECOND;
            }
            assert!(writer.append(span).unwrap());
        }
        writer.close().unwrap();

        let sizes = files(directory.path()).into_iter();
        let bytes: u64 = sizes.map(|path| path.metadata().unwrap().len()).sum();
        // The reserve is spent only once.
        let reserve = if is_wild { 250_000 } else { 0 };
        let daily = (bytes as i64 - reserve) * 24 / HOURS + reserve;
        println!("{daily} bytes a day");
        assert!(daily < 10_000_000);
        let history = open(directory.path());
        assert_eq!(history.spans(0..=i64::MAX).count() < spans.len(), is_wild);
        let map = history.map(Clock::System, 0..=i64::MAX).unwrap();
        let raw_map = history.map(Clock::Raw, 0..=i64::MAX).unwrap();
        for at in (2 * SLICE..END).step_by(SLICE as usize / 2) {
            let by_system = map.convert(monotonic(at) + lead(at), 0);
            for time in [by_system, raw_map.convert(RAW + at, 0)].map(Result::unwrap) {
                assert!(
                    (time.earliest_ns..=time.latest_ns).contains(&(EPOCH + at)),
                    "{time:?} at {at}"
                );
            }
        }
    }
}

#[test]
fn what_cannot_be_joined_is_written_past_the_budget() {
    let at = |slice| sample(slice * SLICE, slice * SLICE, EPOCH, slice as u64 / 2);
    let (directory, spans) = (tempfile::tempdir().unwrap(), condense((0..20_000).map(at)));
    let mut writer = writer(directory.path(), "h", "boot", WEEK);
    assert!(spans.iter().all(|span| writer.append(span).unwrap()));
    writer.close().unwrap();
    assert!(
        open(directory.path())
            .spans(0..=i64::MAX)
            .map(Result::unwrap)
            .eq(spans)
    );
}

#[test]
fn only_this_hosts_old_files_are_deleted() {
    let (directory, spans) = (tempfile::tempdir().unwrap(), steady(0..600));
    write(directory.path(), "h-2", &spans[..1]);
    let mut writer = writer(directory.path(), "h", "boot", Duration::from_secs(40));
    for span in &spans {
        writer.append(span).unwrap();
    }
    let deleted = writer.take_deleted();
    assert!(deleted.len() == 2 && !deleted.iter().any(|path| path.exists()));
    let [own, other] = History::find(directory.path()).unwrap().try_into().unwrap();
    assert_eq!(
        Vec::from_iter(own.spans(0..=i64::MAX).map(Result::unwrap)),
        spans[40..]
    );
    assert_eq!(other.spans(0..=i64::MAX).count(), 1);
}

/// Runs a daemon that keeps 40 s, for some seconds of cluster time. Gives the timelines then kept.
fn keep(state_dir: &Path, timeline: u64, seconds: Range<i64>) -> Vec<u64> {
    let boot = timeline.to_string();
    let mut writer = writer(state_dir, "h", &boot, Duration::from_secs(40));
    let at = |slice| {
        sample(
            slice * SLICE,
            (slice - 8 * seconds.start) * SLICE,
            EPOCH,
            timeline,
        )
    };
    for span in condense((8 * seconds.start..8 * seconds.end).map(at)) {
        writer.append(&span).unwrap();
    }
    let history = open(state_dir);
    let timeline_of = |span: Span| span.provenance.timeline;
    let mut timelines = Vec::from_iter(
        history
            .spans(0..=i64::MAX)
            .map(Result::unwrap)
            .map(timeline_of),
    );
    timelines.dedup();
    timelines
}

#[test]
fn a_new_timeline_counts_the_age_of_older_files_from_its_own_start() {
    const DAYS: i64 = 8 * 86_400;
    for jump in [DAYS, -DAYS] {
        let directory = tempfile::tempdir().unwrap();
        let state_dir = directory.path();
        // The first release's file, of timeline 7.
        std::fs::create_dir(state_dir.join("history")).unwrap();
        let path = state_dir.join("history/h@0.history");
        std::fs::write(path, include_bytes!("format-1.history")).unwrap();
        assert_eq!(keep(state_dir, 1, 100..130), [7, 1]);
        assert_eq!(keep(state_dir, 2, jump..jump + 5), [7, 1, 2]);
        let count = files(state_dir).len();
        assert_eq!(keep(state_dir, 2, jump + 38..jump + 39), [1, 2]);
        assert_eq!(files(state_dir).len(), count);
        assert_eq!(keep(state_dir, 2, jump + 41..jump + 42), [2]);
    }
}

#[test]
fn timelines_that_are_all_short_do_not_keep_files_for_ever() {
    let directory = tempfile::tempdir().unwrap();
    let kept = (1..=8).map(|timeline| {
        let start = (timeline as i64 * 7919 % 10) * 1000;
        keep(directory.path(), timeline, start..start + 9)
    });
    assert_eq!(Vec::from_iter(kept).pop().unwrap(), [3, 4, 5, 6, 7, 8]);
}
