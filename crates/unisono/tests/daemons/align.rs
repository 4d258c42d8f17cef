//! `unisono align` on the files that profilers write.
//!
//! In the history that release 0.1.0 wrote, host `b` is 250 ms ahead.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;
use unisono_testkit::command::{Outcome, unisono};
use unisono_testkit::{input, stored};

/// `words` name the inputs by their paths below `tests/inputs`.
fn align(words: &str) -> (Outcome, TempDir) {
    let (out, history) = (tempfile::tempdir().unwrap(), stored("history"));
    let [out_path, history] = [out.path(), &history].map(|it| it.to_str().unwrap());
    let mut args = vec!["align", "--json", "--history", history, "--out", out_path];
    args.extend(words.split(' '));
    (unisono(&input(""), &args), out)
}

fn read(out: &TempDir, name: &str) -> Value {
    serde_json::from_slice(&fs::read(out.path().join(name)).unwrap()).unwrap()
}

#[test]
fn each_profilers_trace_starts_at_its_true_time() {
    for (name, start_us) in [
        ("zero-time.json", 1_798_259_739_750_000),
        ("empty-value.json", 1_798_259_739_750_000),
        ("monotonic.json", 1_798_259_740_352_512),
        ("relative-start.json", 1_798_259_739_751_500),
        ("unterminated.json", 1_798_259_739_750_000_i64),
    ] {
        let (outcome, out) = align(&format!("--host {name}=b traces/{name}"));
        let has_stray = outcome.succeeded().stderr.contains("stray events");
        assert_eq!(has_stray, name == "zero-time.json");
        let trace = read(&out, name);
        let events = trace["traceEvents"].as_array().unwrap();
        let first_us = events.iter().find_map(|it| it["ts"].as_f64()).unwrap();
        let base_us = trace["baseTimeNanoseconds"].as_i64().unwrap() / 1000;
        let error_us = (base_us - start_us) as f64 + first_us;
        assert!(error_us.abs() < 2.0, "{name}: {error_us}");
        assert!(!has_stray || events[1]["name"] == "lost_kernel" && events[1]["ts"] == 0.0);
    }
}

#[test]
fn flaws_in_strings_and_numbers_pass_and_so_does_zstd() {
    let flags = "--host string-ts.json=b passing formats";
    let outcome = align(flags).0.succeeded();
    let summary = outcome.json();
    let traces = summary["traces"].as_array().unwrap();
    assert_eq!(traces.len(), 7);
    for trace in traces {
        let shift_ns = trace["shift_ns"].as_i64().unwrap();
        assert!((shift_ns + 250_000_000).abs() < 2000, "{trace}");
    }
    assert_eq!(outcome.stderr.matches("skipped").count(), 3);
}

#[test]
fn what_cannot_be_aligned_is_named() {
    for (path, words) in [
        ("traces/raw-quotes.json", &["make(\"demo\"", "quote"][..]),
        ("traces/from-zero.json", &["no origin"]),
        ("traces/monotonic.json", &["--host monotonic.json=NAME"]),
        ("formats/traces.tar.gz", &["tar archive", "unpack"]),
        ("formats/rank1.pftrace", &["Perfetto", "traceconv"]),
        ("formats/nccl_trace_rank_1", &["flight recorder"]),
        ("logs", &["there is no trace"]),
    ] {
        let (outcome, out) = align(path);
        outcome.refused(&[words, &[path]].concat());
        assert_eq!(out.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn traces_of_one_name_keep_the_directories_that_tell_them_apart() {
    let host = |out: &TempDir, name| read(out, name)["unisono"]["host"].clone();
    let (outcome, out) = align("traces/same-name");
    outcome.succeeded();
    assert_eq!(host(&out, "rank_0/trace.json"), "a");
    assert_eq!(host(&out, "rank_1/trace.json"), "b");
    let (_, out) = align("--host rank_1/trace.json=a traces/same-name");
    assert_eq!(host(&out, "rank_1/trace.json"), "a");
    (align("--host trace.json=a traces/same-name").0).refused(&["several", "its path"]);
    let (_, out) = align("--merge traces/same-name");
    let merged = read(&out, "merged.json");
    assert_eq!(merged["unisono"]["traces"][1]["file"], "rank_1/trace.json");
}
