//! More daemons than the machine has CPU time for. benches/stress.rs runs 200 optimized ones.

use unisono_testkit::SECOND;
use unisono_testkit::sickness::crowd;

#[test]
#[ignore = "needs every core"]
fn a_crowd_of_daemons_gets_time_and_floods_no_log() {
    let _turn = crate::take_turn();
    let run = crowd(80, 10 * SECOND);
    assert!(run.longest_log < 200, "{} lines", run.longest_log);
}
