//! Routes that are blocked one way, translated, or give no stamps.

use unisono_testkit::SECOND;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::host::Host;
use unisono_testkit::network::{Network, run_in_namespace};

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_blocked_direction_is_named_where_packets_still_arrive() {
    for (hearing, deaf) in [(0, 1), (1, 0)] {
        let mut cluster = Cluster::new(Network::Testnet, 2);
        let blocked = format!("ip daddr {}", cluster.hosts[deaf].address.ip());
        cluster.testnet().drop_packets(&[blocked]);
        cluster.hosts.iter_mut().for_each(Host::start);
        let host = &cluster.hosts[hearing];
        host.await_warning(&format!("packets from h{deaf} arrive, but none reaches it"));
        let doctor = host.unisono(&["doctor"]);
        assert_eq!(doctor.code, Some(1));
        assert!(doctor.stdout.contains("firewall"), "{}", doctor.stdout);

        cluster.testnet().heal();
        cluster.hosts[1].await_time();
        let warnings = || cluster.hosts[hearing].status()["warnings"].to_string();
        unisono_testkit::eventually("the warning to end", || {
            (!warnings().contains("blocked")).then_some(())
        });
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn both_ends_warn_of_nat() {
    let mut cluster = Cluster::new(Network::Testnet, 2);
    let net = cluster.testnet();
    // The second host's packets leave from another address, and its listed one is out of reach.
    run_in_namespace(&net.namespace(1), "ip", "addr add 10.77.0.99/24 dev eth0");
    let rule = "table ip nat { chain out { type nat hook postrouting priority 100; meta l4proto udp snat to 10.77.0.99 random; }; }";
    run_in_namespace(&net.namespace(1), "nft", rule);
    run_in_namespace(
        &net.namespace(0),
        "ip",
        "neigh add 10.77.0.2 lladdr 02:00:00:00:00:01 dev eth0",
    );
    cluster.hosts.iter_mut().for_each(Host::start);
    cluster.hosts[0].await_warning("packets from h1 come from 10.77.0.99");
    cluster.hosts[1].await_warning("NAT");
}

#[test]
#[ignore = "needs root, iproute2 and macvlan"]
fn a_peer_behind_macvlan_gets_time_beside_peers_that_have_kernel_stamps() {
    let mut cluster = Cluster::new(Network::Testnet, 3).configured("failover.candidates = 1");
    let [root, peer] = [0, 2].map(|place| cluster.testnet().namespace(place));
    // Packets between two macvlans of one parent never reach a driver that stamps.
    for (namespace, words) in [
        (&root, "link add mv0 link eth0 type macvlan mode bridge"),
        (&root, "link add mv1 link eth0 type macvlan mode bridge"),
        (&root, &format!("link set mv1 netns {peer}")),
        (&root, "link set mv0 up"),
        (&root, "route add 10.77.0.3/32 dev mv0 src 10.77.0.1"),
        (&peer, "link set mv1 up"),
        (&peer, "route add 10.77.0.1/32 dev mv1 src 10.77.0.3"),
    ] {
        run_in_namespace(namespace, "ip", words);
    }
    cluster = cluster.started();
    let mut judge = cluster.judge();
    judge.watch_until("the third host to follow the root", || {
        cluster.hosts[2]
            .try_status()
            .is_some_and(|it| it["depth"] == 1)
    });
    cluster.hosts[0].await_warning("the route to h2 gives no send stamps");
    judge.watch(SECOND).report().assert_faultless();
    assert_eq!(cluster.hosts[1].status()["timestamps"], "kernel");
}
