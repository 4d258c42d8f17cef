//! The judge can fail: it is shown real daemons' reads, each time with one lie.

use std::sync::atomic::{AtomicU64, Ordering};

use unisono_client::{Error, Time};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::judge::Judge;
use unisono_testkit::network::Network;
use unisono_testkit::report::Report;
use unisono_testkit::truth::Skew;

const HOUR_NS: i64 = 3_600_000_000_000;

/// Judges the root against its own page, passed through `lie` with the number of the read.
fn judged(cluster: &Cluster, lie: fn(Time, u64) -> Result<Time, Error>) -> Report {
    let (mut judge, clock) = (cluster.judge(), cluster.hosts[0].clock());
    let count = AtomicU64::new(0);
    judge.add("liar", move || {
        lie(clock.now()?, count.fetch_add(1, Ordering::Relaxed))
    });
    one_round(judge)
}

fn one_round(mut judge: Judge) -> Report {
    judge.round();
    judge.report()
}

fn shifted(time: Time, by: i64) -> Time {
    Time {
        earliest_ns: time.earliest_ns + by,
        estimate_ns: time.estimate_ns + by,
        latest_ns: time.latest_ns + by,
        ..time
    }
}

#[track_caller]
fn assert_fault(report: &Report, words: &str) {
    let faults = report.faults();
    let found = faults.iter().any(|fault| fault.contains(words));
    assert!(found, "no {words:?} in {faults:#?}");
}

#[test]
fn every_kind_of_lie_is_caught() {
    let cluster = Cluster::new(Network::Loopback, 1).started();
    judged(&cluster, |time, _| Ok(time)).assert_faultless();

    let behind = judged(&cluster, |time, _| Ok(shifted(time, -HOUR_NS)));
    assert_fault(&behind, "before an earlier read on h0");
    let error = behind.hosts[1].errors.percentile(50).unwrap();
    assert!(error.abs_diff(HOUR_NS) < 1_000_000_000, "{error}");

    let ahead = judged(&cluster, |time, _| Ok(shifted(time, HOUR_NS)));
    assert_fault(&ahead, "before an earlier read on liar");

    let backward = judged(&cluster, |mut time, count| {
        time.estimate_ns -= HOUR_NS * count as i64;
        time.earliest_ns = time.earliest_ns.min(time.estimate_ns);
        Ok(time)
    });
    assert_fault(&backward, "went back");

    let outside = judged(&cluster, |mut time, _| {
        time.estimate_ns = time.latest_ns + 1;
        Ok(time)
    });
    assert_fault(&outside, "outside");

    let astray = judged(&cluster, |mut time, _| {
        time.timeline ^= 1;
        Ok(time)
    });
    assert_fault(&astray, "2 timelines");

    assert_fault(&judged(&cluster, |_, _| Err(Error::Expired)), "expired");

    let (mut judge, clock) = (cluster.judge(), cluster.hosts[0].clock());
    let count = AtomicU64::new(0);
    judge.add("liar", move || {
        let hours = count.fetch_add(1, Ordering::Relaxed) as i64;
        clock.now().map(|time| shifted(time, hours * HOUR_NS))
    });
    judge.round();
    let stepping = one_round(judge);
    assert!(stepping.hosts[0].step_ns < 1_000_000 && stepping.hosts[1].step_ns > HOUR_NS);

    // The root follows the clock that it was given, and not this machine's.
    let mut judge = cluster.judge();
    judge.system_clock = Skew::default();
    assert_fault(&one_round(judge), "far from the founders' system clock");
}
