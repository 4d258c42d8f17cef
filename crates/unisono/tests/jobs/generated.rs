//! `stragglers` on modeled jobs, whose culprits are known.

use std::fs;

use serde_json::{Value, json};
use unisono_testkit::training::{Dialect, Fault, Model, PHASES};

use crate::command::run;

fn findings(model: &Model) -> Value {
    let directory = tempfile::tempdir().unwrap();
    model.write(directory.path(), |_, ns| ns);
    let outcome = run(&directory, "stragglers --json .");
    assert_eq!(outcome.code, Some(0), "{model:?} {outcome:?}");
    outcome.json()
}

/// `JOBS` sets another number of jobs of each kind.
#[test]
fn the_culprit_is_right_in_99_of_100_and_a_healthy_job_has_none() {
    let jobs = std::env::var("JOBS").map_or(200, |it| it.parse().unwrap());
    let (mut wrong, mut wrong_operations) = ([0; 2], 0);
    for model in (0..2 * jobs).map(Model::random) {
        let found = findings(&model);
        let verdict = found["verdict"].as_str().unwrap();
        let is_right = match &model.fault {
            Some(fault) => found["culprit"] == fault.ranks.start,
            None => !verdict.contains("held the job up"),
        };
        let has_operation = model
            .fault
            .as_ref()
            .is_none_or(|it| verdict.contains(PHASES[it.phase]));
        if !is_right || !has_operation {
            println!("{model:?}: {verdict}");
        }
        wrong[usize::from(model.fault.is_some())] += u64::from(!is_right);
        wrong_operations += u64::from(is_right && !has_operation);
    }
    println!(
        "Of {jobs} each, {wrong:?} healthy and faulty jobs are misjudged, and {wrong_operations} more get a wrong operation"
    );
    assert!(wrong.iter().all(|it| 100 * it <= jobs) && 100 * wrong_operations <= jobs);
}

#[test]
fn every_collective_is_matched_in_every_dialect() {
    for dialect in [
        Dialect::Identified,
        Dialect::Grouped,
        Dialect::Bare,
        Dialect::Gloo,
    ] {
        let model = Model {
            ranks: 8,
            width: 2,
            transfer_ns: 14e6,
            dialect,
            ..Model::plain()
        };
        // Four pairs reduce twice a layer, two groups across once, and the world every fourth step.
        assert_eq!(
            findings(&model)["collectives"],
            12 * 3 * (4 * 2 + 2) + 3,
            "{dialect:?}"
        );
    }
}

#[test]
fn a_slow_host_is_named_with_all_its_ranks() {
    let fault = Fault {
        ranks: 8..16,
        phase: 0,
        steps: vec![3, 4, 5, 9],
        ns: 80e6,
    };
    for width in [1, 8] {
        let found = findings(&Model {
            ranks: 32,
            width,
            fault: Some(fault.clone()),
            ..Model::plain()
        });
        let verdict = found["verdict"].as_str().unwrap();
        assert!(
            verdict.starts_with("Ranks 8-15 on gpu0001 held the job up together by 3"),
            "{verdict}"
        );
        assert!(
            verdict.contains("in steps 3-5 and 9, in enumerate") && found["culprit"].is_null(),
            "{verdict}"
        );
    }
}

