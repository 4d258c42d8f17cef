//! What readers get from a run directory that changed hands, or lost its page.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Instant;

use unisono_client::counter::Counter;
use unisono_client::writer::{
    Fit, Line, PageWriter, Publication, SLOPE_SHIFT, SystemSample, UtcFit,
};
use unisono_client::{Clock, Error};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::{PATIENCE, SECOND, eventually};

#[test]
fn another_clusters_time_is_withdrawn() {
    for keeps_restart_state in [true, false] {
        let mut first = Cluster::new(Network::Loopback, 1).started();
        let (old, clock) = (first.hosts[0].run_dir(), first.hosts[0].clock());
        let stamp = clock.stamp();
        first.hosts[0].kill();
        if !keeps_restart_state {
            fs::remove_file(old.join("testament")).unwrap();
        }
        clock.now().unwrap();

        // Only the key differs. Alone among three candidates, this host gets no time.
        let mut second = Cluster::new(Network::Loopback, 3);
        let host = &mut second.hosts[0];
        host.skew = first.hosts[0].skew;
        symlink(&old, host.run_dir()).unwrap();
        host.start();
        (host.unisono(&["wait", "--timeout=1500ms"])).refused(&["withdrawn"]);
        host.unisono(&["now"]).refused(&["withdrawn"]);
        assert!(matches!(clock.now(), Err(Error::Withdrawn)));
        assert!(clock.stamp_to_cluster(stamp).is_err());
    }
}

#[test]
fn a_daemon_that_cannot_start_withdraws_another_clusters_time_and_keeps_its_own() {
    let mut first = Cluster::new(Network::Loopback, 1).started();
    let clock = first.hosts[0].clock();
    first.hosts[0].kill();
    let fail = |host: &Host| {
        let _taken = std::net::UdpSocket::bind(host.address).unwrap();
        assert_eq!(finish(&mut host.daemon_command()).code, Some(1));
    };
    fail(&first.hosts[0]);
    clock.now().unwrap();

    let second = Cluster::new(Network::Loopback, 1);
    symlink(first.hosts[0].run_dir(), second.hosts[0].run_dir()).unwrap();
    fail(&second.hosts[0]);
    assert!(matches!(clock.now(), Err(Error::Withdrawn)));
}

/// Starts the host, and reads in turn from `old` and from a reader that opens its new page.
fn assert_never_decreases(host: &mut Host, old: &Clock, mut floor_ns: i64) {
    host.start();
    let (began, mut new, mut both_since) = (Instant::now(), None, None);
    while both_since.is_none_or(|since: Instant| since.elapsed() < SECOND / 4) {
        assert!(began.elapsed() < PATIENCE, "a reader never got the time");
        new = new.or_else(|| Clock::open(host.run_dir()).ok());
        let times = [Some(old), new.as_ref()].map(|clock| clock?.now().ok());
        for time in times.iter().flatten() {
            let back = floor_ns - time.estimate_ns;
            assert!(back <= 0, "the estimate went back by {back} ns");
            floor_ns = time.estimate_ns;
        }
        if times.iter().all(Option::is_some) {
            both_since.get_or_insert_with(Instant::now);
        }
    }
}

#[test]
fn the_estimate_never_decreases_across_a_deleted_page() {
    let mut cluster = Cluster::new(Network::Loopback, 2).started();
    let host = &mut cluster.hosts[1];
    let losses: [fn(&Host) -> std::io::Result<()>; 3] = [
        |host| fs::remove_file(host.run_dir().join("page")),
        |host| fs::remove_dir_all(host.run_dir()),
        |host| fs::rename(host.run_dir(), host.directory.join("moved")),
    ];
    for lose in losses {
        let old = host.clock();
        host.kill();
        let floor_ns = old.now().unwrap().estimate_ns;
        lose(host).unwrap();
        assert_never_decreases(host, &old, floor_ns);
    }
}

#[test]
fn a_new_page_waits_for_an_estimate_that_ran_ahead_on_the_deleted_one() {
    const AHEAD_NS: i64 = 90_000_000;
    let mut cluster = Cluster::new(Network::Loopback, 2).started();
    let host = &mut cluster.hosts[1];
    host.kill();
    // The page of a host whose estimate is at the edge of a bound just within `holdover.max_bound`.
    let (time, counter) = (host.clock().now().unwrap(), Counter::MONOTONIC_RAW);
    let line = |ahead_ns| Line {
        ns: time.estimate_ns + ahead_ns,
        slope: 1 << SLOPE_SHIFT,
    };
    let fit = Fit {
        base: counter.read(),
        earliest: line(-1_000_000),
        estimate: line(AHEAD_NS),
        latest: line(AHEAD_NS),
        horizon: 230_000_000,
        tail_growth: 0,
        expires: 60_000_000_000,
    };
    let page = host.run_dir().join("page");
    fs::remove_file(&page).unwrap();
    let mut writer = PageWriter::open(&host.run_dir(), counter).unwrap();
    writer.publish(&Publication {
        utc: UtcFit::Unknown,
        timeline: time.timeline,
        fit,
        adapter: None,
        devices: Default::default(),
        system: SystemSample::default(),
    });
    let old = host.clock();
    let floor_ns = old.now().unwrap().estimate_ns;
    fs::remove_file(&page).unwrap();
    assert_never_decreases(host, &old, floor_ns);
}

#[test]
fn a_daemon_leaves_a_run_directory_that_was_moved() {
    let cluster = Cluster::new(Network::Loopback, 2).started();
    let (host, moved) = (&cluster.hosts[1], cluster.hosts[1].directory.join("moved"));
    fs::rename(host.run_dir(), &moved).unwrap();
    let clock = host.clock();
    eventually("time on a new page", || clock.now().ok());
    let left = Clock::open(moved).unwrap().now();
    assert!(matches!(left, Err(Error::Withdrawn)), "{left:?}");
}
