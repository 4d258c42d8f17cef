//! Whose clock `align` takes, from rank notes as the last release wrote them, and from names.

use serde_json::json;
use unisono_core::time::SECOND;
use unisono_trace::align::Request;
use unisono_trace::attribution::Converter;
use unisono_trace::history::{Clock, Owner, Writer};
use unisono_trace::traces::Subject;

use crate::host::{Bench, EPOCH, EVENT, SLICE, WEEK, condense, run, sample, trace, write};
use crate::refusals::assert_refused;

fn hosts(request: &Request) -> Vec<String> {
    let traces = run(request).unwrap().traces;
    std::fs::remove_dir_all(&request.out).unwrap();
    traces.into_iter().map(|trace| trace.host).collect()
}

/// A history of `seconds` on a machine of this name.
fn history(bench: &Bench, directory: &str, machine: &str, seconds: std::ops::Range<i64>) {
    let owner = Owner {
        host: directory.rsplit('/').next().unwrap().into(),
        machine: machine.into(),
        boot: format!("{directory} at {}", seconds.start),
    };
    let mut writer = Writer::new(&bench.path("clocks").join(directory), owner, WEEK);
    let slices = seconds.start * 8 - 1..=seconds.end * 8;
    for span in condense(slices.map(|slice| sample(slice * SLICE, slice * SLICE, EPOCH, 1))) {
        writer.append(&span).unwrap();
    }
}

