//! Congestion and loss in one direction, as a third host reports them.

use std::process::Stdio;
use std::thread::sleep;

use serde_json::Value;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::Process;
use unisono_testkit::network::Network;
use unisono_testkit::{SECOND, eventually};

fn figure(table: &Value, from: &str, to: &str, key: &str) -> f64 {
    let mut links = table["links"].as_array().unwrap().iter();
    let link = links.find(|link| link["from"] == from && link["to"] == to);
    let figure = link.and_then(|link| link[key].as_f64());
    figure.unwrap_or_else(|| panic!("no {key} from {from} to {to}: {table}"))
}

#[test]
#[ignore = "needs root, iproute2, iperf3 and nftables"]
fn congestion_and_loss_show_in_their_own_direction_alone() {
    let cluster = Cluster::new(Network::Testnet, 5)
        .configured("failover.candidates = 1")
        .started();
    let (testnet, ip) = (cluster.testnet(), |place: usize| {
        cluster.hosts[place].address.ip()
    });
    // Each recipient has its own count of losses, so both kinds are tried: a parent's and a child's.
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
    let table = eventually("a complete table of delays", || {
        let outcome = cluster.hosts[1].unisono(&["delays", "--json"]);
        (outcome.code == Some(0)).then(|| outcome.json())
    });
    assert_eq!(congestion.wait(), Some(0));
    testnet.heal();

    let p99 = |from, to| figure(&table, from, to, "p99_ns");
    let (into, out) = (p99("h0", "h4"), p99("h4", "h0"));
    println!("p99 into the congested host {into} ns, out of it {out} ns");
    assert!(into > 1e6 && out < into / 10.0, "{table}");
    for (from, to, injected) in [
        ("h2", "h0", 0.1),
        ("h0", "h2", 0.0),
        ("h0", "h3", 0.2),
        ("h3", "h0", 0.0),
    ] {
        let loss = figure(&table, from, to, "loss");
        println!("loss from {from} to {to}: {loss:.4}, injected {injected}");
        assert!((loss - injected).abs() <= 0.02, "{table}");
    }
}
