//! What competes with the clocks for the CPU or the network.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use unisono_testkit::SECOND;
use unisono_testkit::command::Process;
use unisono_testkit::network::Testnet;

use crate::figures::Case;
use crate::hosts::{LEAF, ROOT};

const BUSY_LOOPS: usize = 4;
/// The rig's congestion takes this long to build up.
const LEAD: Duration = SECOND;
/// The host that sends the congesting traffic. The rig counts from 1.
const SOURCE: &str = "2";

/// Runs `trial`, which lasts `duration`, under the load of `case`.
pub fn under<T>(case: Case, net: &Testnet, duration: Duration, trial: impl FnOnce() -> T) -> T {
    let congested: &[usize] = match case {
        Case::Closnet | Case::Idle | Case::Alone => return trial(),
        Case::Busy => return beside_busy_loops(trial),
        Case::OneWay => &[LEAF],
        Case::BothWays => &[LEAF, ROOT],
    };
    let seconds = (duration + LEAD).as_secs() + 1;
    let mut rig = net.rig();
    rig.args(["congest", &seconds.to_string(), SOURCE])
        .args(congested.iter().map(|place| (place + 1).to_string()))
        .stdout(Stdio::null());
    let mut congestion = Process(rig.spawn().unwrap());
    thread::sleep(LEAD);
    let result = trial();
    assert_eq!(congestion.wait(), Some(0), "the congestion failed");
    result
}

fn beside_busy_loops<T>(trial: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        for _ in 0..BUSY_LOOPS {
            // No `spin_loop`: its pause would leave the core to a sibling thread.
            #[allow(clippy::missing_spin_loop)]
            scope.spawn(|| while !stopped.load(Ordering::Relaxed) {});
        }
        trial()
    })
}
