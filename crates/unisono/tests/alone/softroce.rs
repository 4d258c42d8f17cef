//! Two daemons over the kernel's Soft-RoCE, in an emulated guest.

use std::collections::VecDeque;
use std::process::Command;

use rustix::time::{ClockId, clock_gettime, clock_settime};
use unisono_client::{Clock, Error, Time};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{finish, unisono};
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::truth::{raw_ns, realtime_ns};
use unisono_testkit::{SECOND, guest};

fn started(mut cluster: Cluster, transport: &str) -> Cluster {
    for host in &mut cluster.hosts {
        host.flag(format!("--transport={transport}"));
    }
    let cluster = cluster.started();
    // Emulation makes the first fits so rough that a daemon may withdraw its time for a moment.
    let settling = cluster.judge().watch(3 * SECOND).report();
    settling.assert_promise_kept();
    cluster
}

#[track_caller]
fn assert_route(cluster: &Cluster, transport: &str, timestamps: &str) {
    for host in &cluster.hosts {
        let status = host.status();
        assert_eq!(status["transport"], transport, "{status}");
        assert_eq!(status["timestamps"], timestamps, "{status}");
        assert_eq!(status["packets"]["alarms"], 0, "{status}");
    }
}

#[test]
#[ignore = "needs libibverbs-dev and the packages of rigs/softroce-run"]
fn without_an_adapter_clock() {
    let _turn = crate::take_turn();
    guest::run("softroce::without_an_adapter_clock", |_| {
        let tested = unisono(
            &std::env::temp_dir(),
            &["selftest", "--seconds=1", "--json"],
        );
        let results = tested.succeeded().json();
        assert_eq!(results["selftest"], "unstamped", "{results}");
        assert_eq!(results["pairs"][0]["ports"][1], "rxe1 port 1", "{results}");
        for (choice, transport, timestamps, seconds) in
            [("rdma", "rdma", "user", 7), ("auto", "udp", "kernel", 2)]
        {
            let cluster = started(Cluster::new(Network::Guest, 2), choice);
            let report = cluster.judge().watch(seconds * SECOND).report();
            report.assert_faultless();
            assert_route(&cluster, transport, timestamps);
            if timestamps == "kernel" {
                judge_under_a_foreign_time_daemon(&cluster);
            }
        }
    });
}

/// Steps and slews the system clock, on which the kernel's stamps are taken.
fn judge_under_a_foreign_time_daemon(cluster: &Cluster) {
    assert!(guest::is_inside(), "only the guest's clock may be changed");
    let mut judge = cluster.judge();
    for seconds in [3600, -7200, 3600] {
        judge.watch(SECOND / 2);
        let mut time = clock_gettime(ClockId::Realtime);
        time.tv_sec += seconds;
        clock_settime(ClockId::Realtime, time).unwrap();
        cluster.await_root(&mut judge, &[0, 1]);
    }
    // A tick is 10,000 µs, so each further microsecond is 100 ppm.
    for ppm in [500, -2000, 0] {
        let tick = (10_000 + ppm / 100).to_string();
        finish(Command::new("busybox").args(["adjtimex", "-t", &tick])).succeeded();
        let (raw, system) = (raw_ns(), realtime_ns());
        judge.watch(3 * SECOND);
        let (raw, system) = (raw_ns() - raw, realtime_ns() - system);
        let slew = (system - raw) * 1_000_000 / raw;
        assert!(slew * ppm >= ppm * ppm / 2, "{slew} ppm, and not {ppm}");
        cluster.await_root(&mut judge, &[0, 1]);
    }
    let report = judge.report();
    report.assert_uninterrupted();
    report.assert_no_step_over(5_000_000);
    assert_route(cluster, "udp", "kernel");
    for host in &cluster.hosts {
        assert!(host.log().contains("the system clock was stepped"));
    }
}

/// The counter of rigs/hca_counter.h, so narrow that it wraps every 13.7 s.
#[derive(Clone, Copy)]
struct Adapter {
    ppm: i64,
    epoch_ns: i64,
}

impl Adapter {
    const KHZ: i128 = 156_250;
    const BITS: u32 = 31;

