//! `align` against Python's `json`, on a trace of 1 GB.
//!
//! `cargo bench -p unisono-trace -- [MEGABYTES] [gzip] [files=N] [alone]`. `alone` leaves Python out.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;
use unisono_core::time::{Interval, SECOND, Time};
use unisono_trace::align::{Alignment, Request};
use unisono_trace::history::{Condenser, Owner, Provenance, Reading, Sample, Writer};

const BASE_NS: i64 = 1_790_857_026 * SECOND;
const START_NS: i64 = 4_458_676 * SECOND;
const SECONDS: i64 = 600;
const MOST_RESIDENT_MB: f64 = 100.0;
const LEAST_SPEEDUP: f64 = 5.0;

/// At its quickest: `dumps` is several times as fast as `dump`, and the collector only costs time.
const PYTHON: &str = "
import gc, gzip, json, os, sys
gc.disable()
out, *paths = sys.argv[1:]
for path in paths:
    zipped = path.endswith('.gz')
    with gzip.open(path) if zipped else open(path, 'rb') as file:
        trace = json.load(file)
    with gzip.open(out, 'wt', compresslevel=2) if zipped else open(out, 'w') as file:
        file.write(json.dumps(trace))
os._exit(0)
";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words = Vec::from_iter(std::env::args());
    let has = |flag: &str| words.iter().any(|word| word == flag);
    let number = |prefix| (words.iter()).find_map(|word| word.strip_prefix(prefix)?.parse().ok());
    let (megabytes, files): (u64, u64) =
        (number("").unwrap_or(1000), number("files=").unwrap_or(1));

    let directory = tempfile::tempdir()?;
    let mut request = Request::default();
    (request.inputs.histories, request.out) =
        (vec![directory.path().into()], directory.path().join("out"));
    write_history(directory.path())?;
    for rank in 0..files {
        let name = format!("{rank}.json{}", if has("gzip") { ".gz" } else { "" });
        let path = directory.path().join(name);
        let (file, bytes) = (File::create(&path)?, megabytes * 1_000_000 / files);
        match has("gzip") {
            true => write_trace(GzEncoder::new(file, Compression::new(3)), rank, bytes)?,
            false => write_trace(file, rank, bytes)?,
        }
        request.inputs.traces.push(path);
    }

    let began = Instant::now();
    let summary = Alignment::new(&request, &|_| true).and_then(|it| it.run(&|_| true))?;
    let own = began.elapsed().as_secs_f64();
    let events: u64 = summary.traces.iter().map(|trace| trace.events).sum();
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes: f64 = peak.unwrap_or("").trim_end_matches("kB").trim().parse()?;
    let resident_mb = kibibytes * 1.024e-3;
    println!("{megabytes} MB, {files} files, {events} events");
    println!("align   {own:.2} s, {resident_mb:.1} MB resident at most");
    if resident_mb >= MOST_RESIDENT_MB {
        return Err("the target for memory is missed".into());
    }
    if !has("alone") {
        let began = Instant::now();
        let mut python = Command::new("python3");
        python.args(["-c", PYTHON]).arg(request.out.join("python"));
        assert!(python.args(&request.inputs.traces).status()?.success());
        let theirs = began.elapsed().as_secs_f64();
        println!("python  {theirs:.2} s, {:.1} times as long", theirs / own);
        if theirs / own < LEAST_SPEEDUP {
            return Err("the target for speed is missed".into());
        }
    }
    Ok(())
}

