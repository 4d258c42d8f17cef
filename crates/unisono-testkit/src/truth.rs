//! What the kernel's clocks say, with no help from unisono.

use rustix::time::{ClockId, clock_gettime};

pub fn realtime_ns() -> i64 {
    read(ClockId::Realtime)
}

pub fn monotonic_ns() -> i64 {
    read(ClockId::Monotonic)
}

pub fn raw_ns() -> i64 {
    read(ClockId::MonotonicRaw)
}

pub fn boottime_ns() -> i64 {
    read(ClockId::Boottime)
}

fn read(clock: ClockId) -> i64 {
    let now = clock_gettime(clock);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

/// The wrong oscillator that a daemon is given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Skew {
    pub offset_ns: i64,
    pub ppm: f64,
}

impl Skew {
    /// A clock that is `ahead_ns` off at present, however long the machine has been up.
    pub fn ahead(ahead_ns: i64, ppm: f64) -> Self {
        let offset_ns = ahead_ns - drift_since_boot(ppm);
        Self { offset_ns, ppm }
    }

    /// The skew of a cluster's host. No host is right, and the first five span ±1 s and ±40 ppm.
    pub fn of_host(place: usize) -> Self {
        const WRONG: [(f64, f64); 5] = [
            (400e6, 12.0),
            (-1e9, -40.0),
            (1e9, 40.0),
            (-3e6, 23.5),
            (86e3, -17.0),
        ];
        let (ahead_ns, ppm) = WRONG[place % WRONG.len()];
        let scale = (-0.7f64).powi((place / WRONG.len()) as i32);
        Self::ahead((ahead_ns * scale) as i64, ppm * scale)
    }

    /// What the daemon's system clock reads now.
    pub fn system_ns(&self) -> i64 {
        realtime_ns() + self.offset_ns + drift_since_boot(self.ppm)
    }
}

fn drift_since_boot(ppm: f64) -> i64 {
    (ppm * 1e-6 * raw_ns() as f64) as i64
}
