//! What `align` writes.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use unisono_core::time::{MILLISECOND, SECOND};
use unisono_trace::traces::Subject;

use crate::host::{Bench, EPOCH, EVENT, run, trace};

pub fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Near its base, a float holds a time exactly enough.
fn nanoseconds(value: &Value) -> i64 {
    (value.as_f64().unwrap() * 1e3).round() as i64
}

#[test]
fn every_dialect_moves_to_one_base_exactly() {
    let bench = Bench::new();
    let event = |ts: &str| {
        format!(
            r#"{{"dur":1.5e0, "args":{{"ts":7,"x":"\\\"ts\":}}","n":inf}},"ts":{ts} ,"é":1.10}}"#
        )
    };
    let epochal = |ts| format!(r#"{{"k":[{{}},[]],"traceEvents":[{}]}}"#, event(ts));
    let spaced = format!(
        "\u{feff}\r\n[\r\n{}\r\n]\r\n",
        event("\"1800000002003000.001\"")
    );
    (bench.host("a", 3 * MILLISECOND + 1, 0, 1))
        .file("whole", epochal("1800000002003001"))
        .file("fraction", epochal("1800000002003000.124"))
        .file("based", trace(2, "", &event("2003000.457")))
        .file("bare", &spaced)
        .file("zipped", [gzip(&spaced[..9]), gzip(&spaced[9..])].concat());
    let names = ["whole", "fraction", "based", "bare", "zipped"];
    let mut request = bench.request(&names);
    request.inputs.ranks = names.iter().map(Into::into).zip(0..).collect();
    request.inputs.hosts = Vec::from_iter((0..5).map(|rank| (Subject::Rank(rank), " A ".into())));
    let summary = run(&request).unwrap();
    assert_eq!(summary.base_ns, EPOCH + 2 * SECOND);

    let (mut unzipped, zipped) = (
        String::new(),
        std::fs::read(bench.path("out/zipped")).unwrap(),
    );
    GzDecoder::new(&zipped[..])
        .read_to_string(&mut unzipped)
        .unwrap();
    bench.file("out/zipped", unzipped);
    let times = ["0.999", "0.123", "0.456", "0.000", "0.000"];
    for (rank, (name, ts)) in names.iter().zip(times).enumerate() {
        let text = bench.read(&format!("out/{name}"));
        assert!(
            text.contains(&event(ts).replace("1.5e0", "1.500")),
            "{text}"
        );
        assert!(
            text.contains(&format!(r#""distributedInfo": {{"rank": {rank}}}"#)),
            "{text}"
        );
        let output = parse(&text.replace("inf}", "0}"));
        assert_eq!(output["baseTimeNanoseconds"], summary.base_ns);
        assert_eq!(output["unisono"]["shift_ns"], -3 * MILLISECOND - 1);
        // The last digit of `dur` is worth 100 ns, and that of a whole `ts` 1,000.
        let bound_ns = output["unisono"]["bound_ns"].as_i64().unwrap();
        let least_ns = if rank == 0 { 3100 } else { 2100 };
        assert!((least_ns..least_ns + 200).contains(&bound_ns), "{bound_ns}");
        assert_eq!(output["k"] == json!([{}, []]), rank < 2);
    }
}

#[test]
fn nested_events_stay_nested_under_drift_and_across_buffers() {
    let (bench, mut random) = (Bench::new(), fastrand::Rng::with_seed(3));
    let (mut edges, mut at) = (Vec::new(), SECOND);
    for _ in 0..12_000 {
        at += random.choice([0, 0, 1, 2, 999, 1_700_001]).unwrap();
        edges.push(at);
    }
    let micros = |ns: i64| format!("{}.{:03}", ns / 1000, ns % 1000);
    let pairs = || edges.iter().zip(edges.iter().rev()).take(edges.len() / 2);
    let events = Vec::from_iter(pairs().map(|(&start, &end)| {
        let (ts, dur, name) = (
            micros(start),
            micros(end - start),
            "\\\"x".repeat(random.usize(..40)),
        );
        format!(r#"{{"ph":"X","name":"{name}","ts":{ts},"dur":{dur}}}"#)
    }));
    let input = trace(0, "a", &events.join(",\n"));
    bench.host("a", 0, 400, 1).file("t", &input);
    let base_ns = run(&bench.request(&["t"])).unwrap().base_ns - EPOCH;

    let (input, output) = (parse(&input), parse(&bench.read("out/t")));
    let mut outer = (i64::MIN, i64::MAX);
    assert_eq!(
        output["traceEvents"].as_array().unwrap().len(),
        events.len()
    );
    for (place, (&start, &end)) in pairs().enumerate() {
        let event = &output["traceEvents"][place];
        assert_eq!(event["name"], input["traceEvents"][place]["name"]);
        let moved_start = base_ns + nanoseconds(&event["ts"]);
        let moved = (moved_start, moved_start + nanoseconds(&event["dur"]));
        assert!(outer.0 <= moved.0 && moved.0 <= moved.1 && moved.1 <= outer.1);
        for (read, moved) in [(start, moved.0), (end, moved.1)] {
            assert!((moved as f64 - read as f64 / 1.0004).abs() < 2.0);
        }
        outer = moved;
    }
}

#[test]
fn metadata_and_unfinished_events_need_no_cover() {
    let odd = r#"{"ph":"M","ts":0},{"ph":"M"},{},{"ph":"X","ts":1800000002000000,"dur":-1}"#;
    let bench = Bench::new();
    bench.host("a", 0, 0, 1).file("t", format!("[{odd}]"));
    let mut request = bench.request(&["t"]);
    (request.inputs.ranks, request.inputs.hosts) =
        (vec![("t".into(), 0)], vec![(Subject::Rank(0), "a".into())]);
    run(&request).unwrap();
    assert!(
        bench
            .read("out/t")
            .contains(&odd.replace("1800000002000000", "0.000"))
    );
}

#[test]
fn only_identified_collectives_in_which_all_wait_are_counted() {
    let events = |ahead_us: i64, late_us: i64| {
        let kernel = |place: i64, late_us: i64, args: &str| {
            let ts = 2_000_000 + place * 10_000 + ahead_us + late_us;
            format!(
                r#"{{"ph":"X","cat":"kernel","name":"ncclKernel_AllReduce","ts":{ts},"dur":50,"args":{{{args}}}}}"#
            )
        };
        let group = |seq, name| {
            format!(r#""Seq":{seq},"Process Group Name":"0","Collective name":"{name}""#)
        };
        let sound = kernel(0, 0, &group(1, "allreduce"));
        let queued = sound
            .replace("\"kernel\"", "\"cpu_op\"")
            .replace("\"Seq\":1", "\"Seq\":9");
        let gloo = kernel(8, late_us, r#""External id":7"#).replace(
            r#""kernel","name":"ncclKernel_AllReduce"#,
            r#""user_annotation","name":"gloo:all_reduce"#,
        );
        [
            sound,
            queued,
            kernel(1, 0, r#""Comms Id":18446744073709551615"#),
            kernel(2, late_us, &group(2, "_reduce_scatter_base")),
            kernel(3, late_us, &group(3, "broadcast")),
            kernel(4, late_us, &group(4, "all_to_allv")),
            kernel(5, late_us, r#""Process Group Name":"0""#),
            kernel(6, late_us, &group(5 + ahead_us, "allreduce")),
            kernel(
                7,
                late_us,
                &format!(
                    r#"{},"Process Group Ranks":"[{ahead_us}]""#,
                    group(6, "allreduce")
                ),
            ),
            gloo,
        ]
        .join(",")
    };
    let bench = Bench::new();
    (bench.host("a", 0, 0, 1).host("b", MILLISECOND, 0, 1))
        .file("0", trace(0, "a", &events(0, 0)))
        .file("1", trace(1, "b", &events(1000, 51)));
    let found = run(&bench.request(&["0", "1"])).unwrap().collectives;
    assert_eq!(
        [
            found.matched,
            found.impossible_before,
            found.impossible_after,
            found.unidentified
        ],
        [3, 3, 1, 4]
    );
}

#[test]
fn a_merge_keeps_the_ranks_apart() {
    let events = r#"
        {"ph":"M","name":"process_name","pid":1,"args":{"name":"py\"thon"}},
        {"ph":"M","name":"process_sort_index","pid":1,"args":{"sort_index":1}},
        {"ph":"s","id":5,"pid":1,"ts":2000000},{"ph":"f","id":5,"pid":"Spans","ts":2000001},
        {"ph":"i","ts":2000002}"#;
    let bench = Bench::new();
    (bench.host("a", 0, 0, 1).host("b", 1000, 0, 1))
        .file("0", trace(0, "a", events))
        .file("1", trace(1, "b", events));
    let mut request = bench.request(&["1", "0"]);
    request.merge = true;
    assert_eq!(
        run(&request).unwrap().outputs,
        [bench.path("out/merged.json")]
    );

    let merged = parse(&bench.read("out/merged.json"));
    let all = |key: &str, value: &str| {
        let events = merged["traceEvents"].as_array().unwrap().iter();
        Vec::from_iter(events.filter(|event| event[key] == value))
    };
    let name_of = |event: &Value| {
        let mut names = all("name", "process_name").into_iter();
        let own = names.find(|name| name["pid"] == event["pid"]).unwrap();
        own["args"]["name"].as_str().unwrap().to_owned()
    };
    let [starts, ends, instants] = ["s", "f", "i"].map(|phase| all("ph", phase));
    assert_eq!(name_of(starts[0]), "rank 0 (a): py\"thon");
    assert_eq!(name_of(ends[1]), "rank 1 (b): Spans");
    assert_eq!(name_of(instants[1]), "rank 1 (b)");
    assert!(starts[0]["id"] == ends[0]["id"] && starts[0]["id"] != starts[1]["id"]);
    assert_eq!(
        nanoseconds(&starts[0]["ts"]) - nanoseconds(&starts[1]["ts"]),
        1000
    );
    assert_eq!(all("name", "process_sort_index").len(), 6);
    assert_eq!(merged["traceFields"][1]["host_name"], "b");
    assert_eq!(merged["unisono"]["traces"][1]["shift_ns"], -1000);
}

#[test]
fn samples_move_with_the_events() {
    let samples = r#""samples":[ {"ts":2001001.5,"sf":3} ,7,{"cpu":0},{"ts":"3001000"}],"#;
    let input = trace(0, "a", r#"{"ph":"X","ts":2001000,"dur":1}"#);
    let bench = Bench::new();
    (bench.host("a", MILLISECOND, 0, 1)).file("t", input.replacen('{', &format!("{{{samples}"), 1));
    let moved = json!([{"ts": 1.5, "sf": 3}, 7, {"cpu": 0}, {"ts": 1e6}]);
    let mut request = bench.request(&["t"]);
    run(&request).unwrap();
    assert_eq!(parse(&bench.read("out/t"))["samples"], moved);
    (request.merge, request.out) = (true, bench.path("one"));
    run(&request).unwrap();
    assert_eq!(
        parse(&bench.read("one/merged.json"))["traceFields"][0]["samples"],
        moved
    );
}

#[test]
fn collectives_that_prove_a_clock_wrong_stop_the_output() {
    let all_reduce = |ts: i64| {
        format!(
            r#"{{"ph":"X","cat":"kernel","name":"ncclAllReduce","ts":{ts},"dur":50,"args":{{"Comms Id":9}}}}"#
        )
    };
    let bench = Bench::new();
    (bench.host("a", 0, 0, 1).host("b", 250 * MILLISECOND, 0, 1))
        .file("0", trace(0, "a", &all_reduce(2_000_000)));
    // Where the profiler was a little out, or the alignment made nothing worse, it is only counted.
    for (host, late_us, is_refused) in [
        ("b", 0, true),
        ("a", 250_000, true),
        ("b", 250_000, false),
        ("b", 249_900, false),
        ("b", 249_000, false),
        ("a", 2000, false),
    ] {
        bench.file("1", trace(1, host, &all_reduce(2_000_000 + late_us)));
        let mut request = bench.request(&["0", "1"]);
        request.out = bench.path(&format!("{host}{late_us}"));
        if is_refused {
            let refusal = run(&request).unwrap_err().to_string();
            let words = ["0 on a", &format!("1 on {host}"), "249.950 ms", "--host"];
            assert!(words.iter().all(|it| refusal.contains(it)), "{refusal}");
            assert!(!request.out.exists());
            request.ignore_collectives = true;
        }
        let impossible = run(&request).unwrap().collectives.impossible_after;
        assert_eq!(impossible, u64::from((host, late_us) != ("b", 250_000)));
    }

    // A job that was restarted counts its collectives from the start again.
    bench.file("again", trace(0, "a", &all_reduce(5_000_000)));
    run(&bench.request(&["0", "1", "again"])).unwrap();
}

#[test]
fn missing_values_and_spare_commas_are_mended_across_buffers() {
    let bench = Bench::new();
    let event = r#"{"ph":"X","a": ,"ts":2000000,"args":{,"b":[1,,2,],"c":},}"#;
    let events = [event; 20_000].join(",") + ",";
    bench.host("a", 0, 0, 1).file("t", trace(0, "a", &events));
    run(&bench.request(&["t"])).unwrap();
    let mended = json!({"ph": "X", "a": null, "ts": 0.0, "args": {"b": [1, 2], "c": null}});
    assert!(parse(&bench.read("out/t"))["traceEvents"] == json!(vec![mended; 20_000]));
}

#[test]
fn a_directory_is_searched_and_what_is_no_trace_is_skipped() {
    let bench = Bench::new();
    let text = |rank| trace(rank, "a", EVENT);
    let zstd = zstd::encode_all(text(1).as_bytes(), 1).unwrap();
    (bench.host("a", 0, 0, 1).file("in/a/b/c/d/zero", text(0))).file("in/one.zst", zstd);
    let others = [
        "",
        "[rank0]: done",
        "{\"loss\": 1}\n{\"loss\": 2}",
        "[{\"ts\": 3}]",
        "[1]",
    ];
    for (index, other) in others.iter().enumerate() {
        bench.file(&format!("in/{index}.json"), other);
    }
    let mut request = bench.request(&["in", "in/one.zst"]);
    request.out = bench.path("in/out");
    for _ in 0..2 {
        let summary = run(&request).unwrap();
        assert_eq!(summary.skipped.len(), others.len());
        assert!(
            summary
                .traces
                .iter()
                .map(|it| &it.file)
                .eq(["zero", "one.zst"])
        );
    }
    let output = zstd::decode_all(std::fs::File::open(bench.path("in/out/one.zst")).unwrap());
    assert_eq!(
        parse(str::from_utf8(&output.unwrap()).unwrap())["unisono"]["rank"],
        1
    );
}
