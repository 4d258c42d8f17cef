//! What reading a running daemon's clock costs, beside the kernel's clock. Needs a quiet machine,
//! and `cargo build --release --workspace` for the C library.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use unisono_client::Stamp;
use unisono_client::counter::Counter;
use unisono_testkit::c_reader::CReader;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::network::Network;
use unisono_testkit::truth::realtime_ns;
use unisono_testkit::{SECOND, eventually, program};

const CALLS: u32 = 200_000;
const CONVERSIONS: u32 = 10_000;
/// Each round times every call, so that a slow period of the machine affects them all alike.
const ROUNDS: usize = 101;
/// What two measurements of the same call may differ by.
const NOISE: f64 = 1.03;

fn main() -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let cluster = Cluster::new(Network::Loopback, 2)
        .configured("utc.system_clock_error.h0 = '1us'")
        .started();
    let (clock, counter) = (cluster.hosts[1].clock(), Counter::detect());
    eventually("UTC", || clock.now_utc().ok());
    let library = Path::new(program()).with_file_name("libunisono.so");
    let c_reader = CReader::open(&library, &cluster.hosts[1].run_dir());
    let from_c = move || assert!(c_reader.now().is_ok());
    let now = || {
        black_box(clock.now().unwrap());
    };
    // The page's history holds 64 s, and conversions must stay quick when it is full.
    thread::sleep(45 * SECOND);
    let convert = |(stamp, system_ns): (Stamp, i64)| {
        [
            per_calls(CONVERSIONS, || {
                _ = black_box(clock.stamp_to_cluster(stamp).unwrap())
            }),
            per_calls(CONVERSIONS, || {
                _ = black_box(clock.system_to_cluster(system_ns).unwrap())
            }),
        ]
    };
    let take = || (clock.stamp(), realtime_ns());
    let earlier = take();
    thread::sleep(20 * SECOND);
    let conversions = Vec::from_iter((0..ROUNDS).map(|_| [convert(take()), convert(earlier)]));
    let [recent, old] =
        [0, 1].map(|age| [0, 1].map(|call| median(conversions.iter().map(|it| it[age][call]))));
    let cores = thread::available_parallelism().unwrap().get();

    let rounds = Vec::from_iter((0..ROUNDS).map(|_| {
        [
            per_call(kernel_clock),
            per_call(now),
            per_call(&from_c),
            per_call(|| _ = black_box(clock.now_utc().unwrap())),
            per_call(|| _ = black_box(clock.stamp())),
            per_call(|| _ = black_box(counter.read())),
            on_threads(cores, now),
        ]
    }));
    let [kernel, rust, c, utc, stamp, fenced, parallel] =
        std::array::from_fn(|call| median(rounds.iter().map(|round| round[call])));
    let rows = [
        ("`clock_gettime(CLOCK_REALTIME)`", kernel, None),
        ("`now()` from Rust", rust, Some(kernel)),
        ("`unisono_now` in the C library", c, Some(kernel)),
        (
            "`now()` on every core at once",
            parallel,
            Some(rust * NOISE),
        ),
        ("`now_utc()` from Rust", utc, Some(rust * 1.2)),
        ("`stamp()`", stamp, Some(kernel / 2.0)),
        ("The fenced counter read within `now()`", fenced, None),
        ("`stamp_to_cluster`, just after", recent[0], None),
        (
            "`system_to_cluster`, just after",
            recent[1],
            Some(5.0 * recent[0]),
        ),
        ("`stamp_to_cluster`, 20 s later", old[0], None),
        (
            "`system_to_cluster`, 20 s later",
            old[1],
            Some(5.0 * old[0]),
        ),
    ];
    println!("| Call | Time | Ratio |\n|---|--:|--:|");
    let mut misses = 0;
    for (name, nanos, at_most) in rows {
        let missed = at_most.is_some_and(|at_most| nanos > at_most);
        let verdict = if missed { " (missed)" } else { "" };
        println!(
            "| {name} | {nanos:.1} ns | {:.2}{verdict} |",
            nanos / kernel
        );
        misses += u8::from(missed);
    }
    println!("Targets missed: {misses}");
    ExitCode::from(misses.min(1))
}

fn median(times: impl Iterator<Item = f64>) -> f64 {
    let mut times = Vec::from_iter(times);
    *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
}

fn per_call(call: impl Fn()) -> f64 {
    per_calls(CALLS, call)
}

#[inline(never)]
fn per_calls(count: u32, call: impl Fn()) -> f64 {
    let began = Instant::now();
    (0..count).for_each(|_| call());
    began.elapsed().as_nanos() as f64 / f64::from(count)
}

/// The mean over threads that are each held to a core of their own.
fn on_threads(cores: usize, call: impl Fn() + Copy + Send) -> f64 {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    let (allowed, start) = (sched_getaffinity(None).unwrap(), &Barrier::new(cores));
    let allowed = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    thread::scope(|scope| {
        let readers = Vec::from_iter(allowed.take(cores).map(|core| {
            scope.spawn(move || {
                let mut own = CpuSet::new();
                own.set(core);
                sched_setaffinity(None, &own).unwrap();
                start.wait();
                per_call(call)
            })
        }));
        let times = readers.into_iter().map(|reader| reader.join().unwrap());
        times.sum::<f64>() / cores as f64
    })
}

/// Through the C library, as most programs call it.
fn kernel_clock() {
    unsafe extern "C" {
        fn clock_gettime(clock: c_int, time: *mut rustix::time::Timespec) -> c_int;
    }
    let mut time = MaybeUninit::uninit();
    // SAFETY: `time` has room for a timespec.
    let failed = unsafe { clock_gettime(rustix::time::ClockId::Realtime as _, time.as_mut_ptr()) };
    assert!(failed == 0);
}
