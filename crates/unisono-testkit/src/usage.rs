//! What a process uses, as /proc tells it.

use std::fs;
use std::time::Instant;

use rustix::process::Pid;

/// The bytes that a line of the process's status gives, such as `VmRSS:`.
pub fn memory(pid: Pid, label: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(label));
    let kibibytes = line.unwrap().trim_end_matches("kB").trim().parse::<u64>();
    kibibytes.unwrap() * 1024
}

/// The time that all threads of a process spend on a CPU, by the scheduler's exact count.
pub struct CpuMeter {
    pid: Pid,
    began: Instant,
    first_ns: u64,
}

impl CpuMeter {
    pub fn start(pid: Pid) -> Self {
        Self {
            pid,
            began: Instant::now(),
            first_ns: running_ns(pid),
        }
    }

    /// The cores used on average since the start.
    pub fn cores(&self) -> f64 {
        (running_ns(self.pid) - self.first_ns) as f64 / self.began.elapsed().as_nanos() as f64
    }
}

fn running_ns(pid: Pid) -> u64 {
    let threads = fs::read_dir(format!("/proc/{}/task", pid.as_raw_nonzero())).unwrap();
    let counts = threads.map(|thread| {
        let counts = fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
        counts.split(' ').next().unwrap().parse::<u64>().unwrap()
    });
    counts.sum()
}
