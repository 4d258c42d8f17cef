//! `stragglers` on exports of Nsight Systems. No GPU made them: the rows are a modeled job's, in the tables of schema 3.24.

use std::ops::Range;
use std::path::Path;

use rusqlite::{Connection, params};
use unisono_testkit::training::{BASE_NS, Dialect, Fault, Model};

use crate::command::run;

fn model(width: usize) -> Model {
    let fault = Fault {
        ranks: 2..3,
        phase: 0,
        steps: vec![4, 7],
        ns: 90e6,
    };
    Model {
        width,
        dialect: Dialect::Bare,
        jitter: 0.08,
        transfer_ns: 200e3,
        fault: Some(fault),
        ..Model::plain()
    }
}

/// One export of some ranks, on a clock that is `ahead_ns` ahead.
fn export(model: &Model, ranks: Range<usize>, ahead_ns: i64, path: &Path) {
    let database = Connection::open(path).unwrap();
    let tables = format!(
        r#"BEGIN;
        CREATE TABLE TARGET_INFO_SESSION_START_TIME AS SELECT {} AS utcEpochNs;
        CREATE TABLE StringIds AS SELECT 1 AS id, 'ncclDevKernel_AllReduce_Sum_f32_RING_LL' AS value;
        CREATE TABLE META_DATA_CAPTURE AS SELECT 'PROCESS_0:ENVIRONMENT_VARIABLE' AS name, 'RANK="{}"' AS value;
        CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, streamId, globalPid, shortName, demangledName);
        CREATE TABLE NVTX_EVENTS (start, end, text, textId, globalTid);"#,
        BASE_NS + ahead_ns,
        ranks.start
    );
    database.execute_batch(&tables).unwrap();
    for (events, pid) in model.run()[ranks].iter().zip(500_i64..) {
        for it in events {
            let [start, end] = it.times;
            match it.collective {
                Some((group, ..)) => database.execute(
                    "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, ?, ?, 1, 1)",
                    params![start, end, group as i64, 1 << 48 | pid << 24],
                ),
                None => database.execute(
                    "INSERT INTO NVTX_EVENTS VALUES (?, ?, ?, NULL, ?)",
                    params![start, end, it.name, 1 << 48 | pid << 24 | pid],
                ),
            }
            .unwrap();
        }
    }
    database.execute_batch("COMMIT").unwrap();
}

#[track_caller]
fn assert_names_the_loader(directory: &Path, words: &str) -> String {
    let text = run(directory, words).succeeded().stdout;
    assert!(
        text.starts_with("Rank 2 held the job up by 1")
            && text.contains("in steps 4 and 7, in enumerate(DataLoader)."),
        "{text}"
    );
    text
}

#[test]
fn an_export_for_each_rank_with_groups_that_it_does_not_name() {
    let directory = tempfile::tempdir().unwrap();
    for (rank, name) in ["d", "c", "b", "a"].into_iter().enumerate() {
        export(&model(2), rank..rank + 1, 0, &directory.path().join(name));
    }
    let text = assert_names_the_loader(directory.path(), "stragglers .");
    // The two groups across the pairs run at the same instants, so they pass for one.
    assert!(text.contains("183 collectives"), "{text}");
}

#[test]
fn an_export_for_each_host_aligned_by_its_collectives() {
    let directory = tempfile::tempdir().unwrap();
    export(&model(1), 0..2, 0, &directory.path().join("a"));
    export(&model(1), 2..4, -700_000_000, &directory.path().join("b"));
    run(&directory, "align --by-collectives --out out a b").succeeded();
    let text = assert_names_the_loader(directory.path(), "stragglers out");
    assert!(
        text.contains("The clocks are within")
            && text.contains("numbered in the order of their files"),
        "{text}"
    );
}
