//! What a root with 32 children costs, on rigs/testnet. Needs root and a quiet machine.

use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

use unisono_testkit::allocations::Allocations;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::network::Network;
use unisono_testkit::usage::CpuMeter;

const CHILDREN: usize = 32;
const SETTLING: Duration = Duration::from_secs(10);
const MEASURING: Duration = Duration::from_secs(20);
const MOST_CORES: f64 = 0.5;
/// Elections and publications allocate a few times a second, however many packets there are.
const FEWEST_PACKETS_PER_ALLOCATION: u64 = 100;

fn main() -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let mut cluster = Cluster::with_layout(Network::Testnet, CHILDREN + 1, "star");
    let allocations = Allocations::of(&mut cluster.hosts[0]);
    let cluster = cluster.started();
    let root = &cluster.hosts[0];
    sleep(SETTLING);
    let status = root.status();
    assert!(status["parent"].is_null(), "{status}");
    assert_eq!(status["links"].as_array().unwrap().len(), CHILDREN);

    let meter = CpuMeter::start(root.pid());
    let (allocations, packets) = allocations.during(root, || sleep(MEASURING));
    let (cores, seconds) = (meter.cores(), MEASURING.as_secs());
    println!(
        "{cores:.2} cores, {} packets and {} allocations a second, {} kB resident",
        packets / seconds,
        allocations / seconds,
        root.peak_resident_bytes() / 1000
    );
    let misses = u8::from(cores >= MOST_CORES)
        + u8::from(allocations * FEWEST_PACKETS_PER_ALLOCATION > packets);
    println!("Targets missed: {misses}");
    ExitCode::from(misses.min(1))
}
