//! Real PyTorch traces, from the directory that `UNISONO_TRACES` names.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;

use serde_json::Value;
use unisono_testkit::SECOND;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{finish, unisono};
use unisono_testkit::history::write_true;
use unisono_testkit::network::Network;
use unisono_testkit::truth::{raw_ns, realtime_ns};

const TIME_KEYS: [&str; 2] = ["\"ts\":", "\"dur\":"];

fn source(name: &str) -> PathBuf {
    let directory = std::env::var_os("UNISONO_TRACES").expect("UNISONO_TRACES is not set");
    Path::new(&directory).join(name)
}

/// A trace whose `ts` and `dur` are whole nanoseconds, with `ts` counted from the Unix epoch.
fn load(path: &Path) -> Value {
    let mut text = finish(Command::new("gzip").arg("-dcf").arg(path))
        .succeeded()
        .stdout;
    for key in TIME_KEYS {
        text = replace_numbers(&text, key, |number| {
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            assert!(fraction.len() <= 3, "{number}");
            let ns: i64 = format!("{whole}{fraction:0<3}").parse().unwrap();
            ns.to_string()
        });
    }
    let mut trace: Value = serde_json::from_str(&text).unwrap();
    let base = trace.as_object_mut().unwrap().remove("baseTimeNanoseconds");
    let base_ns = base.map_or(0, |base| base.as_i64().unwrap());
    for event in trace["traceEvents"].as_array_mut().unwrap() {
        event["ts"] = (base_ns + event["ts"].as_i64().unwrap()).into();
    }
    trace
}

fn replace_numbers(text: &str, key: &str, replace: impl Fn(&str) -> String) -> String {
    let mut parts = text.split(key);
    let mut replaced = parts.next().unwrap().to_owned();
    for part in parts.map(str::trim_start) {
        let end = part
            .find(|letter| !"-.0123456789".contains(letter))
            .unwrap();
        replaced.extend([key, " ", &replace(&part[..end]), &part[end..]]);
    }
    replaced
}

