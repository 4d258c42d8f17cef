//! The kit's `sickness`, with no limit on width or time. benches/stress.rs checks those limits.

use unisono_testkit::SECOND;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::host::Host;
use unisono_testkit::network::{Network, run_in_namespace};
use unisono_testkit::sickness::{self, Sickness};

#[test]
#[ignore = "needs root, iproute2 and iperf3"]
fn a_root_behind_a_standing_queue_is_deposed() {
    let run = sickness::sick_root(Sickness::Queue(200), 18 * SECOND, 2 * SECOND);
    let [_, healthy] = &run.warnings;
    assert!(
        run.was_deposed && healthy.contains("a queue on its port"),
        "{healthy}"
    );
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_throttled_root_is_named_and_keeps_nobody_from_fresh_time() {
    let run = sickness::sick_root(Sickness::Throttle(20, 100), 8 * SECOND, 2 * SECOND);
    let [sick, healthy] = &run.warnings;
    assert!(
        sick.contains("CPU quota") && healthy.contains("is starved"),
        "{:?}",
        run.warnings
    );
}

#[test]
#[ignore = "needs root, iproute2 and iperf3"]
fn no_read_fails_when_congestion_ends() {
    let mut cluster = Cluster::new(Network::Testnet, 3).configured("failover.candidates = 1");
    // A daemon that starts behind the queue has no better time to carry on. Its estimate is 10 ms ahead.
    let mut queue = sickness::standing_queue(&cluster, 0, 20, 12);
    std::thread::sleep(3 * SECOND);
    cluster.hosts[..2].iter_mut().for_each(Host::start);
    cluster.hosts[1].await_time();
    let mut judge = cluster.judge_of(&[0, 1]);
    judge.watch_until("the end", || queue.0.try_wait().unwrap().is_some());
    let report = judge.watch(2 * SECOND).report();
    report.assert_uninterrupted();
    let widths = [1, 100].map(|percent| report.hosts[1].half_widths.percentile(percent).unwrap());
    assert!(widths[1] > 20 * widths[0], "{widths:?}");
}

#[test]
#[ignore = "needs root and iproute2"]
fn dead_neighbors_of_a_mesh_cause_no_election() {
    sickness::dead_neighbors(6 * SECOND, 2 * SECOND);
}

#[test]
#[ignore = "needs root and iproute2"]
fn dead_children_and_a_flap_cause_no_election() {
    let mut cluster = Cluster::new(Network::Testnet, 7).started();
    let mut judge = cluster.judge_of(&[0, 1, 2]);
    let first = cluster.await_root(&mut judge, &[0, 1, 2]);
    let ip = |cluster: &Cluster, place, words| {
        run_in_namespace(&cluster.testnet().namespace(place), "ip", words);
    };
    for place in 3..7 {
        cluster.hosts[place].kill();
        ip(&cluster, place, "link set eth0 down");
    }
    // The flap empties the root's table of neighbors, so that its probes to the dead wait for ARP.
    ip(&cluster, first.place, "link set eth0 down");
    ip(&cluster, first.place, "link set eth0 up");
    judge.watch(5 * SECOND);
    assert_eq!(cluster.await_root(&mut judge, &[0, 1, 2]), first);
    judge.report().assert_uninterrupted();
}
