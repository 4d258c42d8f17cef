//! Congestion and loss in one direction, as a third host reports them.

use std::process::Stdio;
use std::thread::sleep;

use unisono_testkit::SECOND;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::Process;
use unisono_testkit::delays::Delays;
use unisono_testkit::network::Network;

#[test]
#[ignore = "needs root, iproute2, iperf3 and nftables"]
fn congestion_and_loss_show_in_their_own_direction_alone() {
    let cluster = Cluster::new(Network::Testnet, 5)
        .configured("failover.candidates = 1")
        .started();
    let (testnet, ip) = (cluster.testnet(), |place: usize| {
        cluster.hosts[place].address.ip()
    });
    // Each sender has its own count of losses, so both kinds are tried: a parent's and a child's.
    let one_in = |every, from, to| {
        format!(
            "ip saddr {} ip daddr {} numgen inc mod {every} == 0",
            ip(from),
            ip(to)
        )
    };
    testnet.drop_packets(&[one_in(10, 2, 0), one_in(5, 0, 3)]);
    // The rig counts from 1: h2 floods h4.
    let mut congest = testnet.rig();
    let congest = congest
        .args(["congest", "11", "3", "5"])
        .stdout(Stdio::null());
    let mut congestion = Process(congest.spawn().unwrap());
    sleep(11 * SECOND);
    let table = Delays::ask(&cluster.hosts[1]);
    assert_eq!(congestion.wait(), Some(0));
    testnet.heal();

    let p99 = |from, to| table.figure(from, to, "p99_ns");
    let (into, out) = (p99(0, 4), p99(4, 0));
    println!("p99 into the congested host {into} ns, out of it {out} ns");
    assert!(into > 1e6 && out < into / 10.0, "{table}");
    for (from, to, injected) in [(2, 0, 0.1), (0, 2, 0.0), (0, 3, 0.2), (3, 0, 0.0)] {
        let loss = table.figure(from, to, "loss");
        println!("loss from h{from} to h{to}: {loss:.4}, injected {injected}");
        assert!((loss - injected).abs() <= 0.02, "{table}");
    }
}
