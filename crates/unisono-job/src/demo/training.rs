//! A job of four threads that sleep, meet at a barrier, and write traces as PyTorch would.

use std::fs;
use std::path::PathBuf;
use std::sync::Barrier;
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};
use unisono_core::time::SECOND;

use super::cluster::{Demo, Host};

const STEPS: u64 = 16;
const LOADER: &str = "enumerate(DataLoader)";
/// The rank whose loader stalls, in which steps, and for how many milliseconds.
const STALL: (usize, [u64; 3], u64) = (1, [4, 9, 12], 150);
/// The histories must begin before the traces do.
const LEAD: Duration = Duration::from_millis(500);

/// A job that has run.
pub struct Training {
    /// The directory of its traces.
    pub traces: PathBuf,
    /// The host of each rank.
    pub hosts: Vec<&'static str>,
    /// The rank that starts the first collective last by the hosts' own clocks, and by how much.
    pub seems_late: (usize, i64),
}

/// Runs one rank on each host but the root, stamped by that host's wrong clock.
pub fn train(demo: &Demo) -> Result<Training> {
    let (hosts, traces) = (&demo.hosts[1..], demo.directory().join("traces"));
    let barrier = Barrier::new(hosts.len());
    sleep(LEAD);
    let events = thread::scope(|scope| {
        let barrier = &barrier;
        let threads = hosts
            .iter()
            .enumerate()
            .map(|(rank, host)| scope.spawn(move || run(rank, host, barrier)));
        Vec::from_iter(
            threads
                .collect_vec()
                .into_iter()
                .map(|it| it.join().expect("no rank panics")),
        )
    });
    fs::create_dir(&traces)?;
    let base_ns = events[0][0].1[0] / SECOND * SECOND - 10 * SECOND;
    for (rank, events) in events.iter().enumerate() {
        let event = |(name, [start_ns, end_ns]): &(String, [i64; 2])| {
            let [ts, dur] = [start_ns - base_ns, end_ns - start_ns].map(|ns| ns as f64 / 1e3);
            json!({"ph": "X", "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": dur})
        };
        let trace = json!({
            "distributedInfo": {"rank": rank, "world_size": hosts.len()},
            "baseTimeNanoseconds": base_ns,
            "traceEvents": Value::from_iter(events.iter().map(event)),
        });
        fs::write(traces.join(format!("rank{rank}.json")), trace.to_string())?;
    }
    let start_ns = |events: &Vec<(String, [i64; 2])>| {
        events
            .iter()
            .find(|it| it.0.starts_with("gloo"))
            .map_or(0, |it| it.1[0])
    };
    let starts = events
        .iter()
        .map(start_ns)
        .zip(0..)
        .sorted()
        .rev()
        .collect_vec();
    Ok(Training {
        traces,
        hosts: hosts.iter().map(|it| it.name).collect(),
        seems_late: (starts[0].1, starts[0].0 - starts[1].0),
    })
}

fn run(rank: usize, host: &Host, barrier: &Barrier) -> Vec<(String, [i64; 2])> {
    let mut events = Vec::new();
    barrier.wait();
    for step in 1..=STEPS {
        let began_ns = host.system_ns();
        let stall_ms = if rank == STALL.0 && STALL.1.contains(&step) {
            STALL.2
        } else {
            0
        };
        // No two ranks are quite equally quick.
        let jitter_ms = (step * 7 + rank as u64 * 5) % 4;
        for (name, ms) in [
            (LOADER, 5 + stall_ms),
            ("forward", 25 + jitter_ms),
            ("backward", 45),
            ("gloo:all_reduce", 10),
            ("Optimizer.step", 8),
        ] {
            let start_ns = host.system_ns();
            if name.starts_with("gloo") {
                barrier.wait();
            }
            sleep(Duration::from_millis(ms));
            events.push((name.into(), [start_ns, host.system_ns()]));
        }
        events.push((format!("ProfilerStep#{step}"), [began_ns, host.system_ns()]));
    }
    events
}
