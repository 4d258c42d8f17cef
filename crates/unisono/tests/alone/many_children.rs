//! Many daemons on the modeled adapter.

use unisono_testkit::adapter::Fabric;

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_parent_serves_seventy_one_sided_children() {
    let _turn = crate::take_turn();
    let slow = "layout.shape = 'star'
        failover.candidates = 1
        history.retention = '0s'
        adapter.read_interval = '20ms'
        probes = { mode = 'one-sided', burst = 1, rate = 16, backup_rate = 8 }";
    let mut fabric = Fabric::new(71, slow);
    fabric.start();
    fabric.await_link(70, |link| link["rdma"]["mode"] == "one-sided");
    assert!(!fabric.cluster.hosts[0].log().contains("no room"));
}