fn sized(rank: u64, world_size: u64, host: &str) -> String {
    let size = format!(r#""world_size":{world_size},"rank""#);
    trace(rank, host, EVENT).replace(r#""rank""#, &size)
}

fn assume_size(bench: &Bench, directory: &str, rank: u64, world_size: u64) {
    let path = format!("clocks/{directory}/ranks/{rank}.json");
    let size = format!(r#"{{"world_size":{world_size},"#);
    bench.file(&path, bench.read(&path).replace('{', &size));
}

#[test]
fn a_host_comes_from_the_flag_or_the_notes_or_the_trace() {
    let bench = Bench::new();
    for name in ["job/b", "next/c", "c", "d", "e"] {
        bench.host(name, 0, 0, 1);
    }
    (bench.note("job/b", 1, "job", SECOND))
        .note("next/c", 1, "next", 8 * SECOND)
        .file("0", trace(0, "c", EVENT))
        .file("1", trace(1, "", EVENT))
        .file("2", trace(2, "C.example", EVENT))
        .file("3", trace(3, "machine-d", EVENT))
        .file("4", trace(4, "", EVENT));
    let mut request = bench.request(&["4", "3", "2", "1", "0"]);
    request.inputs.hosts = vec![
        (Subject::Rank(0), "e".into()),
        (Subject::Rank(4), "e".into()),
        (Subject::File("4".into()), "machine-c".into()),
    ];
    assert_eq!(hosts(&request), ["e", "b", "c", "d", "c"]);
}

#[test]
fn of_two_jobs_on_a_host_the_one_that_has_all_ranks_counts() {
    let bench = Bench::new();
    (bench
        .host("one/a", 0, 0, 1)
        .host("two/a", 5, 0, 2)
        .host("two/b", 0, 0, 2))
    .note("one/a", 0, "one", 0)
    .note("two/a", 0, "two", 0)
    .note("two/b", 1, "two", 0)
    .file("0", trace(0, "", EVENT))
    .file("1", trace(1, "", EVENT));
    let summary = run(&bench.request(&["0", "1"])).unwrap();
    assert_eq!((summary.timeline, summary.traces[0].shift_ns), (2, -5));
}

#[test]
fn a_running_daemons_own_history_serves_until_the_job_leaves_a_copy() {
    let bench = Bench::new();
    bench.host("../a", 7, 0, 1).host("../b", 0, 0, 1);
    for (job, host, began_ns) in [("old", "b", EPOCH), ("new", "a", EPOCH + SECOND)] {
        let note = json!({
            "version": 1, "rank": 0, "host": host, "job": job, "began_ns": began_ns,
            "history": bench.path(host),
        });
        bench.file(
            &format!("clocks/{job}/{host}/ranks/0.json"),
            note.to_string(),
        );
    }
    let request = bench.file("0", trace(0, "", EVENT)).request(&["0"]);
    assert!(run(&request).unwrap_err().to_string().contains(", b in"));

    let copied = condense((0..8).map(|slice| sample(slice * SLICE, slice * SLICE, EPOCH, 1)));
    write(&bench.path("clocks/old/b"), "b", &copied);
    assert_eq!(run(&request).unwrap().traces[0].shift_ns, -7);
}

#[test]
fn a_machines_name_counts_before_a_hosts() {
    let bench = Bench::new();
    history(&bench, "node1", "node9", 0..9);
    history(&bench, "node2", "node1", 0..9);
    (bench.file("0", trace(0, "node1", EVENT))).file("1", trace(1, "node2", EVENT));
    assert_eq!(hosts(&bench.request(&["0", "1"])), ["node2", "node2"]);
}

#[test]
fn a_name_that_several_machines_may_have_proves_nothing() {
    let bench = Bench::new();
    history(&bench, "n1", "ubuntu", 0..9);
    history(&bench, "n2", "worker", -9..9);
    history(&bench, "n3", "worker", -9..-5);
    for name in ["ubuntu", "worker"] {
        let request = bench.file("t", trace(1, name, EVENT)).request(&["t"]);
        assert_refused(&request, &["more than one machine", "--host 1=NAME"]);
    }
    // A machine may have had another name in the configuration before.
    history(&bench, "old", "gpu1", -9..-5);
    history(&bench, "new", "gpu1", 0..9);
    bench.file("t", trace(1, "gpu1", EVENT));
    assert_eq!(hosts(&bench.request(&["t"])), ["new"]);
}

#[test]
fn a_host_that_moved_to_another_machine_is_known_by_each_boots_name() {
    let bench = Bench::new();
    history(&bench, "a", "first", 0..9);
    history(&bench, "a", "second", 20..29);
    bench.file("t", trace(0, "first", EVENT));
    assert_eq!(hosts(&bench.request(&["t"])), ["a"]);
    bench.file("t", trace(0, "second", EVENT));
    assert_refused(&bench.request(&["t"]), &["does not cover"]);
}

#[test]
fn another_jobs_notes_place_nothing() {
    let bench = Bench::new();
    bench.host("job/n1", 0, 0, 1).note("job/n1", 0, "job", 0);
    bench.file("t", trace(0, "n3", EVENT));
    assert_refused(&bench.request(&["t"]), &["\"n3\"", "--host 0=NAME"]);
}

#[test]
fn a_shared_name_does_not_stand_in_for_a_missing_host() {
    let bench = Bench::new();
    history(&bench, "job/n1", "worker", 0..9);
    assume_size(bench.note("job/n1", 0, "job", 0), "job/n1", 0, 2);
    bench.file("0", sized(0, 2, "worker"));
    assert_eq!(hosts(&bench.request(&["0"])), ["n1"]);
    for size in [2, 4] {
        bench.file("1", sized(1, size, "worker"));
        assert_refused(&bench.request(&["1"]), &["no history", "--host 1=NAME"]);
    }
}

#[test]
fn a_count_of_hosts_is_not_taken_for_ranks() {
    let bench = Bench::new();
    for (rank, directory) in [(0, "job/a"), (1, "job/b")] {
        bench
            .host(directory, 0, 0, 1)
            .note(directory, rank, "job", 0);
    }
    let request = |trace: String| bench.file("t", trace).request(&["t"]);
    let words = ["one of 16 ranks", "WORLD_SIZE of 2", "--ranks-per-task"];
    assert_refused(&request(sized(1, 16, "")), &words);
    assert_eq!(hosts(&request(sized(1, 16, "a"))), ["a"]);
    assert_eq!(hosts(&request(sized(1, 2, ""))), ["b"]);
    assert_refused(&request(sized(1, 2, "a")), &["rank 1 did not run on a"]);

    // With no `world_size`, a higher rank shows it.
    bench
        .file("1", trace(1, "", EVENT))
        .file("3", trace(3, "b", EVENT));
    assert_refused(&bench.request(&["1", "3"]), &["--host 1=NAME"]);
}

#[test]
fn the_worlds_size_tells_two_jobs_apart() {
    let bench = Bench::new();
    for (directory, job, size) in [("one/a", "one", 1), ("two/b", "two", 2)] {
        bench.host(directory, 0, 0, size).note(directory, 0, job, 0);
        assume_size(&bench, directory, 0, size);
    }
    for (size, host) in [(1, "a"), (2, "b")] {
        bench.file("t", sized(0, size, ""));
        assert_eq!(hosts(&bench.request(&["t"])), [host]);
    }
}

#[test]
fn a_history_with_a_gap_does_not_hand_its_trace_to_a_twin() {
    let bench = Bench::new();
    history(&bench, "one/a", "a", 0..1);
    history(&bench, "two/a", "a", 0..9);
    bench.note("one/a", 0, "one", 0).note("two/a", 0, "two", 0);
    bench.file("t", trace(0, "a", EVENT));
    assert_refused(&bench.request(&["t"]), &["one/a", "two/a", "--history"]);
}

#[test]
fn ranks_with_no_trace_are_named_with_their_hosts() {
    let bench = Bench::new();
    (bench.host("job/a", 0, 0, 1).host("job/b", 0, 0, 1))
        .note("job/a", 0, "job", 0)
        .note("job/b", 1, "job", 0)
        .note("job/b", 2, "job", 0)
        .file("0", sized(0, 4, ""))
        .file("2", sized(2, 4, ""));
    let missing = run(&bench.request(&["0", "2"])).unwrap().missing;
    assert_eq!(
        json!(missing),
        json!([{"rank": 1, "host": "b"}, {"rank": 3, "host": null}])
    );
}

#[test]
fn a_reading_goes_by_the_same_names_and_heeds_the_same_twins() {
    let bench = Bench::new();
    history(&bench, "one/a", "first", 0..1);
    history(&bench, "two/a", "second", 0..9);
    bench.note("one/a", 0, "one", 0).note("two/a", 0, "two", 0);
    let convert = |host, seconds: i64| {
        let directories = [bench.path("clocks")];
        let mut converter = Converter::open(&directories, Clock::System, Some(host), None)?;
        converter.convert(EPOCH + seconds * SECOND, 0)
    };
    assert_eq!(convert("a", 5).unwrap().estimate_ns, EPOCH + 5 * SECOND);
    assert_eq!(
        convert("second", 2).unwrap().estimate_ns,
        EPOCH + 2 * SECOND
    );
    let refusal = convert("a", 2).unwrap_err().to_string();
    assert!(
        refusal.contains("one/a") && refusal.contains("--history"),
        "{refusal}"
    );
}
