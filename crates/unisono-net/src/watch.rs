//! Notices when the CPU counter stops being a measure of time.

use rustix::time::ClockId;
use serde::{Deserialize, Serialize};
use unisono_client::time_namespace;
use unisono_core::time::{Cpu, Interval, MILLISECOND};

use crate::clock::{HostClock, kernel_ns};

/// Less than this is taken for the error of reading two clocks one after the other.
const TOLERANCE: i64 = MILLISECOND;
/// The counter may gain one part in this many on the kernel's raw clock. The error of its scale and
/// `--skew-ppm` together stay well below that.
const RATE_TOLERANCE: i64 = 100;

/// How the counter failed, and by how many nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Break {
    /// The machine slept.
    Suspended(i64),
    /// The counter jumped or paused against the kernel's raw clock.
    Jumped(i64),
    /// The kernel's monotonic clocks are those of another time namespace, as after a restore.
    Moved(i64),
}

/// The counter and the kernel's clocks at one instant. Each difference is a lower and an upper limit.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    raw_ns: i64,
    counter_ahead: [i64; 2],
    slept: [i64; 2],
    #[serde(default)]
    namespace_offset_ns: i64,
}

impl Checkpoint {
    /// Reads the clocks.
    pub fn take(host: &HostClock) -> Self {
        let raw = host.bracket(|| kernel_ns(ClockId::MonotonicRaw));
        let Interval::<Cpu> { earliest, latest } = host.during(&raw);
        let [before, boot, after] =
            [ClockId::Monotonic, ClockId::Boottime, ClockId::Monotonic].map(kernel_ns);
        Self {
            raw_ns: raw.value,
            counter_ahead: [earliest, latest]
                .map(|counter| counter.nanos().saturating_sub(raw.value)),
            slept: [boot - after, boot - before],
            namespace_offset_ns: time_namespace::offset_ns().unwrap_or(0),
        }
    }

    /// What has gone wrong since `earlier`.
    pub fn since(&self, earlier: &Self) -> Option<Break> {
        let growth = |old: [i64; 2], new: [i64; 2]| new[0].saturating_sub(old[1]);
        let slept = growth(earlier.slept, self.slept);
        let (gained, lost) = (
            growth(earlier.counter_ahead, self.counter_ahead),
            growth(self.counter_ahead, earlier.counter_ahead),
        );
        let allowed = TOLERANCE + self.raw_ns.saturating_sub(earlier.raw_ns) / RATE_TOLERANCE;
        let moved = self
            .namespace_offset_ns
            .saturating_sub(earlier.namespace_offset_ns);
        if moved != 0 {
            Some(Break::Moved(moved))
        } else if slept > TOLERANCE {
            Some(Break::Suspended(slept))
        } else {
            let jump = if gained > lost { gained } else { -lost };
            (gained.max(lost) > allowed).then_some(Break::Jumped(jump))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleep_or_a_jump_is_noticed_and_a_preempted_read_is_not() {
        let first = Checkpoint {
            raw_ns: 0,
            counter_ahead: [0, 50],
            slept: [0, 50],
            namespace_offset_ns: 0,
        };
        let later = |counter_ahead, slept| {
            Checkpoint {
                raw_ns: 10 * MILLISECOND,
                counter_ahead,
                slept,
                ..first
            }
            .since(&first)
        };
        assert_eq!(later([400, 450], [-20, 30]), None);
        assert_eq!(later([-90_000_000, 450], [-20, 90_000_000]), None);
        assert_eq!(
            later([400, 450], [5_000_050, 5_000_100]),
            Some(Break::Suspended(5_000_000))
        );
        assert_eq!(
            later([5_000_050, 5_000_100], [0, 50]),
            Some(Break::Jumped(5_000_000))
        );
        assert_eq!(
            later([-5_000_050, -5_000_000], [0, 50]),
            Some(Break::Jumped(-5_000_000))
        );
    }
}
