//! The CPU counter and this process's limits.

use std::fs;

use bytesize::ByteSize;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use unisono_client::counter::Counter;
use unisono_net::clock::Calibration;

use super::findings::Report;

const CLOCKSOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
/// Locked memory that holds even a root's RDMA queues and buffers.
const ENOUGH_LOCKED: ByteSize = ByteSize::mib(8);

pub fn examine_counter(report: &mut Report) {
    let counter = Counter::detect();
    if counter == Counter::MONOTONIC_RAW {
        let source = fs::read_to_string(CLOCKSOURCE).unwrap_or("unknown".into());
        let text = format!(
            "the kernel's clock source is {}, not an invariant CPU counter, so reads are slower; `dmesg | grep -i tsc` says why",
            source.trim()
        );
        return report.note("counter", text);
    }
    let (name, megahertz) = (counter.name(), Calibration::measure(counter).hertz() / 1e6);
    // On a thread of its own, so that the rest of the program stays free to move.
    match std::thread::spawn(move || backward_hops(counter)).join().ok().flatten() {
        Some((cpus, 0)) => report.ok("counter", format!("{name} at {megahertz:.3} MHz, trusted by the kernel, in order across {cpus} CPUs")),
        Some((_, hops)) => report.problem("counter", format!("{name} went backward in {hops} moves between CPUs; update the firmware, or boot with `tsc=unstable`")),
        None => report.note("counter", format!("{name} at {megahertz:.3} MHz; to compare CPUs, run where affinity may be set")),
    }
}

/// Moves to every CPU and back. Returns their number, and how often the counter went backward.
fn backward_hops(counter: Counter) -> Option<(usize, usize)> {
    let allowed = sched_getaffinity(None).ok()?;
    let cpus = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)));
    let mut backward = 0;
    for &cpu in cpus.iter().chain(cpus.iter().rev()) {
        let mut only = CpuSet::new();
        only.set(cpu);
        let before = counter.read();
        sched_setaffinity(None, &only).ok()?;
        backward += usize::from(counter.read() < before);
    }
    Some((cpus.len(), backward))
}

pub fn examine_locked_memory(has_rdma: bool, report: &mut Report) {
    match getrlimit(Resource::Memlock).current.map(ByteSize) {
        None => report.ok("memlock", "unlimited"),
        Some(limit) if limit >= ENOUGH_LOCKED || !has_rdma => report.ok("memlock", limit),
        Some(limit) => {
            let text = format!(
                "{limit} may be too little for RDMA queues; raise it with `ulimit -l unlimited`, or LimitMEMLOCK under systemd"
            );
            report.note("memlock", text);
        }
    }
}
