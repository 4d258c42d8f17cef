//! What the running kernel says of its clocks.

use rustix::time::ClockId;
use unisono_client::time_namespace;
use unisono_net::clock::kernel_ns;

/// The two clocks are compared this many times, and the quickest comparison counts.
const TRIES: usize = 3;

/// How far the system clock is ahead of the monotonic clock now, and how far off that may be.
pub fn read_lead() -> (i64, i64) {
    lead_of(ClockId::Realtime)
}

/// The same for the boot clock.
pub fn read_boot_lead() -> (i64, i64) {
    lead_of(ClockId::Boottime)
}

fn lead_of(clock: ClockId) -> (i64, i64) {
    let compare = |_| {
        let [before, own, after] = [ClockId::Monotonic, clock, ClockId::Monotonic].map(kernel_ns);
        ((after - before) / 2 + 1, own - before.midpoint(after))
    };
    let (error_ns, lead_ns) = (1..TRIES).map(compare).fold(compare(0), Ord::min);
    (lead_ns, error_ns)
}

/// The id of this boot.
pub fn boot() -> String {
    unisono_client::boot::id().unwrap_or_default()
}

/// How far this process's time namespace puts the monotonic clock ahead.
pub fn monotonic_offset_ns() -> i64 {
    time_namespace::offset_ns().unwrap_or(0)
}
