//! The Go and C readers take turns on the pages of running daemons.

use std::cell::{Cell, RefCell};
use std::fs;
use std::process::Command;

use unisono_testkit::build::c_library;
use unisono_testkit::c_reader::CReader;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::host::Host;
use unisono_testkit::judge::Judge;
use unisono_testkit::network::Network;
use unisono_testkit::{SECOND, eventually};

use super::probe::{GO, Probe};

const ALL: [usize; 3] = [0, 1, 2];
const CLOCKSOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

fn go_reader(command: &mut Command, host: &Host) -> Probe {
    let mut probe = Probe::start(command);
    probe.open(&host.run_dir()).unwrap();
    probe
}

/// The judge takes the two for one reader, so no estimate of either may be below the other's last.
fn add_both(judge: &mut Judge, host: &Host, go: Probe) {
    let c = CReader::open(&c_library(), &host.run_dir());
    let (go, turn) = (RefCell::new(go), Cell::new(false));
    judge.add(&host.name, move || match turn.replace(!turn.get()) {
        true => c.now().map_err(|code| format!("C: {code}")),
        false => (go.borrow_mut().ask("now")).map_err(|code| format!("Go: {code}")),
    });
}

fn judge_of_both(cluster: &Cluster) -> Judge {
    let mut judge = Judge::new(cluster.median_clock());
    for host in &cluster.hosts {
        add_both(&mut judge, host, go_reader(&mut Command::new(&*GO), host));
    }
    judge
}

#[test]
#[ignore = "needs Go"]
fn go_and_c_keep_the_promise_through_a_restart_and_a_failover() {
    let mut cluster = Cluster::new(Network::Loopback, ALL.len()).started();
    let mut judge = judge_of_both(&cluster);
    let first = cluster.await_root(&mut judge, &ALL);
    let others = [1, 2].map(|step| (first.place + step) % ALL.len());
    judge.root = first.place;

    cluster.hosts[others[0]].kill();
    judge.watch(SECOND);
    cluster.hosts[others[0]].start();
    cluster.await_root(&mut judge, &ALL);

    cluster.hosts[first.place].kill();
    let second = cluster.await_root(&mut judge, &others);
    assert!(second.term > first.term, "{second:?}");
    judge.root = second.place;
    cluster.hosts[first.place].start();
    cluster.await_root(&mut judge, &ALL);
    judge.watch(SECOND).report().assert_faultless();
}

#[test]
#[ignore = "needs Go"]
fn go_and_c_leave_a_deleted_page_for_the_next_daemons() {
    let mut cluster = Cluster::new(Network::Loopback, 2).started();
    let mut judge = judge_of_both(&cluster);
    let host = &mut cluster.hosts[1];
    let mut go = go_reader(&mut Command::new(&*GO), host);
    host.kill();
    fs::remove_dir_all(host.run_dir()).unwrap();
    judge.watch_until("NO_PAGE", || go.ask("now") == Err(2));
    host.start();
    judge.watch_until("the new page", || go.ask("now").is_ok());
    judge.report().assert_promise_kept();
    judge.watch(SECOND).report().assert_faultless();
}

#[test]
#[ignore = "needs Go"]
fn a_commit_wait_in_go_orders_a_read_in_c_on_another_host() {
    let cluster = Cluster::new(Network::Loopback, 2).started();
    let mut go = go_reader(&mut Command::new(&*GO), &cluster.hosts[1]);
    let c = CReader::open(&c_library(), &cluster.hosts[0].run_dir());
    // Ahead, or the pipe alone would take longer than the wait.
    for ahead_ns in (0..2_000_000).step_by(10_000) {
        let commit_ns = c.now().unwrap().latest_ns + ahead_ns;
        let past = go.ask(&format!("wait {commit_ns}")).unwrap();
        let after = c.now().unwrap();
        assert!(past.earliest_ns > commit_ns, "{commit_ns} {past:?}");
        assert!(after.latest_ns > commit_ns, "{commit_ns} {after:?}");
    }
}

#[test]
#[ignore = "needs root and Go"]
fn go_reads_the_raw_clock_rightly_in_any_time_namespace() {
    let mut cluster = Cluster::new(Network::Loopback, 2);
    let host = &mut cluster.hosts[1];
    let file = host.directory.join("clocksource");
    fs::write(&file, "kvm-clock\n").unwrap();
    let mount = format!(r#"mount --bind "$0" {CLOCKSOURCE} && exec "$@""#);
    let unshare = "unshare --mount --time --monotonic=7 --kill-child sh -c".split(' ');
    let words = unshare.chain([&mount, file.to_str().unwrap()]);
    host.wrapper = words.map(String::from).collect();
    let cluster = cluster.started();
    let host = &cluster.hosts[1];
    let status = eventually("a status", || host.try_status());
    assert_eq!(status["counter"], "monotonic-raw");

    let mut judge = cluster.judge_of(&[0]);
    add_both(&mut judge, host, go_reader(&mut Command::new(&*GO), host));
    for offset_s in [0, 5, -3, 86_400] {
        let mut command = Command::new("unshare");
        command.args(["--time", &format!("--monotonic={offset_s}"), "--kill-child"]);
        add_both(&mut judge, host, go_reader(command.arg(&*GO), host));
    }
    judge.watch(SECOND).report().assert_faultless();
}
