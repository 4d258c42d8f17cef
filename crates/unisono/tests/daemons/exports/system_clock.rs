//! Versions 1 and 2, whose time is a system clock that something else steps and slews.

use rustix::time::{ClockId, clock_gettime};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::network::Network;
use unisono_testkit::stepper::Stepper;
use unisono_testkit::truth::{Skew, raw_ns, realtime_ns};
use unisono_testkit::{SECOND, eventually};

use super::await_log;
use super::segments::{Segments, Tmpfs, has_cpu_counter};

#[test]
fn versions_1_and_2_serve_only_while_the_slew_is_stated() {
    let (tmpfs, mut cluster) = (Tmpfs::new(), Cluster::new(Network::Loopback, 1));
    let host = &mut cluster.hosts[0];
    let dir = tmpfs.give(host);
    host.flag("--clockbound-slew-ppm=500").start();
    let segments = Segments::open(&dir);
    segments.await_statuses([true, true, has_cpu_counter()]);

    host.flags.pop();
    host.restart();
    eventually("the daemon", || host.try_status());
    assert_eq!(segments.statuses(), [false, false, has_cpu_counter()]);
    host.await_state("synced");
    assert_eq!(segments.statuses(), [false, false, has_cpu_counter()]);
    await_log(host, "--clockbound-slew-ppm");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn version_2_holds_under_chronys_default_slew_if_that_is_stated() {
    let (tmpfs, mut cluster) = (Tmpfs::new(), Cluster::new(Network::Loopback, 1));
    let host = &mut cluster.hosts[0];
    let (dir, mut stepper) = (tmpfs.give(host), Stepper::of(host));
    host.skew = Skew::default();
    host.flag("--clockbound-slew-ppm=83400").start();
    let (segments, clock) = (Segments::open(&dir), host.clock());
    segments.await_statuses([true, true, has_cpu_counter()]);

    // The slews are written a second early. One that was written late would act as a step.
    let (start, length) = (raw_ns() + 1_000_000_000, 300_000_000);
    for (turn, ppm) in (0..).zip([83_333, -83_333, 0, -83_333, 83_333]) {
        stepper.change(start + turn * length, 0, ppm);
    }
    while raw_ns() < start + 5 * length {
        std::thread::sleep(SECOND / 1000);
        let (as_of, bound, drift_ppb) = segments.system_bound().unwrap();
        let (before, raw) = (clock.now().unwrap(), raw_ns());
        let (system, coarse) = (realtime_ns(), clock_gettime(ClockId::MonotonicCoarse));
        let (ahead, after) = (stepper.ahead_ns(raw), clock.now().unwrap());
        let age = coarse.tv_sec * 1_000_000_000 + coarse.tv_nsec + ahead - as_of;
        let half = bound + (age.max(0) as f64 * drift_ppb as f64 / 1e9) as i64;
        let miss = (system + ahead - after.latest_ns).max(before.earliest_ns - system - ahead);
        assert!(miss <= half, "{miss} ns off, stating {half}");
    }
    assert!(!host.log().contains("was stepped, or slewed"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_step_is_written_without_waiting_for_a_publication() {
    // Publications are 2.5 s apart.
    let settings = "estimator = { epoch = '10s', warm_up = '0s', longest_window = '20s' }
                    holdover = { after = '20s', max_bound = '10ms' }";
    let tmpfs = Tmpfs::new();
    let mut cluster = Cluster::new(Network::Loopback, 1).configured(settings);
    cluster.configure("failover.lease = '10s'");
    let host = &mut cluster.hosts[0];
    let (dir, mut stepper) = (tmpfs.give(host), Stepper::of(host));
    host.skew = Skew::default();
    host.flag("--clockbound-slew-ppm=10").start();
    let segments = Segments::open(&dir);
    segments.await_statuses([true, true, has_cpu_counter()]);

    let page = std::fs::File::open(host.run_dir().join("page")).unwrap();
    let publications = || {
        let mut sequence = [0; 8];
        std::os::unix::fs::FileExt::read_exact_at(&page, &mut sequence, 128).unwrap();
        sequence
    };
    let mut ahead_ns: i64 = 0;
    // The first step is so small that the daemon keeps its stamps, and must still notice it.
    for step_ns in [3_000_000, -2_000_000_000] {
        let is_early = |_| {
            let before = publications();
            stepper.step(step_ns);
            ahead_ns += step_ns;
            eventually("a bound that covers the step", || {
                let (_, bound, _) = segments.system_bound()?;
                (bound > ahead_ns.abs() - 1_000_000).then_some(())
            });
            publications() == before
        };
        assert!((0..3).any(is_early), "a step of {step_ns} ns");
    }
    await_log(host, "was stepped, or slewed");
}
