//! Real PyTorch jobs on wrong clocks, as scripts/record-slow-jobs left them, and on a GPU.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use unisono_testkit::input;

use crate::command::run;

fn job(fault: &str) -> PathBuf {
    input("slow-jobs").join(fault)
}

fn findings(fault: &str) -> (Value, String) {
    let found = run(job(fault), "stragglers --json --history clocks traces")
        .succeeded()
        .json();
    let verdict = found["verdict"].as_str().unwrap().to_owned();
    assert!(
        run(job(fault), "stragglers --history clocks traces")
            .succeeded()
            .stdout
            .starts_with(&verdict)
    );
    (found, verdict)
}

#[test]
fn a_loader_that_sleeps_is_named_with_its_steps() {
    for (fault, collectives) in [("loader", 20), ("groups", 60)] {
        let (found, verdict) = findings(fault);
        assert_eq!(
            (&found["culprit"], &found["collectives"]),
            (&json!(2), &json!(collectives))
        );
        let late_ns = found["ranks"][2]["late_ns"].as_f64().unwrap();
        assert!((late_ns / 450e6 - 1.0).abs() < 0.15, "{found}");
        assert!(
            verdict.starts_with("Rank 2 on node3 held the job up by 4"),
            "{verdict}"
        );
        assert!(
            verdict.contains("in steps 5, 8 and 10, in enumerate(DataLoader)"),
            "{verdict}"
        );
        for incident in &found["incidents"].as_array().unwrap()[..3] {
            assert!(
                incident["rank"] == 2 && [5, 8, 10].contains(&incident["step"].as_i64().unwrap())
            );
            assert!(
                incident["operation"]
                    .as_str()
                    .unwrap()
                    .contains("DataLoader")
            );
        }
    }
}

#[test]
fn jobs_on_a_gpu_get_the_right_rank_steps_and_operation() {
    let found = |fault: &str| {
        let job = input("nccl-jobs").join(fault);
        run(job, "stragglers --json .").succeeded().json()
    };
    for (fault, operation) in [
        ("loader", "enumerate(DataLoader)"),
        ("groups-loader", "enumerate(DataLoader)"),
        ("kernel-async", "at::cuda::"),
    ] {
        let found = found(fault);
        let expected = format!("in steps 5, 8 and 10, in {operation}");
        let verdict = found["verdict"].as_str().unwrap();
        assert!(
            found["culprit"] == 2 && verdict.contains(&expected),
            "{verdict}"
        );
    }
    // Rank 3 waits for rank 2 in their pair, and is then late for rank 1.
    let groups = found("groups-loader");
    let incidents = groups["incidents"].as_array().unwrap();
    let passed_on = incidents.iter().find(|it| it["rank"] == 3).unwrap();
    assert_eq!(passed_on["operation"], "earlier communication");

    let healthy = found("fsdp-healthy");
    let verdict = healthy["verdict"].as_str().unwrap();
    assert!(verdict.starts_with("Nothing stands out"), "{verdict}");
}

#[test]
fn a_throttled_port_blames_the_transfer_and_that_direction() {
    let (found, verdict) = findings("throttled");
    assert!(
        found["culprit"].is_null() && verdict.starts_with("The time went into transfer"),
        "{verdict}"
    );
    assert!(
        verdict.contains("node1 → node3") && !verdict.contains("node3 →"),
        "{verdict}"
    );
    let links = found["links"].as_array().unwrap();
    assert!(
        links.len() > 4 && links.iter().all(|it| it["slow"] == (it["to"] == "node3")),
        "{found}"
    );

    let page = run(job("throttled"), "report --history clocks --out -")
        .succeeded()
        .stdout;
    let slow = page
        .split("<tr>")
        .filter(|row| row.contains(" → ") && row.contains("class=\"bad\""));
    assert_eq!(
        Vec::from_iter(slow.map(|row| row.contains("→ node3<"))),
        [true; 2]
    );
}

#[test]
fn a_rank_that_hung_is_named_with_its_host() {
    let (found, verdict) = findings("hang");
    assert!(found["culprit"].is_null() && found["missing_ranks"] == json!([2]));
    assert!(
        verdict.starts_with("Rank 2 on node3 wrote no trace, and the others waited 4.0"),
        "{verdict}"
    );
}

#[test]
fn a_healthy_job_has_no_culprit() {
    let (found, verdict) = findings("healthy");
    assert!(
        found["culprit"].is_null() && verdict.starts_with("Nothing stands out"),
        "{verdict}"
    );
}

#[test]
fn aligned_traces_give_the_same_verdict_and_unaligned_ones_none() {
    let out = tempfile::tempdir().unwrap();
    for fault in ["loader", "throttled", "hang"] {
        let aligned = out.path().join(fault).display().to_string();
        run(
            job(fault),
            &format!("align --history clocks --out {aligned} traces"),
        )
        .succeeded();
        let found = run(
            job(fault),
            &format!("stragglers --json --history clocks {aligned}"),
        )
        .succeeded()
        .json();
        assert_eq!(found["verdict"], findings(fault).1);
        let alone = run(job(fault), &format!("stragglers --json {aligned}"))
            .succeeded()
            .json();
        assert_eq!(alone["ranks"], found["ranks"]);
        run(job(fault), "stragglers traces").refused(&["--history", "--by-collectives"]);
        run(
            job(fault),
            &format!("stragglers {aligned}/rank0.json.zst traces/rank1.json.zst"),
        )
        .refused(&["only one of"]);
    }
    run(&out, "stragglers loader/rank0.json.zst hang/rank1.json.zst")
        .refused(&["different timelines"]);
}

#[test]
fn collectives_alone_find_the_loader_too() {
    let out = tempfile::tempdir().unwrap();
    let words = format!(
        "align --by-collectives --out {} traces",
        out.path().display()
    );
    run(job("groups"), &words).refused(&["ambiguous", "several process groups"]);
    run(job("loader"), &words).succeeded();
    let found = run(&out, "stragglers --json .").succeeded().json();
    assert!(
        found["culprit"] == 2 && found["bound_ns"].as_i64() > Some(100_000),
        "{found}"
    );
}

#[test]
fn the_page_stands_alone_and_replaces_only_a_page() {
    let out = tempfile::tempdir().unwrap();
    let (page, other) = (out.path().join("job.html"), out.path().join("notes"));
    fs::write(&other, "mine").unwrap();
    let write = |path: &PathBuf| {
        run(
            job("throttled"),
            &format!(
                "stragglers --history clocks --html {} traces",
                path.display()
            ),
        )
    };
    write(&other).refused(&["--html"]);
    write(&page).succeeded();
    write(&page).succeeded();
    let text = fs::read_to_string(page).unwrap();
    for part in [
        "The time went into transfer",
        "rank 2 on node3",
        "class=\"waited\" style",
        "node1 → node3",
    ] {
        assert!(text.contains(part), "{part}");
    }
    assert!(!text.contains("<script") && !text.contains("src=") && !text.contains("href="));
}
