//! A question reads only the files and runs near its period, and gets the answer that all would give.

use std::fs;
use std::path::Path;

use serde_json::json;
use unisono_core::time::SECOND;
use unisono_trace::attribution::Converter;
use unisono_trace::history::{Clock, History, Knot, Provenance, Span};

use crate::host::{Bench, EPOCH, EVENT, SLICE, WEEK, condense, run, sample, trace, write, writer};

const HOUR: i64 = 3600 * SECOND;
const STEP: i64 = 2 * SECOND;

/// Spans of two seconds, with the system clock's lead and the timeline as `at` gives them.
fn spans(hours: i64, at: impl Fn(i64) -> (i64, u64)) -> Vec<Span> {
    let model =
        condense((-1..8).map(|it| sample(it * SECOND / 8, it * SECOND / 8, EPOCH, 1))).remove(0);
    let span = |since: i64| {
        let knot = |since| Knot {
            // A second timeline begins an hour and a half behind.
            cluster_ns: EPOCH + since - (at(since - 1).1 as i64 - 1) * 3 * HOUR / 2,
            system_ns: EPOCH + since + at(since).0,
            monotonic_ns: since,
        };
        let (start, end) = (knot(since), knot(since + STEP));
        let provenance = Provenance {
            timeline: at(since).1,
            ..(*model.provenance).clone()
        };
        let stepped = at(since).0 != at(since + STEP).0;
        Span {
            start,
            end,
            stepped,
            provenance: provenance.into(),
            ..model.clone()
        }
    };
    let all = (0..hours * HOUR).step_by(STEP as usize).map(span);
    all.filter(|it| it.end.cluster_ns > it.start.cluster_ns)
        .collect()
}

/// Any read of this file fails.
fn poison(path: &Path) {
    fs::write(path, b"unisonoH\x09\0\0\0").unwrap();
}

fn converter(bench: &Bench, host: &str) -> Converter {
    Converter::open(&[bench.path("clocks")], Clock::System, Some(host), None).unwrap()
}

#[test]
fn files_far_from_a_reading_are_not_needed() {
    let bench = Bench::new();
    write(&bench.path("clocks/a"), "a", &spans(12, |_| (5, 1)));
    let paths = History::find(&bench.path("clocks")).unwrap()[0].paths(&(0..=i64::MAX));
    assert_eq!(paths.len(), 12);
    poison(&paths[8]);
    let mut converter = converter(&bench, "a");
    assert_eq!(
        converter.convert(EPOCH + HOUR + 5, 0).unwrap().estimate_ns,
        EPOCH + HOUR
    );
    let refusal = converter
        .convert(EPOCH + 8 * HOUR + 600 * SECOND, 0)
        .unwrap_err();
    assert!(refusal.to_string().contains("format 9"), "{refusal}");
}

#[test]
fn a_narrow_map_answers_as_the_whole_does() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..12 {
        // The clock is set wrong for a while, and then exactly right again.
        let longest = [600 * SECOND, 3 * HOUR][random.usize(..2)];
        let (from, length) = (random.i64(0..8 * HOUR), random.i64(1..longest));
        let (by, renewed) = (
            random.i64(-5 * HOUR..5 * HOUR),
            random.i64(2 * HOUR..16 * HOUR),
        );
        let at = |since| {
            (
                by * i64::from((from..from + length).contains(&since)),
                1 + u64::from(since > renewed),
            )
        };
        let bench = Bench::new();
        write(&bench.path("clocks/a"), "a", &spans(10, at));
        let history = History::find(&bench.path("clocks")).unwrap().remove(0);
        let (whole, mut converter) = (
            history.map(Clock::System, i64::MIN..=i64::MAX).unwrap(),
            converter(&bench, "a"),
        );
        for turn in 0..40 {
            let ns = EPOCH
                + [
                    random.i64(-HOUR..11 * HOUR),
                    from + by + random.i64(0..length),
                ][turn % 2];
            let expected = whole.convert(ns, 0).ok();
            assert_eq!(
                history
                    .map(Clock::System, ns..=ns)
                    .unwrap()
                    .convert(ns, 0)
                    .ok(),
                expected
            );
            assert_eq!(converter.convert(ns, 0).ok(), expected);
            refused += usize::from(expected.is_none());
        }
    }
    assert!((100..400).contains(&refused), "{refused}");
}

#[test]
fn of_a_growing_file_only_what_was_appended_is_read() {
    let (bench, spans) = (Bench::new(), spans(1, |_| (0, 1)));
    let mut writer = writer(&bench.path("clocks/a"), "a", "boot", WEEK);
    spans[..20].iter().for_each(|it| drop(writer.append(it)));
    let mut converter = converter(&bench, "a");
    converter.convert(EPOCH + SECOND, 0).unwrap();
    let path = History::find(&bench.path("clocks")).unwrap()[0]
        .paths(&(0..=i64::MAX))
        .remove(0);
    let mut bytes = fs::read(&path).unwrap();
    bytes[300..400].fill(0);
    fs::write(&path, bytes).unwrap();
    spans[20..40].iter().for_each(|it| drop(writer.append(it)));
    assert_eq!(
        converter
            .convert(EPOCH + 70 * SECOND, 0)
            .unwrap()
            .estimate_ns,
        EPOCH + 70 * SECOND
    );
}

