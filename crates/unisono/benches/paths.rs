//! Eight daemons on rigs/closnet, against their targets. Needs root, nftables and a quiet machine.
//! `DRAWS` sets how many sets of spines are tried (default 5).

use std::process::ExitCode;
use std::time::{Duration, Instant};

use unisono_testkit::SECOND;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::delays::Delays;
use unisono_testkit::judge::Judge;
use unisono_testkit::network::{Network, spines};

const HOSTS: usize = 8;
const AFTER_START: Duration = Duration::from_secs(15);
const AFTER_REHASH: Duration = Duration::from_secs(20);
const MEASURING: Duration = Duration::from_secs(10);
/// The most that the worst host's median and p99 error may be.
const ERRORS_NS: [i64; 2] = [150, 600];
/// A spine drops this percentage one way, which must show within the time after it.
const DROPPED: u32 = 30;
const TIME_TO_SHOW: Duration = Duration::from_secs(60);
/// The least that must show in that direction, and the most that may in the other.
const SHOWN_LOSS: [f64; 2] = [0.15, 0.05];

fn main() -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let draws = std::env::var("DRAWS").map_or(5, |text| text.parse().expect("a number"));
    println!(
        "| Spines | Median, p99 after the start | After a rehash | Loss shown after | That way, the other |"
    );
    println!("|---|--:|--:|--:|--:|");
    let misses: usize = (0..draws).map(measure).sum();
    println!("Targets missed: {misses}");
    ExitCode::from(u8::from(misses > 0))
}

/// Prints one draw's row, and counts its misses and faults.
fn measure(draw: u64) -> usize {
    let lengths = spines(draw);
    let cluster = Cluster::new(Network::Closnet(lengths), HOSTS);
    let began = Instant::now();
    let cluster = cluster.started();
    let (mut judge, mut faults) = (cluster.judge(), Vec::new());
    let mut errors_after = |settling: Duration| {
        faults.extend(judge.watch(settling).report().faults());
        let settled = judge.watch(MEASURING).report();
        faults.extend(settled.faults());
        [50, 99].map(|percent| settled.worst(|host| host.errors.percentile(percent)))
    };
    let first = errors_after(AFTER_START.saturating_sub(began.elapsed()));
    cluster.testnet().run("rehash");
    let second = errors_after(AFTER_REHASH);

    let longest = (0..lengths.len())
        .max_by_key(|&spine| lengths[spine])
        .unwrap();
    cluster.testnet().run(&format!("drop {longest} {DROPPED}"));
    let (took, [shown, reverse]) = await_loss(&cluster, &mut judge);
    faults.extend(judge.report().faults());

    let cell = |[median, p99]: [i64; 2]| format!("{median} ns, {p99} ns");
    let (after_start, after_rehash) = (cell(first), cell(second));
    println!(
        "| {lengths:?} | {after_start} | {after_rehash} | {took:.0?} | {shown:.2}, {reverse:.2} |"
    );
    faults.iter().for_each(|fault| println!("fault: {fault}"));
    let errors = [first, second]
        .into_iter()
        .flat_map(|it| it.into_iter().zip(ERRORS_NS));
    let misses = errors.map(|(error, most)| error > most);
    let misses = misses.chain([shown < SHOWN_LOSS[0], reverse >= SHOWN_LOSS[1]]);
    misses.filter(|&is_missed| is_missed).count() + faults.len()
}

/// Waits until every link from the first rack to the second shows the loss. Gives the time that took,
/// the least that they show, and the most that any link back has shown.
fn await_loss(cluster: &Cluster, judge: &mut Judge) -> (Duration, [f64; 2]) {
    let (began, mut reverse) = (Instant::now(), 0.0);
    loop {
        judge.watch(SECOND);
        let table = Delays::ask(&cluster.hosts[1]);
        let losses = |rack: usize| {
            let pairs = itertools::iproduct!(0..HOSTS, 0..HOSTS);
            let pairs = pairs.filter(move |(from, to)| from % 2 == rack && to % 2 != rack);
            pairs.filter_map(|(from, to)| table.get(from, to, "worst_path_loss"))
        };
        let shown = losses(0).reduce(f64::min).unwrap_or(0.0);
        reverse = losses(1).fold(reverse, f64::max);
        if shown >= SHOWN_LOSS[0] || began.elapsed() + SECOND >= TIME_TO_SHOW {
            return (began.elapsed(), [shown, reverse]);
        }
    }
}
