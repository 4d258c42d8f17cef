//! The search for the shortest path, under the kernel's own ECMP and behind a firewall.

use unisono_testkit::SECOND;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::delays::Delays;
use unisono_testkit::network::{Network, spines};

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_lossy_spine_shows_in_its_own_direction_alone() {
    let cluster = Cluster::new(Network::Closnet(spines(0)), 2).started();
    // The longest spine, which the clock has no use for.
    cluster.testnet().run("drop 7 30");
    let mut judge = cluster.judge();
    // A flow is counted once it has been tried again, which can take longer than one wait allows.
    let table = (0..90).find_map(|_| {
        judge.watch(SECOND);
        let table = Delays::ask(&cluster.hosts[1]);
        (table.get(0, 1, "worst_path_loss") >= Some(0.15)).then_some(table)
    });
    let table = table.expect("the loss to show");
    judge.report().assert_uninterrupted();
    assert!(table.figure(0, 1, "loss") < 0.1, "{table}");
    assert!(table.figure(1, 0, "worst_path_loss") < 0.05, "{table}");
    assert!(table.figure(1, 0, "paths") > 8.0, "{table}");
    assert!(table.figure(1, 0, "path_spread_ns") > 0.0, "{table}");
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn reads_go_on_through_rehashes_and_dead_spines() {
    let mut cluster = Cluster::new(Network::Closnet(spines(0)), 4).started();
    let mut judge = cluster.judge();
    // The spines die from the shortest on, so each takes the flows that are in use with it.
    for change in ["rehash", "kill 0", "kill 6", "rehash", "kill 2", "kill 4"] {
        judge.watch(3 * SECOND);
        cluster.testnet().run(change);
    }
    // Hellos and queries must find a way too, though half of all paths are dead.
    cluster.hosts[3].restart();
    let root = cluster.await_root(&mut judge, &[0, 1, 2, 3]).place;
    judge.watch_until("the dead paths to show", || {
        let table = Delays::ask(&cluster.hosts[root ^ 1]);
        table.get(root, root ^ 1, "worst_path_loss") > Some(0.5)
    });
    judge.report().assert_uninterrupted();
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_firewall_that_passes_one_flow_costs_no_time_and_counts_as_no_loss() {
    let cluster = Cluster::new(Network::Testnet, 3);
    (cluster.testnet()).drop_packets(&["udp sport != 7477".into()]);
    let cluster = cluster.started();
    let mut judge = cluster.judge();
    judge.watch(4 * SECOND).report().assert_uninterrupted();
    let table = Delays::ask(&cluster.hosts[1]);
    for (from, to) in [(0, 1), (1, 0), (0, 2), (2, 0)] {
        assert_eq!(table.figure(from, to, "paths"), 1.0, "{table}");
        assert!(table.figure(from, to, "worst_path_loss") < 0.01, "{table}");
    }

    judge.watch_until("doctor to name the firewall", || {
        let doctor = cluster.hosts[1].unisono(&["doctor", "--seconds=0"]);
        doctor.stdout.contains("only one flow gets through")
    });

    cluster.testnet().heal();
    judge.watch_until("other flows to be found open", || {
        Delays::ask(&cluster.hosts[1]).get(0, 1, "paths") > Some(1.0)
    });
}
