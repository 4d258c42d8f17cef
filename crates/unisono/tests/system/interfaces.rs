//! Addresses and interfaces that come late, go and return.

use unisono_testkit::cluster::Cluster;
use unisono_testkit::network::{Network, run_in_namespace};
use unisono_testkit::{SECOND, eventually};

const ADDRESS: &str = "10.77.0.2/24 dev eth0";

#[track_caller]
fn ip(namespace: &str, words: &str) {
    run_in_namespace(namespace, "ip", words);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_daemon_waits_for_its_address() {
    let mut cluster = Cluster::new(Network::Testnet, 2);
    let namespace = cluster.testnet().namespace(1);
    ip(&namespace, &format!("addr del {ADDRESS}"));
    cluster.hosts.iter_mut().for_each(|host| host.start());
    let late = &mut cluster.hosts[1];
    eventually("a warning", || late.log().find("10.77.0.2 is not ready"));
    ip(&namespace, &format!("addr add {ADDRESS}"));
    late.await_time();
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_named_interface_that_is_made_anew_is_used_again() {
    let mut cluster = Cluster::new(Network::Testnet, 2);
    cluster.hosts[1].flag("--device=eth0");
    let cluster = cluster.started();
    let net = cluster.testnet();
    let (mut judge, own, switch) = (cluster.judge(), net.namespace(1), net.switch());
    ip(&own, "link del eth0");
    cluster.hosts[1].await_state("holdover");
    assert!(
        cluster.hosts[1].status()["warnings"]
            .to_string()
            .contains("eth0 is gone")
    );
    ip(
        &switch,
        &format!("link add p2 type veth peer name eth0 netns {own}"),
    );
    ip(&switch, "link set p2 master br0 up");
    // The daemon sees the interface before that has its address.
    judge.watch(SECOND);
    ip(&own, &format!("addr add {ADDRESS}"));
    ip(&own, "link set eth0 up");
    cluster.await_root(&mut judge, &[0, 1]);
    judge.report().assert_uninterrupted();
}