/// Twenty steps of 60 ms on four ranks, in which `extra_ms` gives a rank's work after its all-reduce, and its name.
fn verdict_on(extra_ms: impl Fn(usize, i64) -> (i64, &'static str)) -> String {
    let (directory, mut events, mut now_ms) =
        (tempfile::tempdir().unwrap(), vec![Vec::new(); 4], [1000; 4]);
    for step in 0..20 {
        let end_ms = now_ms.iter().max().unwrap() + 60;
        for (rank, began_ms) in now_ms.iter_mut().enumerate() {
            let (ms, name) = extra_ms(rank, step);
            let times = [(&*format!("ProfilerStep#{step}"), *began_ms, end_ms + ms), ("gloo:all_reduce", *began_ms + 50, end_ms), (name, end_ms, end_ms + ms)]
                .map(|(name, from, to)| json!({"ph": "X", "name": name, "ts": from * 1000, "dur": (to - from) * 1000}));
            events[rank].extend(times);
            *began_ms = end_ms + ms;
        }
    }
    for (rank, events) in events.iter().enumerate() {
        let trace = json!({"distributedInfo": {"rank": rank}, "traceEvents": events});
        fs::write(
            directory.path().join(format!("{rank}.json")),
            trace.to_string(),
        )
        .unwrap();
    }
    run(&directory, "stragglers .")
        .succeeded()
        .stdout
        .lines()
        .next()
        .unwrap()
        .into()
}

#[test]
fn several_causes_are_told_apart() {
    let verdict = verdict_on(|rank, step| (if (rank, step) == (2, 6) { 300 } else { 0 }, "save"));
    assert!(
        verdict.starts_with("Rank 2 held the job up by 300 ms")
            && verdict.ends_with("in step 6, in save."),
        "{verdict}"
    );
    let verdict = verdict_on(|rank, step| match (rank, step) {
        (1, _) => (25, "log"),
        (3, 9) => (150, "save"),
        _ => (0, ""),
    });
    assert!(
        verdict.starts_with("Rank 1 held")
            && verdict.ends_with("in log. Also late: rank 3 by 125 ms."),
        "{verdict}"
    );
    let verdict = verdict_on(|rank, step| (if step % 4 == rank as i64 { 70 } else { 0 }, "save"));
    assert!(
        verdict.starts_with("The time went into waiting") && verdict.contains("rank 0 by 350 ms"),
        "{verdict}"
    );
    let verdict = verdict_on(|rank, step| {
        if rank != 1 {
            (0, "")
        } else if step % 4 == 0 {
            (60, "save")
        } else {
            (30, "log")
        }
    });
    assert!(verdict.ends_with("in log and save."), "{verdict}");
}

/// Twelve steps on three ranks, in which rank 1 takes `extra_ms` longer before it sends. Rank 2 waits for that in `call`,
/// and rank 0 only in the all-reduce.
fn verdict_behind(call: &str, extra_ms: impl Fn(i64) -> i64) -> String {
    let (directory, mut events, mut now_ms) =
        (tempfile::tempdir().unwrap(), vec![Vec::new(); 3], 1000);
    for step in 0..12 {
        let (sent_ms, name) = (now_ms + 40 + extra_ms(step), format!("ProfilerStep#{step}"));
        for (rank, events) in events.iter_mut().enumerate() {
            let [from_ms, to_ms] = [
                [now_ms + 30, now_ms + 31],
                [sent_ms, sent_ms + 1],
                [now_ms + 35, sent_ms + 1],
            ][rank];
            let work = [
                (&*name, now_ms, sent_ms + 20),
                ("read", now_ms, from_ms),
                (call, from_ms, to_ms),
                ("gloo:all_reduce", to_ms + 9, sent_ms + 20),
            ];
            events.extend(work.map(|(name, from, to)| json!({"ph": "X", "name": name, "ts": from * 1000, "dur": (to - from) * 1000})));
        }
        now_ms = sent_ms + 20;
    }
    for (rank, events) in events.iter().enumerate() {
        let trace = json!({"distributedInfo": {"rank": rank}, "traceEvents": events});
        fs::write(
            directory.path().join(format!("{rank}.json")),
            trace.to_string(),
        )
        .unwrap();
    }
    run(&directory, "stragglers .")
        .succeeded()
        .stdout
        .lines()
        .next()
        .unwrap()
        .into()
}

#[test]
fn a_stall_behind_calls_that_have_no_match_is_found_and_a_steady_wait_is_mentioned() {
    for call in ["gloo:recv", "gloo:gather"] {
        let verdict = verdict_behind(call, |step| if step % 4 == 2 { 300 } else { 0 });
        assert!(
            verdict.starts_with("Rank 1 held the job up by 900 ms")
                && verdict.ends_with("in steps 2, 6 and 10, in read."),
            "{verdict}"
        );
        let verdict = verdict_behind(call, |_| 100);
        assert!(
            verdict.contains("1.27 s in calls that have no match"),
            "{verdict}"
        );
    }
}

/// Each rank's calls are in microseconds. With `bound_ns`, the traces are marked as aligned.
fn of_calls(ranks: &[&[[i64; 2]]], bound_ns: Option<i64>) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (rank, calls) in ranks.iter().enumerate() {
        let event = |it: &[i64; 2]| json!({"ph": "X", "name": "gloo:all_reduce", "tid": 1, "ts": it[0], "dur": it[1] - it[0]});
        let operation = json!({"ph": "X", "name": "<b>\u{1b}[2J", "ts": 1, "dur": calls[0][0] - 1});
        let mut trace = json!({
            "distributedInfo": {"rank": rank},
            "host_name": "<i>",
            "traceEvents": Value::from_iter(calls.iter().map(event).chain([operation])),
        });
        if let Some(bound_ns) = bound_ns {
            trace["unisono"] = json!({"version": 1, "timeline": 1, "host": "<i>", "shift_ns": 0, "bound_ns": bound_ns});
        }
        fs::write(
            directory.path().join(format!("{rank}.json")),
            trace.to_string(),
        )
        .unwrap();
    }
    directory
}

