//! Five daemons on rigs/testnet through restarts, failovers, reloads and junk. Needs root.
//!
//! `UNISONO_SOAK` sets the length, such as `5min`. Exits with 1 on growth or a broken promise.

use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use unisono_testkit::SECOND;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::flood::Flood;
use unisono_testkit::host::Usage;
use unisono_testkit::judge::Judge;
use unisono_testkit::network::Network;

const DEFAULT_LENGTH: &str = "30min";
const CANDIDATES: usize = 3;
/// These run from start to end. The first gets the junk.
const STEADY: [usize; 2] = [3, 4];
/// What the allocator may add to its heap in one piece.
const HEAP_SLACK_BYTES: u64 = 132 * 1024;

#[derive(Clone, Copy, Debug)]
enum Event {
    Junk,
    Restart,
    Failover,
    Reload,
}

const CYCLE: [Event; 6] = {
    use Event::*;
    [Restart, Failover, Junk, Reload, Failover, Reload]
};

fn main() -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let length = env::var("UNISONO_SOAK").unwrap_or(DEFAULT_LENGTH.into());
    let length = humantime::parse_duration(&length).ok();
    let Some(length) = length.filter(|&length| length >= 120 * SECOND) else {
        eprintln!("UNISONO_SOAK must be a duration of 2min or more");
        return ExitCode::FAILURE;
    };
    let faults = soak(length);
    faults.iter().for_each(|fault| println!("fault: {fault}"));
    println!("Faults: {}", faults.len());
    ExitCode::from(u8::from(!faults.is_empty()))
}

fn soak(length: Duration) -> Vec<String> {
    let mut cluster = Cluster::new(Network::Testnet, 5);
    // A build during the run must not change what is restarted.
    let program = cluster.config().with_file_name("unisono");
    fs::copy(&cluster.hosts[0].program, &program).unwrap();
    for host in &mut cluster.hosts {
        host.program = program.clone();
    }
    let mut cluster = cluster.started();
    let mut judge = cluster.judge();
    judge.interval = Duration::from_millis(25);

    let turns = (length.as_secs() as usize / 30).max(3 * CYCLE.len());
    let (began, mut samples) = (std::time::Instant::now(), Vec::new());
    println!(
        "second  event     then for h3 and h4: resident kB, of that heap and stacks, descriptors; h4's bound"
    );
    for (turn, &event) in (1..=turns).zip(CYCLE.iter().cycle()) {
        let note = cause(event, &mut cluster, &mut judge);
        let end = length * turn as u32 / turns as u32;
        judge.watch(end.saturating_sub(began.elapsed()).max(SECOND));
        let sample = STEADY.map(|place| cluster.hosts[place].usage());
        let (second, event) = (began.elapsed().as_secs(), format!("{event:?}"));
        let bound = cluster.hosts[STEADY[1]].status()["bound_ns"].to_string();
        let [first, last] = sample;
        println!("{second:>6}  {event:<9}{first}{last}{bound:>10} ns  {note}");
        samples.push(sample);
    }

    let report = judge.report();
    println!("\n{report}");
    let mut faults = report.interruptions();
    for (index, place) in STEADY.into_iter().enumerate() {
        let series = Vec::from_iter(samples.iter().map(|sample| sample[index]));
        faults.extend(growth(&series).map(|how| format!("h{place}: {how}")));
    }
    if !faults.is_empty() {
        cluster.print_logs();
    }
    faults
}

fn cause(event: Event, cluster: &mut Cluster, judge: &mut Judge) -> String {
    let root = cluster.await_root(judge, &[0, 1, 2, 3, 4]).place;
    match event {
        Event::Junk => {
            let flood = Flood::start(cluster, STEADY[0], 5 * SECOND);
            judge.watch_until("the junk to end", || flood.is_over());
            format!("{} packets in 5 s", flood.finish().sent)
        }
        Event::Restart => {
            let host = &mut cluster.hosts[(root + 1) % CANDIDATES];
            host.restart();
            host.name.clone()
        }
        Event::Failover => {
            cluster.hosts[root].kill();
            let steady = &cluster.hosts[STEADY[1]];
            judge.watch_until("a successor", || {
                steady.status()["root"] != cluster.hosts[root].name.as_str()
            });
            let successor = steady.status()["root"].clone();
            cluster.hosts[root].start();
            format!("from h{root} to {}", successor.as_str().unwrap())
        }
        Event::Reload => {
            cluster.hosts.iter().for_each(|host| drop(host.reload()));
            String::new()
        }
    }
}

/// Compares the last third of the run with the first, in which every event has happened once.
fn growth(series: &[Usage]) -> Option<String> {
    let third = series.len() / 3;
    let [early, late] = [&series[..third], &series[series.len() - third..]].map(|part| {
        let most = |figure: fn(&Usage) -> u64| part.iter().map(figure).max().unwrap();
        (
            most(|usage| usage.anonymous_bytes),
            most(|usage| usage.descriptors),
        )
    });
    (late.0 > early.0 + HEAP_SLACK_BYTES || late.1 > early.1)
        .then(|| format!("bytes and descriptors grew from {early:?} to {late:?}"))
}
