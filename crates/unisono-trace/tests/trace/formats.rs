//! Captures, OTLP and Nsight Systems' exports, on host `b`: 250 ms ahead, and 40 ppm fast.

use std::fs;
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapReader, PcapWriter};
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption,
};
use pcap_file::pcapng::{Block, PcapNgReader, PcapNgWriter};
use rusqlite::Connection;
use serde_json::{Value, json};
use unisono_core::time::{MILLISECOND, SECOND};
use unisono_trace::align::Request;
use unisono_trace::traces::Subject;

use crate::align::gzip;
use crate::host::{Bench, EPOCH, EVENT, SLICE, condense, run, sample, trace, write};

const AHEAD: i64 = 250 * MILLISECOND;

fn bench() -> Bench {
    let bench = Bench::new();
    bench.host("a", 0, 0, 1).host("b", AHEAD, 40, 1);
    bench
}

fn on_b(since: i64) -> i64 {
    EPOCH + AHEAD + since + since * 40 / 1_000_000
}

#[track_caller]
fn assert_near(found: impl IntoIterator<Item = i64>, since: &[i64]) {
    let found = Vec::from_iter(found.into_iter().map(|it| it - EPOCH));
    assert!(
        found.len() == since.len() && found.iter().zip(since).all(|(a, b)| (a - b).abs() < 5),
        "{found:?}"
    );
}

fn request(bench: &Bench, hosts: &[(&str, &str)]) -> Request {
    let mut request = bench.request(&Vec::from_iter(hosts.iter().map(|it| it.0)));
    let named = hosts.iter().filter(|it| !it.1.is_empty());
    request.inputs.hosts = named
        .map(|&(file, host)| (Subject::File(file.into()), host.into()))
        .collect();
    request
}

#[track_caller]
fn assert_refused(request: &Request, words: &[&str]) {
    let refusal = format!("{:#}", run(request).unwrap_err());
    assert!(
        words.iter().all(|it| refusal.contains(it)) && !request.out.exists(),
        "{refusal}"
    );
}

/// In microseconds, and big-endian.
fn pcap(times: &[i64]) -> Vec<u8> {
    let header = PcapHeader {
        endianness: pcap_file::Endianness::Big,
        ..Default::default()
    };
    let mut writer = PcapWriter::with_header(Vec::new(), header).unwrap();
    for &ns in times {
        writer
            .write_packet(
                &PcapPacket::new(Duration::from_nanos(ns as u64), 60, &b"pcap"[..]).unwrap(),
            )
            .unwrap();
    }
    writer.into_inner()
}

/// Each packet is on an interface of its own, whose times count from an offset.
fn pcapng(times: &[i64]) -> Vec<u8> {
    let mut writer = PcapNgWriter::new(Vec::new()).unwrap();
    for (&ns, interface_id) in times.iter().zip(0..) {
        let mut interface = InterfaceDescriptionBlock::new(DataLink::ETHERNET, 100);
        interface.options = vec![
            InterfaceDescriptionOption::IfName(format!("eth{interface_id}").into()),
            InterfaceDescriptionOption::IfTsOffset(1000),
        ];
        writer.write_pcapng_block(interface).unwrap();
        let (timestamp, data) = (Duration::from_nanos(ns as u64), b"ng".into());
        writer
            .write_pcapng_block(EnhancedPacketBlock {
                interface_id,
                timestamp,
                original_len: 60,
                data,
                options: Vec::new(),
            })
            .unwrap();
    }
    writer.into_inner()
}

/// Each packet's time, and its interface's name with its data.
fn packets(bytes: &[u8]) -> (Vec<i64>, Vec<String>) {
    let (mut reader, mut found) = (PcapNgReader::new(bytes).unwrap(), Vec::new());
    while let Some(next) = reader.next_block() {
        if let (Block::EnhancedPacket(packet), state) = next.unwrap() {
            let InterfaceDescriptionOption::IfName(name) =
                &state.interfaces()[packet.interface_id as usize].options[0]
            else {
                panic!("no name");
            };
            found.push((
                packet.timestamp.as_nanos() as i64,
                format!("{name} {}", packet.data.escape_ascii()),
            ));
        }
    }
    found.into_iter().unzip()
}

