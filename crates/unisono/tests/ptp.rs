//! Real daemons on loopback, each with the PTP clocks of rigs/fake_phc.c.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use unisono_testkit::build::compile_with;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::host::Host;
use unisono_testkit::judge::Judge;
use unisono_testkit::network::Network;
use unisono_testkit::truth::realtime_ns;
use unisono_testkit::{SECOND, rig};

use Field::*;

const NANOS: i64 = 1_000_000_000;
const TX_ON: i64 = 1;
const TX_ONE_STEP: i64 = 2;
const FILTER_ALL: i64 = 1;
const FILTER_PTP: i64 = 12;

/// The fields of the double's `struct state`, in order.
#[derive(Clone, Copy)]
enum Field {
    Epoch,
    Ahead,
    DriftPpm,
    StepAt,
    Step,
    SlewAt,
    SlewPpm,
    TxType,
    RxFilter,
    OnlyPtp,
    Unprivileged,
    ClockForbidden,
    WorseReads,
    PreciseNs,
    NoHardwareTx,
    NoHardwareRx,
    NoKernelTx,
    Changes,
    ForbiddenCalls,
}

type Settings<'a> = &'a [(Field, i64)];

struct Adapter(File);

impl Adapter {
    /// Gives `host` an adapter whose clock is on TAI and drifts.
    fn install(host: &mut Host, library: &Path, settings: Settings) -> Self {
        let path = host.directory.join("adapter");
        let adapter = Self(File::create_new(&path).unwrap());
        let drift = 7 - 2 * host.skew.ppm as i64;
        adapter.set(&[(Epoch, realtime_ns()), (Ahead, 37 * NANOS)]);
        adapter.set(&[(DriftPpm, drift), (ForbiddenCalls, 0)]);
        adapter.set(settings);
        host.env("LD_PRELOAD", library.display())
            .env("FAKE_PHC_STATE", path.display());
        adapter
    }

    fn set(&self, settings: Settings) {
        for &(field, value) in settings {
            let written = self.0.write_all_at(&value.to_ne_bytes(), 8 * field as u64);
            written.unwrap();
        }
    }

    fn get(&self, field: Field) -> i64 {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, 8 * field as u64).unwrap();
        i64::from_ne_bytes(bytes)
    }
}

/// A running cluster, whose pages are judged whenever a test waits.
struct Bench {
    judge: Judge,
    adapters: Vec<Adapter>,
    cluster: Cluster,
}

impl Bench {
    fn start(hosts: &[Settings]) -> Self {
        let mut cluster = Cluster::new(Network::Loopback, hosts.len());
        let flags = ["-O1", "-Wall", "-Wextra", "-ldl"];
        let library = compile_with(&rig("fake_phc.c"), &cluster.hosts[0].directory, &flags);
        let adapters = (cluster.hosts.iter_mut().zip(hosts))
            .map(|(host, settings)| Adapter::install(host, &library, settings))
            .collect();
        let cluster = cluster.started();
        Self {
            judge: cluster.judge(),
            adapters,
            cluster,
        }
    }

    /// Waits until `host` has such stamps for such a reason, and then for new probes to count.
    #[track_caller]
    fn expect(&mut self, host: usize, stamps: &str, reason: &str) {
        let (host, mut since) = (&self.cluster.hosts[host], None);
        let what = format!("{} to use {stamps} stamps ({reason})", host.name);
        self.judge.watch_until(&what, || {
            let (asked, status) = (realtime_ns(), host.status());
            let right = status["timestamps"] == stamps
                && status["reason"].as_str().unwrap().contains(reason);
            since = right.then(|| since.unwrap_or_else(realtime_ns));
            let confirmed = status["age_ns"].as_i64().map(|age| asked - age);
            right && status["state"] == "synced" && confirmed > since
        });
    }

    /// Has another program steer a host's clock, shortly, and waits until it has.
    fn steer(&mut self, host: usize, what: (Field, i64), when: Field) {
        let at = realtime_ns() + NANOS / 5;
        self.adapters[host].set(&[what, (when, at)]);
        self.judge
            .watch_until("the steering", || realtime_ns() > at);
    }

    #[track_caller]
    fn finish(mut self) -> Vec<Adapter> {
        self.judge.watch(SECOND / 2).report().assert_faultless();
        for (host, adapter) in self.cluster.hosts.iter_mut().zip(&self.adapters) {
            assert_eq!((host.stop(), adapter.get(ForbiddenCalls)), (Some(0), 0));
            let log = host.log();
            let mut warnings = log.lines().filter(|line| line.contains("WARN"));
            assert_eq!(warnings.find(|line| line.contains("contradict")), None);
        }
        self.adapters
    }
}

