//! The upgrade from the last release: every daemon is restarted within 30 s, and readers notice nothing.
//!
//! The two builds need not understand each other's packets. The timeline survives in the hosts'
//! restart state, and readers hold over until their host hears from a root again.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, TryRecvError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use unisono_testkit::build::c_library;
use unisono_testkit::c_reader::CReader;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::succeed;
use unisono_testkit::judge::Judge;
use unisono_testkit::network::Network;
use unisono_testkit::report::Report;
use unisono_testkit::{SECOND, checkout, program};

const ALL: [usize; 5] = [0, 1, 2, 3, 4];
/// From one restart to the next, so that the five take 28 s.
const PAUSE: Duration = Duration::from_secs(7);
/// Far below the distance between any two candidates' system clocks.
const STEP_NS: i64 = 1_000_000;

/// The directory of that release's `unisono` and `libunisono.so`.
fn last_release() -> PathBuf {
    let build = || {
        let script = checkout().join("scripts/build-last-release");
        succeed(&mut Command::new(script)).trim_end().into()
    };
    std::env::var_os("UNISONO_LAST_RELEASE").map_or_else(build, PathBuf::from)
}

/// Reads every host through both libraries. `root` founded the timeline, on its system clock.
fn judge_of_both(cluster: &Cluster, root: usize, [old, new]: [&Path; 2]) -> Judge {
    let mut judge = Judge::new(cluster.hosts[root].skew);
    judge.root = root;
    for (build, library) in [("old", old), ("new", new)] {
        for host in &cluster.hosts {
            let reader = CReader::open(library, &host.run_dir());
            let read = move || reader.now().map_err(|code| format!("result code {code}"));
            judge.add(&format!("{} {build}", host.name), read);
        }
    }
    judge
}

/// The judge has a thread of its own, so that it also reads while `work` waits for a process.
fn judged_during(mut judge: Judge, work: impl FnOnce()) -> Report {
    thread::scope(|scope| {
        let (working, done) = mpsc::channel::<()>();
        let watcher = scope.spawn(move || {
            while done.try_recv() == Err(TryRecvError::Empty) {
                judge.watch(SECOND / 10);
            }
            judge.report()
        });
        work();
        drop(working);
        watcher.join().unwrap()
    })
}

/// `order` lists the hosts to restart, given the root.
fn upgrade(order: fn(usize) -> [usize; 5]) {
    let (old, new_library) = (last_release(), c_library());
    let mut cluster =
        Cluster::of_program(&old.join("unisono"), Network::Loopback, ALL.len(), "auto").started();
    let before = ALL.map(|place| cluster.hosts[place].await_state("synced").json());
    let timeline = before[0]["timeline"].as_u64().unwrap();
    let is_root = |&place: &usize| before[0]["root"] == cluster.hosts[place].name.as_str();
    let root = ALL.into_iter().find(is_root).unwrap();
    let judge = judge_of_both(&cluster, root, [&old.join("libunisono.so"), &new_library]);

    let report = judged_during(judge, || {
        let first = Instant::now() + 3 * SECOND;
        for (turn, place) in (0..).zip(order(root)) {
            sleep((first + turn * PAUSE).saturating_duration_since(Instant::now()));
            let host = &mut cluster.hosts[place];
            assert_eq!(host.stop(), Some(0));
            host.program = program().into();
            host.start();
        }
        cluster.await_root(&mut cluster.judge(), &ALL);
        sleep(3 * SECOND);
    });
    report.assert_faultless();
    report.assert_no_step_over(STEP_NS);
    assert_eq!(Vec::from_iter(report.timelines), [timeline]);
    for host in &cluster.hosts {
        let status = host.await_state("synced").json();
        assert_eq!(status["timeline"], timeline, "{status}");
    }
}

#[test]
#[ignore = "needs git and the whole history, and builds the last release"]
fn the_timeline_survives_if_the_root_goes_first() {
    upgrade(|root| ALL.map(|turn| (root + turn) % ALL.len()));
}

#[test]
#[ignore = "needs git and the whole history, and builds the last release"]
fn the_timeline_survives_if_the_root_goes_last() {
    upgrade(|root| ALL.map(|turn| (root + ALL.len() - 1 - turn) % ALL.len()));
}