/// A host that is 3 ms ahead and gains 40 ppm.
fn write_history(state_dir: &Path) -> io::Result<()> {
    let lead_ns = BASE_NS + START_NS + 3_000_000;
    let reading = |counter_ns| Reading {
        counter_ns,
        system_ns: lead_ns + counter_ns + counter_ns / 25_000,
        lead_ns,
        error_ns: 20,
        leads: None,
    };
    let provenance = Arc::new(Provenance {
        timeline: 1,
        term: 1,
        root: "gpu1".into(),
        parent: None,
        ..Provenance::default()
    });
    let mut condenser = Condenser::new(reading(-2 * SECOND));
    for since_ns in (-8..8 * (SECONDS + 1)).map(|slice| slice * SECOND / 8) {
        let estimate_ns = BASE_NS + START_NS + since_ns;
        let [earliest, latest] = [-1000, 1000].map(|side| Time::new(estimate_ns + side));
        condenser.push(Sample {
            reading: reading(since_ns),
            slack_ns: Some(100),
            estimate_ns,
            bound: Interval { earliest, latest },
            carried: Some(Interval { earliest, latest }),
            promised: None,
            parts: None,
            provenance: provenance.clone(),
        });
    }
    let [host, machine, boot] = ["gpu1"; 3].map(String::from);
    let mut writer = Writer::new(
        state_dir,
        Owner {
            host,
            machine,
            boot,
        },
        Duration::MAX,
    );
    condenser
        .drain()
        .try_for_each(|span| writer.append(&span).map(drop))
}

/// An operator, its launch, its kernel and the flow between them, over and over, as Kineto has them.
fn write_trace(out: impl Write, rank: u64, bytes: u64) -> io::Result<()> {
    let (mut out, mut random) = (BufWriter::new(out), fastrand::Rng::with_seed(rank));
    write!(
        out,
        "{{\n  \"host_name\": \"gpu1\",\n  \"distributedInfo\": {{\"rank\": {rank}}},\n  \"traceEvents\": ["
    )?;
    let (mut written, mut id) = (0, 0);
    while written < bytes {
        let share = written as f64 / bytes as f64;
        let start_ns = START_NS + (share * (SECONDS * SECOND) as f64) as i64;
        let mut time = |from_ns: i64| {
            let ns = from_ns + random.i64(..).rem_euclid(90_000);
            format!("{}.{:03}", ns / 1000, ns % 1000)
        };
        let [operator, launch, kernel] = [(); 3].map(|()| time(start_ns));
        let [long, short, busy] = [(); 3].map(|()| time(0));
        id += 1;
        let text = format!(
            r#"
  {{
    "ph": "X", "cat": "cpu_op", "name": "aten::addmm", "pid": 2910249, "tid": 2910249,
    "ts": {operator}, "dur": {long},
    "args": {{
      "External id": {id},"Record function id": 0, "Sequence number": {id}, "Fwd thread id": 0, "Input Dims": [[1024], [64, 512], [512, 1024], [], []], "Ev Idx": {id}
    }}
  }},
  {{
    "ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 2910249, "tid": 2910249,
    "ts": {launch}, "dur": {short},
    "args": {{
      "External id": {id}, "cbid": 211, "correlation": {id}
    }}
  }},
  {{
    "ph": "s", "id": {id}, "pid": 2910249, "tid": 2910249, "ts": {launch},
    "cat": "ac2g", "name": "ac2g"
  }},
  {{
    "ph": "X", "cat": "kernel", "name": "ampere_sgemm_128x64_tn", "pid": 0, "tid": 7,
    "ts": {kernel}, "dur": {busy},
    "args": {{
      "External id": {id}, "queued": 0, "device": 0, "context": 1, "stream": 7, "correlation": {id},
      "registers per thread": 122, "shared memory": 12800, "blocks per SM": 1.185185,
      "warps per SM": 4.740741, "grid": [8, 1, 16], "block": [128, 1, 1], "est. achieved occupancy %": 7
    }}
  }},
  {{
    "ph": "f", "id": {id}, "pid": 0, "tid": 7, "ts": {kernel},
    "cat": "ac2g", "name": "ac2g", "bp": "e"
  }},"#
        );
        out.write_all(text.as_bytes())?;
        written += text.len() as u64;
    }
    write!(
        out,
        "\n  {{\"ph\": \"M\"}}\n  ],\n  \"baseTimeNanoseconds\": {BASE_NS}\n}}"
    )?;
    out.flush()
}
