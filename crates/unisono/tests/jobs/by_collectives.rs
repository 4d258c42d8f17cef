//! `align --by-collectives` on modeled jobs with wrong clocks.

use std::fs;

use serde_json::{Value, json};
use unisono_testkit::input;
use unisono_testkit::training::{BASE_NS, Dialect, Model};

use crate::command::run;

/// Rank 0 has the true time.
fn clock(rank: usize, ns: i64) -> i64 {
    let [ahead_ns, ppm] = [
        [0, 0],
        [731_000_000, 40],
        [-954_000_000, -90],
        [3_000_000, 11],
    ][rank % 4];
    ns + ahead_ns + rank as i64 * 1000 + ns * ppm / 1_000_000
}

#[test]
fn every_time_comes_back_inside_the_stated_bound() {
    let cases = [
        (Dialect::Identified, 2),
        (Dialect::Grouped, 4),
        (Dialect::Bare, 1),
        (Dialect::Gloo, 1),
    ];
    for (seed, (dialect, width)) in (0..12).zip(cases.into_iter().cycle()) {
        let model = Model {
            seed,
            ranks: 8,
            width,
            dialect,
            steps: 20,
            first_steps: 5,
            jitter: 0.08,
            ..Model::plain()
        };
        let directory = tempfile::tempdir().unwrap();
        model.write(&directory.path().join("in"), clock);
        let summary = run(&directory, "align --by-collectives --json --out out in")
            .succeeded()
            .json();
        for (rank, events) in model.run().iter().enumerate() {
            let trace: Value = serde_json::from_slice(
                &fs::read(directory.path().join(format!("out/rank{rank}.json"))).unwrap(),
            )
            .unwrap();
            let base_ns = trace["baseTimeNanoseconds"].as_i64().unwrap() - BASE_NS;
            let starts = trace["traceEvents"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(|it| it["ts"].as_f64());
            let errors = starts
                .zip(events)
                .map(|(ts, event)| (base_ns + (ts * 1e3).round() as i64 - event.times[0]).abs());
            let (error_ns, bound_ns) = (
                errors.max().unwrap(),
                summary["traces"][rank]["bound_ns"].as_i64().unwrap(),
            );
            let allowed_ns = if dialect == Dialect::Gloo {
                200_000
            } else {
                20_000
            };
            assert!(
                error_ns <= bound_ns.min(allowed_ns) && bound_ns < 15_000_000,
                "{model:?} {rank}: {error_ns} {bound_ns}"
            );
        }
    }
}

#[test]
fn even_steps_and_strangers_are_refused() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, rank: i64, start_us: fn(i64) -> i64| {
        let event = |at| {
            format!(
                r#"{{"ph":"X","cat":"kernel","name":"ncclKernel_AllReduce","ts":{},"dur":300}}"#,
                5000 + start_us(at)
            )
        };
        let events = Vec::from_iter((0..20).map(event)).join(",");
        fs::write(
            directory.path().join(name),
            format!(r#"{{"distributedInfo":{{"rank":{rank}}},"traceEvents":[{events}]}}"#),
        )
        .unwrap();
    };
    write("even0", 0, |at| at * 10_000);
    write("even1", 1, |at| at * 10_000 + 777);
    write("other1", 1, |at| at * 17_000);
    run(&directory, "align --by-collectives --out out even0 even1").refused(&[
        "even1",
        "ambiguous",
        "--history",
    ]);
    run(&directory, "align --by-collectives --out out even0 other1")
        .refused(&["other1", "in no way"]);
    run(&directory, "align --by-collectives --out out even0").refused(&["several ranks"]);
    assert_eq!(
        run(
            &directory,
            "align --by-collectives --history . --out out even0"
        )
        .code,
        Some(2)
    );
    assert!(!directory.path().join("out").exists());
}

#[test]
fn a_match_by_chance_or_of_other_steps_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    // Each step has one collective, which ends the given time into it.
    let write = |name: &str, rank: i64, first_step: Option<i64>, ends_us: &[i64]| {
        let events = (0..).zip(ends_us).flat_map(|(at, end_us)| {
            let ts = 5000 + at * 100_000;
            let step = first_step.map(|first| json!({"ph": "X", "name": format!("ProfilerStep#{}", first + at), "ts": ts, "dur": 99_000}));
            let call = json!({"ph": "X", "cat": "kernel", "name": "ncclKernel_AllReduce", "ts": ts + 1, "dur": end_us});
            step.into_iter().chain([call])
        });
        let trace =
            json!({"distributedInfo": {"rank": rank}, "traceEvents": Vec::from_iter(events)});
        fs::write(directory.path().join(name), trace.to_string()).unwrap();
    };
    // The last two ends of one are as far apart as the first two of the other.
    write("few0", 0, None, &[9000, 12_000, 7000, 8000]);
    write("few1", 1, None, &[9500, 10_500, 7900, 7100]);
    run(&directory, "align --by-collectives --out out few0 few1")
        .refused(&["few1", "in none far better"]);

    let ends_us = Vec::from_iter((0..40).map(|at| 9000 + at * at * at * 37 % 5003));
    write("third0", 0, Some(3), &ends_us);
    write("third1", 1, Some(3), &ends_us);
    write("fifth1", 1, Some(5), &ends_us);
    run(&directory, "align --by-collectives --out out third0 fifth1")
        .refused(&["fifth1", "steps differ"]);
    run(&directory, "align --by-collectives --out out third0 third1").succeeded();
}

/// The first kernels of these traces were launched before them, so they form a tiny group of their own.
#[test]
fn a_refusal_gives_the_cause_in_the_busiest_group() {
    let directory = tempfile::tempdir().unwrap();
    let out = directory.path().display();
    run(
        input("nccl-jobs/kernel-async"),
        &format!("align --by-collectives --out {out} ."),
    )
    .refused(&["rank1", "steps are even"]);
}
