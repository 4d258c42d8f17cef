//! Adapters and fabrics that misbehave.

use unisono_testkit::SECOND;
use unisono_testkit::adapter::{Fabric, NANOS};
use unisono_testkit::truth::raw_ns;

const AUTO: &str = "network.transport = 'auto'";

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_second_of_ticks_is_a_second_even_after_a_year_at_a_gigahertz() {
    let mut fabric = Fabric::new(2, "");
    let old = &mut fabric.counters[1];
    (old.khz, old.bits, old.zero_at) = (1_000_000, 63, -365 * 86_400 * NANOS);
    fabric.start();
    let mut judge = fabric.judge();
    let began = raw_ns();
    judge.watch(2).assert_faultless();
    for (host, counter) in fabric.cluster.hosts.iter().zip(&fabric.counters) {
        let (clock, first) = (host.clock(), counter.at(began));
        let convert = |ticks| clock.adapter_to_cluster(ticks).unwrap().estimate_ns;
        let second = convert(first + counter.khz as u64 * 1000) - convert(first);
        // The oscillators are tens of ppm off.
        assert!((second - NANOS).abs() < NANOS / 1000, "{second}");
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_clock_a_thousand_times_faster_than_its_claim_is_refused() {
    let mut fabric = Fabric::new(2, "");
    fabric.set(1, "CLAIMED_KHZ", 156);
    fabric.start();
    fabric
        .cluster
        .judge()
        .watch(SECOND)
        .report()
        .assert_faultless();
    let host = &fabric.cluster.hosts[1];
    assert_eq!(host.status()["timestamps"], "user");
    assert!(host.status()["reason"].to_string().contains("156 kHz"));
    assert!(
        host.clock()
            .adapter_to_cluster(fabric.counters[1].at(raw_ns()))
            .is_err()
    );

    let mut fabric = Fabric::new(2, "probes.mode = 'one-sided'");
    fabric.set(1, "CLAIMED_KHZ", 156);
    fabric.refuses_to_start(1, &["one-sided", "156 kHz"]);
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_device_without_timestamped_queues_runs_on_lesser_stamps_with_a_wider_bound() {
    let mut fabric = Fabric::new(3, "");
    fabric.set(2, "REFUSE", "timestamp-cq");
    fabric.start();
    fabric
        .cluster
        .judge()
        .watch(3 * SECOND)
        .report()
        .assert_faultless();
    let [sound, lesser] = [1, 2].map(|place| fabric.cluster.hosts[place].status());
    assert_eq!(sound["timestamps"], "hardware");
    assert_eq!(lesser["timestamps"], "user");
    assert!(
        lesser["reason"]
            .to_string()
            .contains("refuses timestamped queues")
    );
    assert!(
        fabric.cluster.hosts[2]
            .log()
            .contains("refuses timestamped queues")
    );
    unisono_testkit::eventually("a wider bound", || {
        let [sound, lesser] = [1, 2].map(|place| fabric.cluster.hosts[place].status());
        let wider = |path| Some(lesser.pointer(path)?.as_i64()? > sound.pointer(path)?.as_i64()?);
        (wider("/bound_ns")? && wider("/links/0/round_trip_ns")?).then_some(())
    });
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_link_flap_that_moves_the_gid_is_survived() {
    for mode in ["two-way", "one-sided"] {
        let mut fabric = Fabric::new(3, &format!("probes.mode = '{mode}'"));
        fabric.set_all("LINK", "roce");
        fabric.set_all("GID_HOLES", 1);
        for place in 0..3 {
            fabric.set(place, "IP", format!("2001:db8::1:{}", place + 1));
        }
        // The parent's link flaps first, then a child's.
        let flap = raw_ns() + 5 * NANOS;
        fabric.set(0, "FLAP_AT_NS", flap);
        fabric.set(2, "FLAP_AT_NS", flap + 2 * NANOS);
        fabric.start();
        let mut judge = fabric.judge();
        judge.watch_until(flap + 4 * NANOS).assert_promise_kept();
        let (flapped, hosts) = (flap + 3 * NANOS, &fabric.cluster.hosts);
        for host in &hosts[1..] {
            unisono_testkit::eventually("a confirmation after the flaps", || {
                let (now, status) = (raw_ns(), host.status());
                (status["state"] == "synced" && now - status["age_ns"].as_i64()? > flapped)
                    .then_some(())
            });
        }
        fabric.judge().watch(1).assert_faultless();
        fabric.await_link(2, |link| link["rdma"]["mode"] == mode);
        assert!(hosts[2].log().contains("ports changed"));
    }
}

fn falls_back_to_udp(fault: &str, value: i64) {
    let mut fabric = Fabric::new(2, AUTO);
    fabric.set_all(fault, value);
    fabric.start();
    fabric
        .cluster
        .judge()
        .watch(SECOND)
        .report()
        .assert_faultless();
    let host = &fabric.cluster.hosts[1];
    assert_eq!(host.status()["transport"], "udp");
    assert!(
        host.status()["reason"]
            .to_string()
            .contains("no probe came through")
    );
    host.await_warning("using UDP meanwhile");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn auto_falls_back_to_udp_when_rdma_carries_nothing() {
    falls_back_to_udp("LOSS", 1);
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_route_that_never_resolves_does_not_block_the_daemon() {
    falls_back_to_udp("ROUTE_NS", 3600 * NANOS);
}
