//! The kit's `failures`, with no limit on width or time. benches/failover.rs checks those limits.

use unisono_testkit::SECOND;
use unisono_testkit::failures::{self, Cut, Outcome, Schedule};

const SCHEDULE: Schedule = Schedule {
    settling: SECOND,
    holding: SECOND,
};
/// Far below the distance between any two candidates' system clocks.
const STEP_NS: i64 = 1_000_000;

#[track_caller]
fn assert_smooth(outcome: Outcome) {
    outcome.report.assert_no_step_over(STEP_NS);
    let Outcome {
        victim,
        failover,
        junk_per_second,
        ..
    } = outcome;
    println!("victim: {victim:?}, failover: {failover:?}, junk: {junk_per_second:?}/s");
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_dead_root_is_succeeded_and_rejoins_as_a_follower() {
    assert_smooth(failures::root_dies(SCHEDULE));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_tree_does_without_a_middle_host() {
    assert_smooth(failures::middle_host_dies(SCHEDULE));
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_root_that_is_cut_off_is_succeeded() {
    for cut in [Cut::Both, Cut::Inward, Cut::Outward] {
        assert_smooth(failures::root_is_cut_off(SCHEDULE, cut));
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_follower_that_is_cut_off_holds_over() {
    for cut in [Cut::Both, Cut::Inward, Cut::Outward] {
        assert_smooth(failures::follower_is_cut_off(SCHEDULE, cut));
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn thirty_percent_loss_stops_nothing() {
    assert_smooth(failures::packets_are_lost(SCHEDULE));
}

#[test]
#[ignore = "needs root and iproute2"]
fn junk_is_counted_and_dropped() {
    assert_smooth(failures::root_is_flooded(SCHEDULE));
}