#[test]
fn captures_keep_their_formats_and_merge_in_the_true_order() {
    let bench = bench();
    bench.file("one", pcap(&[2, 5].map(|it| on_b(it * SECOND))));
    bench.file("two", pcapng(&[1, 6].map(|it| on_b(it * SECOND))));
    let summary = run(&request(&bench, &[("one", "b"), ("two", "b")])).unwrap();
    assert!(
        summary
            .traces
            .iter()
            .all(|it| it.events == 2 && it.bound_ns >= 3000)
    );
    let one = PcapReader::new(fs::File::open(bench.path("out/one")).unwrap()).unwrap();
    assert_near(
        one.into_iter()
            .map(|it| it.unwrap().timestamp().as_nanos() as i64),
        &[2 * SECOND, 5 * SECOND],
    );
    assert_near(
        packets(&fs::read(bench.path("out/two")).unwrap()).0,
        &[SECOND, 6 * SECOND],
    );

    bench
        .file("three", pcapng(&[EPOCH + 5100 * MILLISECOND]))
        .file("chrome", trace(0, "a", EVENT));
    let mut merge = request(
        &bench,
        &[("one", "b"), ("two", "b"), ("three", "a"), ("chrome", "")],
    );
    (merge.merge, merge.out) = (true, bench.path("merged"));
    assert_eq!(
        run(&merge).unwrap().outputs,
        ["merged/merged.pcapng", "merged/merged.json"].map(|it| bench.path(it))
    );
    let (times, names) = packets(&fs::read(bench.path("merged/merged.pcapng")).unwrap());
    assert_near(
        times,
        &[1000, 2000, 5000, 5100, 6000].map(|it| it * MILLISECOND),
    );
    assert_eq!(
        names,
        ["b:eth0 ng", "b pcap", "b pcap", "a:eth0 ng", "b:eth1 ng"]
    );
}

fn resource(host: &str, start_ns: i64) -> Value {
    let attributes = json!([{"key": "host.name", "value": {"stringValue": host}}]);
    let own = json!([{"key": "timeUnixNano", "value": {"intValue": start_ns.to_string()}}]);
    let events = json!([{"timeUnixNano": start_ns}, {"timeUnixNano": "0"}]);
    let span = json!({"startTimeUnixNano": start_ns.to_string(), "events": events, "attributes": own, "unknown": 0.1});
    json!({"resource": {"attributes": attributes}, "scopeSpans": [{"spans": [span]}]})
}

fn otlp() -> String {
    let first = json!({"resourceSpans": [resource("machine-b", on_b(SECOND)), resource("machine-a", EPOCH + SECOND + 1000)]});
    format!(
        "{first}\n{}\n",
        json!({"resourceLogs": [resource("MACHINE-B", on_b(7 * SECOND))]})
    )
}

#[test]
fn each_resource_moves_by_its_own_hosts_clock_however_the_file_was_saved() {
    let bench = bench();
    let untidy = format!("\u{feff}{{}}\r\n {}", otlp().replace('\n', " \r\n\r\n"));
    run(&bench
        .file("clean", otlp())
        .file("untidy", untidy)
        .request(&["clean", "untidy"]))
    .unwrap();
    assert_eq!(
        format!("{{}}\n{}", bench.read("out/clean")),
        bench.read("out/untidy")
    );
    let lines = Vec::from_iter(
        bench
            .read("out/clean")
            .lines()
            .map(|it| serde_json::from_str::<Value>(it).unwrap()),
    );
    let groups = [
        &lines[0]["resourceSpans"][0],
        &lines[0]["resourceSpans"][1],
        &lines[1]["resourceLogs"][0],
    ];
    let spans = groups.map(|it| &it["scopeSpans"][0]["spans"][0]);
    let truth = [SECOND, SECOND + 1000, 7 * SECOND];
    assert_near(
        spans.map(|it| it["startTimeUnixNano"].as_str().unwrap().parse().unwrap()),
        &truth,
    );
    assert_near(
        spans.map(|it| it["events"][0]["timeUnixNano"].as_i64().unwrap()),
        &truth,
    );
    assert_eq!(
        (&spans[0]["events"][1]["timeUnixNano"], &spans[0]["unknown"]),
        (&json!("0"), &json!(0.1))
    );
    assert_eq!(
        spans[0]["attributes"][0]["value"]["intValue"],
        on_b(SECOND).to_string()
    );
}

#[test]
fn a_flag_names_only_the_one_host_of_a_file_that_is_unknown() {
    let bench = bench();
    assert_refused(
        &request(bench.file("t", otlp()), &[("t", "b")]),
        &["3 hosts", "split"],
    );
    bench.file("t", otlp().replace("machine-a", "pod-7"));
    assert_refused(&request(&bench, &[("t", "")]), &["pod-7", "--host t=NAME"]);
    let summary = run(&request(&bench, &[("t", "a")])).unwrap();
    assert_eq!(
        Vec::from_iter(summary.traces.iter().map(|it| &it.host)),
        ["b", "b", "a"]
    );
}

/// A session of six seconds from true time 1 s, with times as `reading` gives them.
fn export(bench: &Bench, name: &str, reading: impl Fn(i64) -> i64, more: &str) -> Vec<u8> {
    let at = |seconds| reading(seconds * SECOND) - reading(SECOND);
    let statements = format!(
        "CREATE TABLE TARGET_INFO_SESSION_START_TIME AS SELECT {} AS utcEpochNs;
        CREATE TABLE ANALYSIS_DETAILS AS SELECT {} AS duration;
        CREATE TABLE TARGET_INFO_SYSTEM_ENV AS SELECT 'Hostname' AS name, 'machine-{name}' AS value;
        CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL AS SELECT {} AS start, {} AS end, {3} AS qmdLastCtaDone, {3} AS gridId;
        CREATE TABLE GPU_METRICS AS SELECT {4} AS rawTimestamp, {4} AS timestamp;
        CREATE TABLE \"odd \"\" name\" AS SELECT {4} AS openedAt, 0 AS closedAt, NULL AS end; {more}",
        reading(SECOND), at(7), at(2), at(4), at(6)
    );
    let _ = fs::remove_file(bench.path(name));
    Connection::open(bench.path(name))
        .unwrap()
        .execute_batch(&statements)
        .unwrap();
    fs::read(bench.path(name)).unwrap()
}