/// One stamp in five is from the other port's clock, in this test and all the others.
#[test]
fn every_way_of_reading_serves_a_two_port_adapter_on_tai() {
    let ways = [0, 1, 2].map(|worse| [(WorseReads, worse)]);
    let mut bench = Bench::start(&[&ways[1], &ways[0], &ways[1], &ways[2]]);
    for (host, way) in [(1, "precise"), (2, "extended"), (3, "basic")] {
        bench.expect(host, "hardware", &format!("lo, /dev/ptp1, {way} reads"));
    }
    for adapter in bench.finish() {
        let left = [TxType, RxFilter, Changes].map(|field| adapter.get(field));
        assert_eq!(left, [TX_ON, FILTER_ALL, 1]);
    }
}

#[test]
fn foreign_steps_and_slews_leave_cluster_time_alone() {
    let mut bench = Bench::start(&[&[], &[(WorseReads, 1)]]);
    bench.expect(1, "hardware", "/dev/ptp1");
    for (host, sign) in [(1, 1), (0, -1)] {
        bench.steer(host, (Step, sign * 1_040 * NANOS), StepAt);
        let stepped = &bench.cluster.hosts[host];
        let noticed = || stepped.log().contains("PTP clock was stepped");
        bench.judge.watch_until("the warning", noticed);
        bench.expect(1, "hardware", "/dev/ptp1");
        bench.steer(host, (SlewPpm, sign * 500), SlewAt);
        bench.expect(1, "hardware", "/dev/ptp1");
    }
    bench.finish();
}

#[test]
fn obstacles_give_kernel_stamps_until_they_are_removed() {
    let mut bench = Bench::start(&[
        &[(Unprivileged, 1), (TxType, TX_ON), (RxFilter, FILTER_ALL)],
        &[(OnlyPtp, 1), (TxType, TX_ON), (RxFilter, FILTER_PTP)],
        &[(Unprivileged, 1)],
        &[(ClockForbidden, 1)],
    ]);
    bench.expect(1, "kernel", "lo can stamp only some packets");
    bench.expect(2, "kernel", "hwstamp_ctl -i lo -t 1 -r 1");
    bench.expect(3, "kernel", "no permission to read /dev/ptp1");
    assert!(bench.adapters.iter().all(|it| it.get(Changes) == 0));

    bench.adapters[2].set(&[(TxType, TX_ON), (RxFilter, FILTER_ALL)]);
    bench.adapters[3].set(&[(ClockForbidden, 0)]);
    bench.expect(2, "hardware", "/dev/ptp1");
    bench.expect(3, "hardware", "/dev/ptp1");
    assert_eq!(bench.finish()[1].get(RxFilter), FILTER_PTP);
}

#[test]
fn a_filter_that_another_program_narrows_is_widened_again() {
    let mut bench = Bench::start(&[&[], &[]]);
    bench.expect(1, "hardware", "/dev/ptp1");
    // Without privilege the daemon cannot widen the filter, so the test cannot miss the fallback.
    let narrowed = [(TxType, TX_ONE_STEP), (RxFilter, FILTER_PTP)];
    bench.adapters[1].set(&[(Unprivileged, 1)]);
    bench.adapters[1].set(&narrowed);
    bench.expect(1, "kernel", "stamp all packets");
    bench.adapters[1].set(&[(Unprivileged, 0)]);
    bench.expect(1, "hardware", "/dev/ptp1");
    let adapter = &bench.finish()[1];
    let left = [TxType, RxFilter].map(|field| adapter.get(field));
    assert_eq!(left, [TX_ONE_STEP, FILTER_ALL]);
}

#[test]
fn the_daemon_falls_back_while_stamps_are_missing() {
    let mut bench = Bench::start(&[&[], &[], &[], &[(OnlyPtp, 1), (NoKernelTx, 1)]]);
    bench.expect(1, "hardware", "/dev/ptp1");
    bench.expect(2, "hardware", "/dev/ptp1");
    bench.adapters[1].set(&[(NoHardwareTx, 1)]);
    bench.adapters[2].set(&[(NoHardwareRx, 1)]);
    bench.expect(1, "kernel", "no usable transmit stamps");
    bench.expect(2, "kernel", "no usable receive stamps");
    bench.expect(3, "user", "the kernel returns no transmit stamps");

    for adapter in &bench.adapters {
        adapter.set(&[(NoHardwareTx, 0), (NoHardwareRx, 0), (NoKernelTx, 0)]);
    }
    bench.expect(1, "hardware", "/dev/ptp1");
    bench.expect(2, "hardware", "/dev/ptp1");
    bench.expect(3, "kernel", "only some packets");
    bench.finish();
}

#[test]
fn a_precise_read_that_waits_for_firmware_is_not_used() {
    let mut bench = Bench::start(&[&[], &[(PreciseNs, 2_000_000)]]);
    bench.expect(1, "hardware", "extended reads");
    bench.finish();
}

#[test]
fn an_adapter_that_stamps_no_probe_on_sending_never_replaces_kernel_stamps() {
    let mut bench = Bench::start(&[&[], &[(NoHardwareTx, 1)]]);
    bench.expect(1, "kernel", "no usable transmit stamps");
    let log = bench.cluster.hosts[1].log();
    assert!(!log.contains("with hardware stamps"), "{log}");
    bench.finish();
}
