//! Rates, spacing and the subnet administrator, judged by what the adapter is given.

use serde_json::Value;
use unisono_testkit::adapter::{Fabric, NANOS, Trace};
use unisono_testkit::eventually;
use unisono_testkit::truth::raw_ns;

const ASK: &str = "rdma.query_administrator = true";

/// Waits until a hundred datagrams in a row carry this rate and service level. Gives their instants.
#[track_caller]
fn await_datagrams(trace: &Trace, route: [i64; 2]) -> [i64; 100] {
    eventually("datagrams on the route", || {
        let last = *trace.datagrams().last_chunk()?;
        let on_route = last.iter().all(|datagram| datagram[1..3] == route);
        on_route.then(|| last.map(|[instant, ..]| instant))
    })
}

fn reason_has(words: &str) -> impl Fn(&Value) -> bool {
    move |link| link["rdma"]["path_reason"].to_string().contains(words)
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_burst_on_a_slow_path_is_spaced_and_carries_the_limited_rate() {
    // 5 Gb/s has the code 5, so the limit makes it 2.5 Gb/s.
    let mut fabric = Fabric::new(2, &format!("{ASK}\nrdma.max_rate_enum = 4"));
    fabric.answer(6, 4, 5);
    let trace = fabric.trace(1);
    fabric.start();
    let instants = await_datagrams(&trace, [2, 6]);
    let closest = instants.windows(2).map(|pair| pair[1] - pair[0]).min();
    let link = fabric.await_link(1, |link| link["rdma"]["path_source"] == "administrator");
    // 2.5 Gb/s carries 2 Gb/s of data: 4 ns a byte.
    let on_the_wire = 4 * (unisono_core::wire::PROBE_LEN as i64 + 74);
    assert_eq!(link["rdma"]["burst_gap_ns"], on_the_wire);
    assert_eq!(link["rdma"]["static_rate"], 2);
    println!("closest: {closest:?}");
    assert!(closest.unwrap() >= on_the_wire - 1);
    fabric.judge().watch(1).assert_faultless();
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn probing_starts_without_the_administrator_and_follows_its_records() {
    let mut fabric = Fabric::new(2, &format!("{ASK}\nprobes.mode = 'one-sided'"));
    let (trace, flap) = (fabric.trace(1), raw_ns() + 15 * NANOS);
    fabric.set(1, "FLAP_AT_NS", flap);
    fabric.start();
    fabric.await_link(1, reason_has("did not answer"));
    await_datagrams(&trace, [16, 0]);
    assert_eq!(trace.connections()[0], [16, 0, 1, 14]);

    let mut judge = fabric.judge();
    let mut takes_up = |[level, mtu, rate]: [u8; 3]| {
        fabric.answer(level, mtu, rate);
        eventually("a connection on the new path", || {
            judge.watch(0).pages.assert_promise_kept();
            let wanted = [rate, level, mtu, 19].map(i64::from);
            (trace.connections().last() == Some(&wanted)).then_some(())
        });
        await_datagrams(&trace, [rate.into(), level.into()]);
    };
    takes_up([3, 4, 7]);
    let log = fabric.cluster.hosts[1].log();
    assert_eq!(log.matches("did not answer").count(), 1);
    // Records are renewed only every few minutes, so it is the flap that brings this one.
    takes_up([5, 3, 3]);
    fabric.cluster.hosts[1].await_state("synced");
    assert!(
        fabric.cluster.hosts[1]
            .log()
            .contains("paths come from the subnet administrator")
    );
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn the_limits_apply_to_the_rate_of_the_port() {
    let old = "rdma.use_original_extended_sa_rates_only = true\nrdma.umad_library = '/nonexistent'";
    let mut fabric = Fabric::new(2, &format!("{ASK}\n{old}"));
    // 4x NDR is 400 Gb/s, with the code 21.
    fabric.set_all("SPEED", 128);
    let trace = fabric.trace(1);
    fabric.start();
    await_datagrams(&trace, [18, 0]);
    let link = fabric.await_link(1, reason_has("cannot load libibumad"));
    assert_eq!(link["rdma"]["path_source"], "port");

    Fabric::new(1, "rdma.max_rate_enum = 40").refuses_to_start(0, &["max_rate_enum 40", "2 to 25"]);
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_refused_rate_is_left_out() {
    let mut fabric = Fabric::new(2, &format!("{ASK}\nprobes.mode = 'one-sided'"));
    fabric.set_all("LINK", "roce");
    fabric.set_all("REFUSE", "static-rate");
    fabric.start();
    fabric.judge().watch(1).assert_faultless();
    let link = fabric.await_link(1, reason_has("RoCE has no subnet administrator"));
    assert_eq!(link["rdma"]["static_rate"], Value::Null);
    assert_eq!(link["rdma"]["refused_rate"], 16);
    let log = fabric.cluster.hosts[1].log();
    assert_eq!(log.matches("the driver refuses the rate").count(), 1);
}
