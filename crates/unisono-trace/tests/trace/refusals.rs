//! What `align` refuses. Each refusal names the file and the cause, and leaves nothing behind.

use std::fs;

use unisono_trace::align::{Alignment, Request};

use crate::align::gzip;
use crate::host::{Bench, EVENT, run, trace};

fn bench() -> Bench {
    let bench = Bench::new();
    bench.host("a", 0, 0, 1).file("good", trace(0, "a", EVENT));
    bench
}

#[track_caller]
pub fn assert_refused(request: &Request, words: &[&str]) {
    let refusal = run(request).unwrap_err().to_string();
    assert!(words.iter().all(|word| refusal.contains(word)), "{refusal}");
    assert!(!request.out.exists());
}

#[test]
fn a_trace_that_is_cut_anywhere_is_truncated() {
    let (bench, whole) = (bench(), trace(1, "a", EVENT));
    let zstd = zstd::encode_all(whole.as_bytes(), 1).unwrap();
    let bare = format!("[{EVENT},{EVENT}");
    for bytes in [gzip(&whole), zstd, bare.into(), whole.into()] {
        // A bare array may end after any event, and four bytes tell zstd.
        let is_whole =
            |length: usize| bytes[0] == b'[' && bytes[length - 2..length].contains(&b'}');
        for length in (4..bytes.len()).filter(|&it| !is_whole(it)) {
            bench.file("cut.json", &bytes[..length]);
            assert_refused(
                &bench.request(&["good", "cut.json"]),
                &["cut.json", "truncated"],
            );
        }
    }
}

#[test]
fn a_trace_that_cannot_be_trusted_is_refused() {
    let bench = bench();
    (bench.host("b", 0, 0, 2).host("c", 0, 0, 1)).host("d", 0, 0, 1);
    bench.note("d", 7, "one", 0).note("c", 7, "two", 0);
    let with = |args: String| trace(1, "a", &format!(r#"{{"ts":2000000,"args":{args}}}"#));
    let nested = |depth| with("[".repeat(depth) + &"]".repeat(depth));
    let long = |bytes| with(format!("\"{}\"", "x".repeat(bytes)));
    let changed = |from, to| trace(1, "a", &EVENT.replace(from, to));
    for (content, cause) in [
        (
            trace(1, "stranger", EVENT),
            "\"stranger\", which has no history",
        ),
        (trace(1, "", EVENT), "pass --host 1=NAME"),
        (trace(7, "", EVENT), ", d in"),
        (trace(1, "b", EVENT), "different timelines"),
        (format!("[{EVENT}]"), "no origin"),
        (
            changed("2000000", "-5"),
            "history begins at 2027-01-15T08:00:00.000Z",
        ),
        (
            changed("5.5", "8e6"),
            "history ends at 2027-01-15T08:00:09.000Z",
        ),
        (changed("5.5", "4e15"), "does not cover"),
        (changed("2000000.001", "-4e15"), "does not cover"),
        (changed("5.5", "1e30"), "`dur` at byte 92"),
        (changed("5.5", "5 5"), "`5` cannot stand at byte 94"),
        (trace(1, "a", EVENT) + "{}", "cannot stand"),
        (trace(1, "a", ""), "no event"),
        (nested(128), "128 levels"),
        (nested(1_000_000), "128 levels"),
        (long(16 << 20), "16 MiB"),
        ("{}".into(), "no `traceEvents`"),
        ("PK".into(), "not a Chrome-format trace"),
        (String::new(), "empty"),
    ] {
        bench.file("bad.json", content);
        assert_refused(&bench.request(&["good", "bad.json"]), &["bad.json", cause]);
    }
    bench.file("deep", nested(127)).file("long", long(15 << 20));
    run(&bench.request(&["deep", "long"])).unwrap();
}

#[test]
fn no_input_is_overwritten_or_aligned_twice() {
    let bench = bench();
    std::os::unix::fs::symlink(bench.path(""), bench.path("link")).unwrap();
    let mut request = bench.request(&["good"]);
    request.out = bench.path("link");
    assert!(
        run(&request)
            .unwrap_err()
            .to_string()
            .contains("overwritten")
    );
    assert_eq!(bench.read("good"), trace(0, "a", EVENT));

    request.out = bench.path("once");
    run(&request).unwrap();
    assert_refused(&bench.request(&["once/good"]), &["in cluster time already"]);
}

#[test]
fn a_directory_hides_no_damaged_trace_and_keeps_no_trace_of_a_failure() {
    let (bench, whole) = (bench(), trace(1, "a", EVENT));
    bench.file("in/0/t.json", trace(0, "a", EVENT));
    for cut in [
        &whole[..60],
        r#"{"deviceProperties": [], "distri"#,
        r#"{"deviceProperties": [{"#,
    ] {
        bench.file("in/1/t.json", cut);
        assert_refused(&bench.request(&["in"]), &["1/t.json", "truncated"]);
    }
    let request = bench.file("in/1/t.json", whole).request(&["in"]);
    let alignment = Alignment::new(&request, &|_| true).unwrap();
    assert!(alignment.run(&|_| !bench.path("out/1").exists()).is_err());
    assert!(!request.out.exists());
}

#[test]
fn an_interruption_while_writing_leaves_the_last_results() {
    let bench = bench();
    run(&bench.request(&["good"])).unwrap();
    let old = bench.read("out/good") + " ";
    bench
        .file("second", trace(1, "a", EVENT))
        .file("out/good", &old);
    let mut request = bench.request(&["good", "second"]);
    request.inputs.jobs = 1.try_into().ok();
    let files = || fs::read_dir(bench.path("out")).unwrap().count();
    let alignment = Alignment::new(&request, &|_| true).unwrap();
    let refusal = alignment.run(&|_| files() < 3).unwrap_err();
    assert!(refusal.to_string().contains("interrupted"));
    assert_eq!((files(), bench.read("out/good")), (1, old));
}

#[test]
fn a_mangled_trace_is_refused_or_stays_as_valid_as_it_was() {
    let (bench, mut random) = (bench(), fastrand::Rng::with_seed(5));
    let metadata = r#"{"ph":"M","name":"process_name","id":"a","pid":"p","args":{"name":"n"}}"#;
    let mut accepted = 0;
    for round in 0..800 {
        let mut bytes = trace(1, "a", &[EVENT, metadata].join(",")).into_bytes();
        let at = random.usize(..bytes.len());
        let insert = random.choice(["", "\"", "\\", "9", "e9", "-", "{}", "[]", ",", " "]);
        bytes.splice(
            at..(at + random.usize(..4)).min(bytes.len()),
            insert.unwrap().bytes(),
        );
        let mut request = bench.file("t", &bytes).request(&["t"]);
        request.merge = round % 2 == 0;
        let is_valid = |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes).is_ok();
        match run(&request) {
            Ok(summary) if is_valid(&bytes) => {
                assert!(is_valid(&fs::read(&summary.outputs[0]).unwrap()));
                accepted += 1;
            }
            Err(refusal) if is_valid(&bytes) => {
                assert!(!refusal.to_string().contains("truncated"), "{refusal}");
            }
            _ => {}
        }
    }
    assert!(accepted > 80);
}