const AT_ONCE: [&[[i64; 2]]; 3] = [
    &[[1000, 9000], [2000, 9500]],
    &[[1500, 9000], [2500, 9500]],
    &[[7000, 9100], [8000, 9600]],
];

#[test]
fn an_instant_counts_once() {
    let found = run(of_calls(&AT_ONCE, None), "stragglers --json .")
        .succeeded()
        .json();
    let figures =
        |it: &Value| ["times_last", "late_ns", "waited_ns"].map(|key| it[key].as_i64().unwrap());
    let ranks = Vec::from_iter(found["ranks"].as_array().unwrap().iter().map(figures));
    assert_eq!(
        ranks,
        [[0, 0, 7_000_000], [0, 0, 6_500_000], [2, 6_500_000, 0]]
    );
    assert!(
        found["transfer_ns"] == 2_500_000 && found["collectives"] == 2 && found["culprit"] == 2
    );
    assert_eq!(
        found["incidents"],
        json!([{"rank": 2, "step": null, "late_ns": 6_500_000, "operation": "<b>\u{1b}[2J"}])
    );
}

#[test]
fn no_difference_inside_the_bounds_counts() {
    let found = run(of_calls(&AT_ONCE, Some(3_100_000)), "stragglers --json .")
        .succeeded()
        .json();
    assert!(
        found["culprit"].is_null() && found["incidents"] == json!([]),
        "{found}"
    );
    assert!(
        found["ranks"][2]["times_last"] == 0 && found["ranks"][0]["waited_ns"] == 0,
        "{found}"
    );
}

#[test]
fn names_stay_text() {
    let directory = of_calls(&AT_ONCE, None);
    let text = run(&directory, "stragglers .").succeeded().stdout;
    assert!(
        text.contains(r"<b>\u{1b}[2J") && !text.contains('\x1b'),
        "{text}"
    );
    let page = run(&directory, "stragglers --html - .").succeeded().stdout;
    assert!(page.contains("&lt;b&gt;") && page.contains("&lt;i&gt;") && !page.contains("<b>"));
}

#[test]
fn traces_that_cannot_be_judged_are_refused() {
    let directory = of_calls(&AT_ONCE, None);
    run(&directory, "stragglers 0.json").refused(&["one rank"]);
    fs::copy(
        directory.path().join("0.json"),
        directory.path().join("copy.json"),
    )
    .unwrap();
    run(&directory, "stragglers .").refused(&["both rank 0"]);
    fs::write(
        directory.path().join("idle.json"),
        r#"[{"ph": "X", "name": "op", "ts": 5, "dur": 5}]"#,
    )
    .unwrap();
    run(&directory, "stragglers idle.json").refused(&["no collectives"]);
    run(&directory, "stragglers 0.json idle.json").refused(&["--rank idle.json=RANK"]);
    run(
        &directory,
        "stragglers --rank idle.json=2 0.json 1.json idle.json",
    )
    .refused(&["idle.json", "no collectives"]);
}
