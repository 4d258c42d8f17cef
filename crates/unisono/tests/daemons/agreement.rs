//! Daemons with wrong clocks keep the promise.

use unisono_testkit::SECOND;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::network::{Network, has_ipv6};

fn agree(cluster: Cluster) -> Cluster {
    let cluster = cluster.started();
    cluster.judge().watch(SECOND).report().assert_faultless();
    cluster
}

#[test]
fn over_ipv4() {
    let cluster = agree(Cluster::new(Network::Loopback, 3));
    assert_eq!(cluster.hosts[1].status()["timestamps"], "kernel");
}

#[test]
fn over_ipv6() {
    if !has_ipv6() {
        return eprintln!("skipped: this machine has no IPv6 loopback");
    }
    let cluster = agree(Cluster::new(Network::LoopbackV6, 2));
    assert_eq!(cluster.hosts[1].status()["timestamps"], "kernel");
}

#[test]
fn with_user_stamps() {
    let cluster = Cluster::new(Network::Loopback, 2).configured("network.timestamps = 'user'");
    assert_eq!(agree(cluster).hosts[1].status()["timestamps"], "user");
}

#[test]
fn without_libibverbs_auto_takes_udp_and_says_why() {
    let settings = "network.transport = 'auto'\nrdma.verbs_library = '/nonexistent/verbs.so'";
    let cluster = agree(Cluster::new(Network::Loopback, 2).configured(settings));
    let status = cluster.hosts[1].status();
    assert_eq!(status["transport"], "udp");
    let reason = status["reason"].as_str().unwrap();
    assert!(reason.contains("cannot load /nonexistent"), "{reason}");
}

#[test]
fn a_host_with_another_key_gets_no_time() {
    let mut cluster = Cluster::new(Network::Loopback, 2);
    let other = Cluster::new(Network::Loopback, 1);
    cluster.hosts[1].config = other.config();
    std::fs::copy(cluster.config(), other.config()).unwrap();
    cluster.hosts.iter_mut().for_each(|host| host.start());
    cluster.hosts[0].await_time();
    unisono_testkit::eventually("the root to reject a packet", || {
        let status = cluster.hosts[0].status();
        let rejected = status["packets"]["rejected"].as_object().unwrap();
        (!rejected.is_empty()).then_some(())
    });
    cluster.hosts[1]
        .unisono(&["wait", "--timeout=1s"])
        .refused(&["not synchronized"]);
}
