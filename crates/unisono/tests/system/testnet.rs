//! Daemons on hosts of their own, across a bridge. benches/accuracy.rs has the accuracy targets.

use std::path::Path;

use unisono_api::config::Config;
use unisono_testkit::SECOND;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::network::Network;

fn judged(count: usize, layout: &str, seconds: u32) -> Cluster {
    let cluster = Cluster::with_layout(Network::Testnet, count, layout).started();
    let report = cluster.judge().watch(seconds * SECOND).report();
    report.assert_faultless();
    cluster
}

#[test]
#[ignore = "needs root and iproute2"]
fn five_in_a_star_keep_the_promise_in_little_memory() {
    // Long enough to fill the longest window.
    let cluster = judged(5, "auto", 18);
    for host in &cluster.hosts {
        // Only heap and stacks count, since a debug build has more code. The benchmark limits the total.
        let heap = host.usage().anonymous_bytes;
        assert!(heap < 1_700_000, "{} has {heap} bytes", host.name);
        assert_eq!(host.status()["timestamps"], "kernel");
    }
    let namespace = Path::new("/run/netns").join(cluster.testnet().namespace(0));
    assert!(namespace.exists());
    drop(cluster);
    assert!(!namespace.exists());
}

#[test]
#[ignore = "needs root and iproute2"]
fn thirteen_in_a_tree_keep_the_promise() {
    let cluster = judged(13, "tree", 8);
    let roster = Config::load(&cluster.config()).unwrap().roster;
    for (host, (_, seat)) in cluster.hosts.iter().zip(roster.seats()).skip(1) {
        // A host that was starved of the CPU may be on its backup for a moment.
        let parent = roster.name(seat.parent.unwrap());
        unisono_testkit::eventually(&format!("{} to follow {parent}", host.name), || {
            (host.status()["parent"] == parent).then_some(())
        });
    }
    assert_eq!(cluster.hosts[12].status()["depth"], 2);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_mesh_keeps_the_promise() {
    let cluster = judged(6, "mesh", 8);
    // In a tree, this leaf would have only its parent and its backup.
    let status = cluster.hosts[5].status();
    assert!(status["links"].as_array().unwrap().len() > 2, "{status}");
}