/// A run of hosts `a` and `b`, whose system clocks are so many hours ahead.
fn job(bench: &Bench, number: u64, hours: [i64; 2], whole: Option<[i64; 2]>) -> String {
    let name = format!("job-20270101T000000Z-{number:08x}");
    for (rank, (host, ahead_ns)) in (0..).zip(["a", "b"].into_iter().zip(hours.map(|it| it * HOUR)))
    {
        let directory = format!("{name}/{host}");
        let mut spans =
            condense((-1..=72).map(|it| sample(it * SLICE, it * SLICE, EPOCH + ahead_ns, number)));
        for knot in spans.iter_mut().flat_map(|it| [&mut it.start, &mut it.end]) {
            knot.cluster_ns += hours[0] * HOUR;
        }
        write(&bench.path("clocks").join(&directory), host, &spans);
        bench.note(&directory, rank, &name, ahead_ns);
        let Some([from, to]) = whole else { continue };
        let note = json!({
            "version": 1, "host": host, "job": name, "members": {"id": name, "count": 2, "machines_differ": true},
            "machines": [], "boot": "boot", "began_ns": EPOCH + ahead_ns, "ended_ns": EPOCH + ahead_ns + 9 * SECOND,
            "is_over": true, "processes": [],
            "whole": (rank == 0).then(|| json!({"from_ns": EPOCH + from * HOUR, "to_ns": EPOCH + to * HOUR})),
        });
        bench.file(&format!("clocks/{directory}/run.json"), note.to_string());
    }
    name
}

#[test]
fn runs_at_other_times_are_not_read() {
    let bench = Bench::new();
    job(&bench, 1, [0, 0], None);
    for other in [
        job(&bench, 2, [-3, -3], None),
        job(&bench, 3, [3, 3], Some([3, 4])),
    ] {
        fs::create_dir_all(bench.path(&format!("clocks/{other}/c/history"))).unwrap();
        poison(&bench.path(&format!("clocks/{other}/c/history/c@1.history")));
    }
    assert_eq!(
        run(&bench.file("t", trace(1, "", EVENT)).request(&["t"]))
            .unwrap()
            .timeline,
        1
    );
    assert_eq!(
        converter(&bench, "b")
            .convert(EPOCH + SECOND, 0)
            .unwrap()
            .timeline,
        1
    );
}

#[test]
fn a_host_whose_clock_was_far_from_its_runs_is_found_and_is_a_rival() {
    let bench = Bench::new();
    job(&bench, 1, [-5, 0], None);
    let request = bench.file("t", trace(1, "", EVENT)).request(&["t"]);
    assert_eq!(run(&request).unwrap().timeline, 1);
    assert_eq!(
        converter(&bench, "b")
            .convert(EPOCH + SECOND, 0)
            .unwrap()
            .timeline,
        1
    );

    for whole in [None, Some([-10, 1])] {
        fs::remove_dir_all(bench.path("clocks")).unwrap();
        job(&bench, 1, [-5, 0], whole);
        job(&bench, 2, [0, 0], whole.and(Some([0, 1])));
        assert!(
            run(&request)
                .unwrap_err()
                .to_string()
                .contains("may have been stamped by")
        );
        let refusal = converter(&bench, "b")
            .convert(EPOCH + SECOND, 0)
            .unwrap_err();
        assert!(refusal.to_string().contains("may both have read"));
    }
}

#[test]
fn in_a_history_of_the_first_release_a_clock_that_was_wrong_for_hours_is_noticed() {
    let (bench, wrong) = (Bench::new(), 2 * HOUR..4 * HOUR);
    let spans = spans(10, |since| {
        (3 * HOUR * i64::from(wrong.contains(&since)), 1)
    });
    for hour in spans.chunks((HOUR / STEP) as usize) {
        write(&bench.path("clocks/a"), "a", hour);
    }
    for path in fs::read_dir(bench.path("clocks/a/history"))
        .unwrap()
        .map(|it| it.unwrap().path())
    {
        // Its owner's record ends with the boot's id.
        let bytes = fs::read(&path).unwrap();
        let (end, next) = (
            memchr::memmem::find(&bytes, b"boot").unwrap() + 4,
            19 + usize::from(bytes[13]),
        );
        let mut record = bytes[12..end].to_vec();
        record[1] = record.len() as u8 - 3;
        fs::write(
            &path,
            [
                &bytes[..12],
                &record,
                &crc32fast::hash(&record).to_le_bytes(),
                &bytes[next..],
            ]
            .concat(),
        )
        .unwrap();
    }
    let mut converter = converter(&bench, "a");
    converter.convert(EPOCH + 8 * HOUR, 0).unwrap();
    let refusal = converter
        .convert(EPOCH + 6 * HOUR + 600 * SECOND, 0)
        .unwrap_err();
    assert!(refusal.to_string().contains("cannot convert"), "{refusal}");
}