    fn install(&self, host: &mut Host) {
        host.env("FAKE_HCA_KHZ", Self::KHZ)
            .env("FAKE_HCA_BITS", Self::BITS)
            .env("FAKE_HCA_PPM", self.ppm)
            .env("FAKE_HCA_EPOCH_NS", self.epoch_ns);
    }

    fn ticks(&self) -> u64 {
        let scaled = i128::from(raw_ns() - self.epoch_ns) * i128::from(1_000_000 + self.ppm);
        (scaled * Self::KHZ).div_euclid(1_000_000_000_000) as u64 % (1 << Self::BITS)
    }
}

/// An adapter's count, between two reads each of the root's clock and the system's.
struct Completion {
    ticks: u64,
    cluster: [Time; 2],
    system_ns: [i64; 2],
}

impl Completion {
    fn take(adapter: &Adapter, root: &Clock) -> Self {
        let (first, first_ns) = (root.now().unwrap(), realtime_ns());
        let ticks = adapter.ticks();
        Self {
            ticks,
            system_ns: [first_ns, realtime_ns()],
            cluster: [first, root.now().unwrap()],
        }
    }

    /// Returns whether it converts to system time too, which needs a daemon that was watching that clock.
    fn assert_converts(&self, clock: &Clock) -> bool {
        let time = clock.device_to_cluster("rxe0", self.ticks).unwrap();
        let [before, after] = &self.cluster;
        assert!(
            time.timeline == before.timeline
                && !time.definitely_before(before)
                && !time.definitely_after(after),
            "{time:?} is not between {before:?} and {after:?}"
        );
        let system = match clock.device_to_system("rxe0", self.ticks) {
            Err(Error::AmbiguousSystemTime) => return false,
            system => system.unwrap(),
        };
        let [before, after] = self.system_ns;
        assert!(
            before <= system.latest_ns && system.earliest_ns <= after,
            "{system:?} is not between {before} and {after}"
        );
        true
    }
}

#[test]
#[ignore = "needs libibverbs-dev and the packages of rigs/softroce-run"]
fn on_an_adapter_clock_that_drifts_and_wraps() {
    let name = "softroce::on_an_adapter_clock_that_drifts_and_wraps";
    let _turn = crate::take_turn();
    guest::run(name, |double| {
        let adapters =
            [(35, 0), (-40, 5_000_000_000)].map(|(ppm, epoch_ns)| Adapter { ppm, epoch_ns });
        let with_adapters = |transport| {
            let library = format!("rdma.verbs_library = '{}'", double.display());
            let mut cluster = Cluster::new(Network::Guest, 2).configured(&library);
            for (adapter, host) in adapters.iter().zip(&mut cluster.hosts) {
                adapter.install(host);
            }
            started(cluster, transport)
        };

        let cluster = with_adapters("rdma");
        judge_across_wraps(&cluster, &adapters);
        assert_route(&cluster, "rdma", "hardware");
        drop(cluster);

        let cluster = with_adapters("auto");
        let report = cluster.judge().watch(2 * SECOND).report();
        report.assert_faultless();
        assert_route(&cluster, "rdma", "hardware");
    });
}

/// Converts fresh and older counts on both hosts, until each has converted counts from before a
/// wrap after it, and the daemons have run on for a while.
fn judge_across_wraps(cluster: &Cluster, adapters: &[Adapter; 2]) {
    const KEPT: usize = 5;
    let mut judge = cluster.judge();
    let clocks = [0, 1].map(|place| cluster.hosts[place].clock());
    let mut recent = [VecDeque::new(), VecDeque::new()];
    let (mut wrapped, mut to_system) = ([false; 2], [0; 2]);
    let mut convert = |place: usize| {
        let recent: &mut VecDeque<Completion> = &mut recent[place];
        recent.truncate(KEPT);
        recent.push_front(Completion::take(&adapters[place], &clocks[0]));
        for completion in &*recent {
            to_system[usize::from(completion.assert_converts(&clocks[place]))] += 1;
            wrapped[place] |= completion.ticks > recent[0].ticks;
        }
        wrapped[place]
    };
    judge.watch_until("both adapters to wrap", || convert(0) & convert(1));
    for _ in 0..30 {
        judge.watch(SECOND / 10);
        convert(0);
        convert(1);
    }
    judge.report().assert_faultless();
    let [refused, converted] = to_system;
    println!("to system time: {converted} converted, {refused} refused");
    assert!(converted > refused);
}