/// Every start and every end.
fn times(trace: &Value) -> Vec<i64> {
    let ends = |event: &Value| {
        let start = event["ts"].as_i64().unwrap();
        [start, start + event["dur"].as_i64().unwrap_or(0)]
    };
    trace["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(ends)
        .collect()
}

/// Writes the trace as a host with this `clock` would have.
fn restamp(mut trace: Value, clock: impl Fn(i64) -> i64, path: &Path) {
    let times = times(&trace);
    let events = trace["traceEvents"].as_array_mut().unwrap();
    for (event, times) in events.iter_mut().zip(times.chunks(2)) {
        event["ts"] = clock(times[0]).into();
        if let Some(dur) = event.get_mut("dur") {
            *dur = (clock(times[1]) - clock(times[0])).into();
        }
    }
    let micros = |ns: &str| {
        let ns: u64 = ns.parse().unwrap();
        format!("{}.{:03}", ns / 1000, ns % 1000)
    };
    let convert = |text: String, key| replace_numbers(&text, key, micros);
    fs::write(path, TIME_KEYS.into_iter().fold(trace.to_string(), convert)).unwrap();
}

fn dlrm(directory: &Path) -> Vec<Value> {
    let mut tar = Command::new("tar");
    tar.arg("xzf").arg(source("dlrm_kineto.tar.gz"));
    finish(tar.current_dir(directory)).succeeded();
    let files = fs::read_dir(directory.join("dlrm_kineto")).unwrap();
    let mut ranks = Vec::from_iter(files.map(|file| load(&file.unwrap().path())));
    ranks.sort_by_key(|trace| trace["distributedInfo"]["rank"].as_u64());
    assert_eq!(ranks.len(), 8);
    ranks
}

#[test]
#[ignore = "needs the traces in UNISONO_TRACES"]
fn eight_ranks_come_back_together_by_their_collectives() {
    let directory = tempfile::tempdir().unwrap();
    let (originals, mut rng) = (dlrm(directory.path()), fastrand::Rng::with_seed(1));
    // Of a rank's eight kernels of NCCL, the fifth is the first all-reduce.
    for most_removed in [0, 3, 5] {
        let (mut ranks, mut shifts) = (originals.clone(), Vec::new());
        fs::create_dir_all(directory.path().join("in")).unwrap();
        for (rank, trace) in ranks.iter_mut().enumerate() {
            let events = trace["traceEvents"].as_array_mut().unwrap();
            let start = |it: &Value| {
                it["ts"]
                    .as_i64()
                    .filter(|_| it["name"].as_str().unwrap().starts_with("ncclKernel"))
            };
            let mut starts = Vec::from_iter(events.iter().flat_map(start));
            starts.sort_unstable();
            let first = starts[(rank * 5 + 2) % (most_removed + 1)];
            events.retain(|it| start(it).is_none_or(|ns| ns >= first));
            shifts.push(rng.i64(-1_000_000_000..1_000_000_000));
            restamp(
                trace.clone(),
                |ns| ns + shifts[rank],
                &directory.path().join(format!("in/{rank}.json")),
            );
        }
        let summary = unisono(
            directory.path(),
            &["align", "--by-collectives", "--json", "--out=out", "in"],
        )
        .succeeded()
        .json();
        for (rank, trace) in ranks.iter().enumerate() {
            let aligned = times(&load(&directory.path().join(format!("out/{rank}.json"))));
            let errors = aligned
                .iter()
                .zip(times(trace))
                .map(|(aligned_ns, ns)| (aligned_ns - ns - shifts[0]).abs());
            let (error_ns, bound_ns) = (
                errors.max().unwrap(),
                summary["traces"][rank]["bound_ns"].as_i64().unwrap(),
            );
            println!("Up to {most_removed} removed, rank {rank}: {error_ns} ns of {bound_ns}");
            assert!(error_ns <= bound_ns.min(20_000));
        }
    }
}

#[test]
#[ignore = "needs the traces in UNISONO_TRACES"]
fn eight_ranks_on_four_wrong_clocks_come_back_together() {
    let directory = tempfile::tempdir().unwrap();
    let ranks = dlrm(directory.path());

    let cluster = Cluster::new(Network::Loopback, 4).started();
    sleep(3 * SECOND);
    let (now_ns, raw_now_ns) = (realtime_ns(), raw_ns());
    let moved_ns = now_ns - ranks.iter().flat_map(times).min().unwrap();
    sleep(SECOND);
    let mut args = vec!["align".to_owned(), "--out=out".into(), "--json".into()];
    for (rank, trace) in ranks.iter().enumerate() {
        let host = &cluster.hosts[rank / 2];
        let clock = |ns: i64| {
            let (true_ns, skew) = (ns + moved_ns, host.skew);
            let raw_ns = raw_now_ns + (true_ns - now_ns);
            true_ns + skew.offset_ns + (skew.ppm * 1e-6 * raw_ns as f64) as i64
        };
        restamp(
            trace.clone(),
            clock,
            &directory.path().join(format!("{rank}.json")),
        );
        args.extend([
            format!("--host={rank}={}", host.name),
            format!("{rank}.json"),
        ]);
    }
    let histories = cluster.hosts.iter().map(|host| host.state_dir());
    args.extend(histories.map(|path| format!("--history={}", path.display())));
    let args = Vec::from_iter(args.iter().map(String::as_str));
    let summary = unisono(directory.path(), &args).succeeded().json();

    // Cluster time is the root's, so it has the root's offset, and its rate.
    let root_ppm = cluster.hosts[0].skew.ppm;
    let mut errors = Vec::new();
    for (rank, trace) in ranks.iter().enumerate() {
        let aligned = times(&load(&directory.path().join(format!("out/{rank}.json"))));
        assert_eq!(aligned.len(), times(trace).len());
        errors.extend(aligned.iter().zip(times(trace)).map(|(aligned_ns, ns)| {
            let since_ns = ns + moved_ns - now_ns;
            aligned_ns - now_ns - since_ns - (root_ppm * 1e-6 * since_ns as f64) as i64
        }));
    }
    let spread_ns = errors.iter().max().unwrap() - errors.iter().min().unwrap();
    println!("{} times agree to {spread_ns} ns: {summary}", errors.len());
    assert!(spread_ns < 2000);
}

#[test]
#[ignore = "needs the traces in UNISONO_TRACES"]
fn a_zero_shift_keeps_every_event_field_and_nanosecond() {
    for name in [
        "nccl_data.json.gz",
        "sampled_rank-0.json.gz",
        "sampled_rank-1.json.gz",
    ] {
        let (directory, path) = (tempfile::tempdir().unwrap(), source(name));
        let original = load(&path);
        let twenty_seconds = (-81..=80).map(|slice| slice * 125_000_000);
        write_true(directory.path(), "h", times(&original)[0], twenty_seconds);
        let args = [
            "align",
            "--history=.",
            "--host=0=h",
            "--host=1=h",
            "--out=out",
        ];
        unisono(
            directory.path(),
            &[&args[..], &[path.to_str().unwrap()]].concat(),
        )
        .succeeded();
        let mut aligned = load(&directory.path().join("out").join(name));
        let record = aligned.as_object_mut().unwrap().remove("unisono").unwrap();
        assert_eq!(record["shift_ns"], 0);
        assert!(aligned == original, "{name} changed");
    }
}