fn row<const N: usize>(bench: &Bench, name: &str, columns: [&str; N]) -> [i64; N] {
    let database = Connection::open(bench.path("out").join(name)).unwrap();
    let tables = r#"TARGET_INFO_SESSION_START_TIME, ANALYSIS_DETAILS, CUPTI_ACTIVITY_KIND_KERNEL AS k, GPU_METRICS, "odd "" name""#;
    columns.map(|it| {
        database
            .query_row(&format!("SELECT {it} FROM {tables}"), [], |row| row.get(0))
            .unwrap()
    })
}

#[test]
fn every_time_column_of_an_export_moves_and_no_other() {
    let bench = bench();
    export(&bench, "b", on_b, "PRAGMA journal_mode = WAL");
    run(&bench.request(&["b"])).unwrap();
    assert!(!bench.path("b-shm").exists());
    let [base, times @ ..] = row(
        &bench,
        "b",
        [
            "utcEpochNs",
            "start",
            "k.end",
            "qmdLastCtaDone",
            "timestamp",
            "openedAt",
            "duration",
            "closedAt",
        ],
    );
    assert_near(
        times.map(|it| base + it),
        &[2, 4, 4, 6, 6, 7, 1].map(|it| it * SECOND),
    );
    assert_eq!(
        row(&bench, "b", ["gridId", "rawTimestamp"]),
        [3_000_120_000, 5_000_200_000]
    );
}

#[test]
fn an_export_follows_the_counter_where_the_system_clock_changed_its_rate() {
    let bench = Bench::new();
    let monotonic = |since: i64| since + (since - 4 * SECOND).max(0) / 2000;
    write(
        &bench.path("clocks/c"),
        "c",
        &condense((-1..=72).map(|it| sample(it * SLICE, monotonic(it * SLICE), EPOCH, 1))),
    );
    // nsys draws one line through both ends of the session.
    export(
        &bench,
        "c",
        |since| EPOCH + since + (since - SECOND) / 4000,
        "",
    );
    let summary = run(&bench.request(&["c"])).unwrap();
    let [base, times @ ..] = row(&bench, "c", ["utcEpochNs", "start", "k.end", "timestamp"]);
    assert_near(times.map(|it| base + it), &[2, 4, 6].map(|it| it * SECOND));
    assert!(summary.traces[0].bound_ns > 750_000);
}

#[test]
fn a_file_that_is_cut_damaged_or_aligned_already_is_refused_by_name() {
    let bench = bench();
    let times = [on_b(SECOND), on_b(2 * SECOND)];
    let files = [
        pcap(&times),
        pcapng(&times),
        otlp()
            .replace("machine-a", "machine-b")
            .replace("MACHINE-B", "machine-b")
            .into(),
        export(&bench, "b", on_b, ""),
    ];
    for whole in files {
        let request = request(&bench, &[("file", "b")]);
        for cut in [3, 9, whole.len() / 3].map(|lost| whole.len() - lost) {
            bench.file("file", &whole[..cut]);
            assert_refused(&request, &["file: ", "truncated"]);
        }
        bench.file("file", gzip(&whole));
        // The second run replaces the first's output.
        (0..2).for_each(|_| drop(run(&request).unwrap()));
        fs::rename(bench.path("out/file"), bench.path("file")).unwrap();
        fs::remove_dir(&request.out).unwrap();
        assert_refused(&request, &["file: ", "cluster time already"]);
    }
    let mut damaged = pcap(&times);
    damaged[28..32].fill(0xff);
    assert_refused(
        &request(bench.file("file", damaged), &[("file", "b")]),
        &["damaged"],
    );
    assert_refused(
        &bench.file("file", pcap(&times)).request(&["file"]),
        &["--host file=NAME"],
    );
    assert_refused(
        &bench.file("file", otlp() + "{]\n").request(&["file"]),
        &["line 3"],
    );
    assert_refused(
        &bench.file("in/cut", &otlp()[30..]).request(&["in"]),
        &["in/cut: ", "line"],
    );
    let long = otlp().replacen("0.1", &format!("\"{}\"", "x".repeat(17 << 20)), 1);
    assert_refused(
        &bench.file("file", long).request(&["file"]),
        &["limit of 16 MiB"],
    );
    export(
        &bench,
        "b",
        on_b,
        "CREATE TABLE META_DATA_EXPORT AS SELECT 'EXPORT_PARAM_TIME_SHIFT' AS name, '5' AS value",
    );
    assert_refused(&bench.request(&["b"]), &["without --ts-normalize"]);
    bench.file("r.nsys-rep", "NVIDIA Tegra Profiler Report 37166530.\n");
    assert_refused(
        &bench.request(&["r.nsys-rep"]),
        &["nsys export --type sqlite"],
    );
}
