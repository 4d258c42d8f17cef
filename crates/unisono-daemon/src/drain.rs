//! When to look at the UDP port.
//!
//! Kernel stamps do not age, and a look costs more in cold caches than its packets do. So a quiet
//! port waits for a batch to gather, and a busy one is drained before its buffer can fill.

use unisono_core::route::Stamps;
use unisono_core::time::{Cpu, MILLISECOND, Time};

const SHORTEST_WAIT: i64 = MILLISECOND;
/// Time that waits in a buffer ages, and widens the bound by a few nanoseconds a millisecond.
const LONGEST_WAIT: i64 = 12 * MILLISECOND;
/// The packets and stamps worth a look: a fraction of what the kernel's default buffer holds.
const BATCH: i64 = 32;
/// A port that gathers a batch this quickly cannot wait for the loop's next turn.
const HURRY: i64 = 4 * MILLISECOND;

#[derive(Debug)]
pub struct DrainPace {
    last: Time<Cpu>,
    wait: i64,
    hurried: bool,
}

impl DrainPace {
    pub fn new(now: Time<Cpu>) -> Self {
        Self {
            last: now,
            wait: 0,
            hurried: false,
        }
    }

    pub fn is_due(&self, now: Time<Cpu>) -> bool {
        now - self.last >= self.wait
    }

    /// When the loop must wake for the port's sake, as in a flood.
    pub fn wake_up(&self) -> Time<Cpu> {
        if self.hurried {
            self.last + self.wait
        } else {
            Time::MAX
        }
    }

    /// Notes that a look found `count` packets and stamps, and whether more wait.
    pub fn drained(&mut self, now: Time<Cpu>, stamps: Stamps, count: usize, backlog: bool) {
        let fitting = (now - self.last).saturating_mul(BATCH) / count.max(1) as i64;
        self.wait = match stamps {
            _ if backlog => 0,
            Stamps::Kernel => fitting
                .min(2 * self.wait)
                .clamp(SHORTEST_WAIT, LONGEST_WAIT),
            // An adapter's clock is read at each look, and its map needs those reads.
            _ => SHORTEST_WAIT,
        };
        (self.last, self.hurried) = (now, fitting <= HURRY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The most that one look finds in the second half of a second, and how many looks there were.
    fn looks(per_millisecond: usize) -> (usize, usize) {
        let (mut pace, mut waiting, mut found) = (DrainPace::new(Time::new(0)), 0, Vec::new());
        for now in (1..=1000).map(|tick| Time::new(tick * MILLISECOND)) {
            waiting += per_millisecond;
            if pace.is_due(now) {
                pace.drained(now, Stamps::Kernel, waiting, false);
                found.extend((now.nanos() > 500 * MILLISECOND).then_some(waiting));
                waiting = 0;
            }
        }
        (*found.iter().max().unwrap(), found.len())
    }

    #[test]
    fn only_a_flood_wakes_the_loop() {
        let now = Time::new(20 * MILLISECOND);
        for (count, wake_up) in [(40, Time::MAX), (250, now + SHORTEST_WAIT)] {
            let mut pace = DrainPace::new(Time::new(0));
            pace.drained(now, Stamps::Kernel, count, false);
            assert_eq!(pace.wake_up(), wake_up);
        }
    }

    #[test]
    fn a_quiet_port_is_left_alone_and_a_busy_one_is_not() {
        assert!(matches!(looks(1), (12, 41..=42)));
        assert_eq!(looks(8), (32, 125));
        assert_eq!(looks(60), (60, 500));
    }
}
