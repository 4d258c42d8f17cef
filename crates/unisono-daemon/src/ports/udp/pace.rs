//! When to drain the UDP socket.
//!
//! A kernel stamp stays exact while its packet waits, and a drain costs more in cache misses than its
//! packets do. So a quiet socket waits for a batch to gather, and a busy one is drained before it fills.

use unisono_core::route::Stamps;
use unisono_core::time::{Cpu, MILLISECOND, Time};

const SHORTEST_WAIT: i64 = MILLISECOND;
/// The parent's promise ages while it waits, which widens the bound by a few nanoseconds a millisecond.
const LONGEST_WAIT: i64 = 12 * MILLISECOND;
/// The packets and stamps worth a drain: a fraction of what the kernel's default buffer holds.
const BATCH: i64 = 32;
/// A port that gathers a batch this quickly cannot wait for the loop's next turn.
const HURRY: i64 = 4 * MILLISECOND;

#[derive(Debug, Default)]
pub struct DrainPace {
    last: Option<Time<Cpu>>,
    wait: i64,
    hurried: bool,
}

impl DrainPace {
    pub fn is_due(&self, now: Time<Cpu>) -> bool {
        self.last.is_none_or(|last| now - last >= self.wait)
    }

    /// When the loop must wake for the port's sake, as in a flood.
    pub fn wake_up(&self) -> Time<Cpu> {
        let last = self.last.filter(|_| self.hurried);
        last.map_or(Time::MAX, |last| last + self.wait)
    }

    /// Notes that a drain found `count` packets and stamps, and whether more wait.
    pub fn drained(&mut self, now: Time<Cpu>, stamps: Stamps, count: usize, backlog: bool) {
        let fitting =
            self.last.map_or(0, |last| now - last).saturating_mul(BATCH) / count.max(1) as i64;
        self.wait = match stamps {
            _ if backlog => 0,
            Stamps::Kernel => fitting
                .min(2 * self.wait)
                .clamp(SHORTEST_WAIT, LONGEST_WAIT),
            // An adapter's clock is read at each drain, and its map needs those reads.
            _ => SHORTEST_WAIT,
        };
        (self.last, self.hurried) = (Some(now), backlog || fitting <= HURRY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn since_zero() -> DrainPace {
        let last = Some(Time::new(0));
        DrainPace {
            last,
            ..DrainPace::default()
        }
    }

    /// The most that one drain finds in the second half of a second, and how many drains there were.
    fn drains(per_millisecond: usize) -> (usize, usize) {
        let (mut pace, mut waiting, mut found) = (since_zero(), 0, Vec::new());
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
            let mut pace = since_zero();
            pace.drained(now, Stamps::Kernel, count, false);
            assert_eq!(pace.wake_up(), wake_up);
        }
    }

    #[test]
    fn a_quiet_port_is_left_alone_and_a_busy_one_is_not() {
        assert!(matches!(drains(1), (12, 41..=42)));
        assert_eq!(drains(8), (32, 125));
        assert_eq!(drains(60), (60, 500));
    }
}
