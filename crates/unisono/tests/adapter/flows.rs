//! The search for the shortest path, judged by the LIDs and source ports that the adapter sends with.

use itertools::Itertools;
use unisono_testkit::adapter::{Fabric, Trace};
use unisono_testkit::eventually;

/// Far more than the modeled jitter, so that the order of the spines is never in doubt.
const SPINE_NS: i64 = 20_000;

fn flows(trace: &Trace) -> Vec<i64> {
    Vec::from_iter(trace.datagrams().iter().map(|&[.., flow]| flow))
}

/// Waits until the follower's round trip is that of the shortest spine, and its flows are these.
fn finds_the_shortest(mut fabric: Fabric, wanted: Vec<i64>) {
    fabric.set_all("SPINES", 4);
    fabric.set_all("SPINE_NS", SPINE_NS);
    let trace = fabric.trace(1);
    fabric.start();
    let mut judge = fabric.judge();
    fabric.await_link(1, |link| {
        let is_settled = |way: &str| {
            let spread = link[way]["path_spread_ns"].as_i64().unwrap_or(0);
            link[way]["paths"] == wanted.len()
                && spread > 5 * SPINE_NS / 2
                && link[way]["p50_ns"].as_i64() < Some(SPINE_NS / 2)
        };
        is_settled("outbound") && is_settled("inbound")
    });
    eventually("every flow on the wire", || {
        let seen = flows(&trace).into_iter().sorted().dedup();
        seen.eq(wanted.iter().copied()).then_some(())
    });
    judge.watch(1).assert_faultless();
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn on_infiniband_each_lid_of_the_peer_is_tried() {
    let mut fabric = Fabric::new(2, "");
    fabric.set_all("LMC", 2);
    // In the model, neither base LID leads over the shortest spine.
    fabric.set(0, "LID", 4);
    fabric.set(1, "LID", 8);
    finds_the_shortest(fabric, vec![4, 5, 6, 7]);
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn on_roce_each_flow_label_gives_a_source_port() {
    let mut fabric = Fabric::new(2, "");
    fabric.set_all("LINK", "roce");
    finds_the_shortest(fabric, (0xc001..=0xc080).collect());
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_port_with_one_lid_and_a_one_sided_link_have_one_flow() {
    for (link_layer, settings) in [("ib", ""), ("roce", "probes.mode = 'one-sided'")] {
        let mut fabric = Fabric::new(2, settings);
        fabric.set_all("LINK", link_layer);
        let trace = fabric.trace(1);
        fabric.start();
        fabric.await_link(1, |link| link["outbound"]["paths"] == 1);
        assert_eq!(flows(&trace).iter().dedup().count(), 1);
    }
}
