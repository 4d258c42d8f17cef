//! Two-way and one-sided probing, and calibration.

use unisono_testkit::adapter::{Fabric, NANOS};
use unisono_testkit::eventually;
use unisono_testkit::truth::raw_ns;

const ONE_SIDED: &str = "probes.mode = 'one-sided'";

fn keeps_the_promise_across_a_wrap(mode: &str, link: &str) {
    let mut fabric = Fabric::new(3, &format!("probes.mode = '{mode}'"));
    fabric.set_all("LINK", link);
    let last_wrap = fabric.wrap_from(raw_ns() + 8 * NANOS);
    fabric.start();
    let mut judge = fabric.judge();
    let before = fabric.counters[0].at(raw_ns());
    judge.watch_until(last_wrap + 3 * NANOS).assert_faultless();
    assert!(
        fabric.counters[0].at(raw_ns()) < before,
        "the wrap was missed"
    );
    for place in 1..3 {
        let link = fabric.await_link(place, |link| link["rdma"]["mode"] == mode);
        assert_eq!(link["timestamps"], "hardware");
        let status = fabric.cluster.hosts[place].status();
        assert_eq!(status["state"], "synced");
        assert_eq!(status["packets"]["alarms"], 0);
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn two_way_probing_keeps_the_promise_across_a_wrap() {
    keeps_the_promise_across_a_wrap("two-way", "ib");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn one_sided_probing_keeps_the_promise_across_a_wrap() {
    keeps_the_promise_across_a_wrap("one-sided", "roce");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn calibration_finds_the_delay_of_acknowledgements() {
    let mut fabric = Fabric::new(2, "probes.mode = 'calibrate'");
    fabric.set_all("RC_EXTRA_NS", 4000);
    fabric.start();
    fabric.judge().watch(2).assert_faultless();
    // Loose enough for any load, and tight enough to catch a wrong sign or factor.
    fabric.await_link(1, |link| {
        let measured = link["rdma"]["measured_rc_compensation_ns"].as_i64();
        measured.is_some_and(|nanos| (3600..4400).contains(&nanos))
    });
    let text = fabric.cluster.hosts[1].unisono(&["status"]).stdout;
    println!("{text}");
    assert!(text.contains("set `rc_compensation_ns = "));
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_wrong_compensation_breaks_no_promise() {
    let mut fabric = Fabric::new(2, &format!("{ONE_SIDED}\nprobes.rc_compensation_ns = 9000"));
    fabric.start();
    fabric.judge().watch(2).assert_faultless();
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn modes_that_need_hardware_stamps_are_refused_without_them() {
    for mode in ["one-sided", "calibrate"] {
        let mut fabric = Fabric::new(2, &format!("probes.mode = '{mode}'"));
        fabric.set(0, "REFUSE", "timestamp-cq");
        fabric.refuses_to_start(0, &[mode, "hardware stamps", "refuses timestamped queues"]);
        fabric.cluster.hosts[1].flag("--transport=udp");
        fabric.refuses_to_start(1, &[mode, "the transport is set to udp"]);
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn failed_connections_are_replaced_at_a_limited_rate() {
    let mut fabric = Fabric::new(2, ONE_SIDED);
    fabric.set(1, "RC_LIFE_NS", NANOS / 2);
    let (trace, began) = (fabric.trace(1), raw_ns());
    fabric.start();
    let mut judge = fabric.judge();
    let earlier = trace.connections().len();
    eventually("three more connections", || {
        judge.watch(1).assert_promise_kept();
        (trace.connections().len() >= earlier + 3).then_some(())
    });
    let (made, seconds) = (trace.connections().len(), (raw_ns() - began) / NANOS);
    assert!(made as i64 <= 2 * seconds, "{made} in {seconds} s");
    fabric.cluster.hosts[1].await_state("synced");
    assert!(
        fabric.cluster.hosts[1]
            .log()
            .contains("no reliable connection")
    );
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn one_sided_probing_outlives_a_restart_of_either_end() {
    let mut fabric = Fabric::new(2, ONE_SIDED);
    let trace = fabric.trace(1);
    fabric.start();
    for place in [1, 0] {
        let earlier = trace.connections().len();
        fabric.cluster.hosts[place].restart();
        eventually("a new connection", || {
            (trace.connections().len() > earlier).then_some(())
        });
        fabric.await_link(1, |link| link["round_trip_ns"].is_i64());
        fabric.cluster.hosts[1].await_state("synced");
        fabric.judge().watch(1).assert_promise_kept();
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_ping_is_two_way_and_neither_end_warns_of_that() {
    let mut fabric = Fabric::new(5, &format!("{ONE_SIDED}\nprobes.rate = 100"));
    fabric.start();
    let hosts = &fabric.cluster.hosts;
    let ping = hosts[3].unisono(&["ping", "h4", "--timeout=30s"]);
    assert!(ping.succeeded().stdout.contains("forward"));
    for log in hosts[3..].iter().map(|host| host.log()) {
        assert!(!log.contains("two-way"), "{log}");
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_star_too_wide_for_one_sided_probing_is_refused() {
    let wide = "hosts = ['h0=127.0.0.1', 'n[1-769]']\nlayout.shape = 'star'";
    let fabric = Fabric::new(1, &format!("{ONE_SIDED}\n{wide}"));
    fabric.refuses_to_start(0, &["at most 768 links", "has 769"]);
}
