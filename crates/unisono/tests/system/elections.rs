//! Elections among real daemons on rigs/testnet.

use std::fs;

use unisono_testkit::SECOND;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;

fn is_root(host: &Host) -> bool {
    (host.try_status()).is_some_and(|status| {
        status["state"] == "synced"
            && status["root"] == host.name.as_str()
            && status["age_ns"].as_i64() < Some(500_000_000)
    })
}

#[test]
#[ignore = "needs root"]
fn a_candidate_that_lost_its_vote_makes_no_second_root() {
    // The long timeout keeps the successor in place while it is cut off, however slow this machine is.
    let mut cluster = Cluster::new(Network::Testnet, 3)
        .configured("failover.election_timeout = '3s'")
        .started();
    let mut judge = cluster.judge();
    let old = cluster.await_root(&mut judge, &[0, 1, 2]).place;
    cluster.hosts[old].kill();
    let others = [(old + 1) % 3, (old + 2) % 3];
    let successor = cluster.await_root(&mut judge, &others).place;
    let voter = 3 - old - successor;

    let ips = [0, 1, 2].map(|place| cluster.hosts[place].address.ip());
    let cut = |one: usize| {
        let pair = format!("{{ {}, {} }}", ips[one], ips[successor]);
        format!("ip saddr {pair} ip daddr {pair}")
    };
    cluster.testnet().drop_packets(&[cut(old), cut(voter)]);
    cluster.hosts[voter].kill();
    fs::remove_dir_all(cluster.hosts[voter].state_dir()).unwrap();
    cluster.hosts[voter].start();
    cluster.hosts[old].start();
    // The voter is a new one, so these two are no majority.
    cluster.hosts[old].await_warning("no root can be elected");
    judge.watch(4 * SECOND);
    assert!(![old, voter].iter().any(|&it| is_root(&cluster.hosts[it])));
    cluster.testnet().heal();

    cluster.await_root(&mut judge, &[0, 1, 2]);
    judge.watch(SECOND).report().assert_uninterrupted();
    assert_eq!(cluster.hosts.iter().filter(|host| is_root(host)).count(), 1);
}
