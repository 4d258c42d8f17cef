//! chronyd as a user of `--chrony-sock`.

use unisono_testkit::chronyd::Chronyd;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::eventually;
use unisono_testkit::network::Network;
use unisono_testkit::truth::Skew;

const INJECTED_NS: i64 = 250_000_000;

#[test]
#[ignore = "needs root, iproute2 and chrony"]
fn chronyd_selects_the_source_and_reports_the_injected_offset() {
    let mut cluster = Cluster::new(Network::Testnet, 2);
    let samples = cluster.hosts[1]
        .directory
        .join("samples")
        .display()
        .to_string();
    cluster.hosts[1].flag(format!("--chrony-sock={samples}"));

    // Cluster time follows the root's clock. The follower's own is a second off, which must not show.
    cluster.hosts[0].skew = Skew::ahead(INJECTED_NS, 0.0);
    let cluster = cluster.started();

    let settings =
        format!("refclock SOCK {samples} refid UNIS poll 0 prefer trust\nport 0\ncmdport 0");
    let chronyd = Chronyd::start(cluster.hosts[1].command("unshare"), &settings);
    let ask = |what| chronyd.ask(what);
    eventually("chronyd to select the source", || {
        ask("sources").starts_with("#,*,UNIS,").then_some(())
    });

    // How far chronyd finds the system clock to be slow.
    let tracking = ask("tracking");
    let offset: f64 = tracking.split(',').nth(4).unwrap().parse().unwrap();
    let error_ns = (offset * 1e9) as i64 - INJECTED_NS;
    println!("chronyd is {error_ns} ns from the injected offset");
    assert!(error_ns.abs() < 1_000_000, "{tracking}");
}
