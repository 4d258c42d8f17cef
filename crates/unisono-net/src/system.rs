//! The system clock, read often enough to convert the kernel's stamps to the CPU counter.

use unisono_client::writer::SystemSample;
use unisono_core::LocalStamp;
use unisono_core::time::{Cpu, System, Time};

use crate::clock::{Bracket, HostClock};
use crate::steered::SteeredClock;

/// The system clock's recent reads.
#[derive(Debug)]
pub struct SystemClock {
    host: HostClock,
    steered: SteeredClock,
    last: Bracket<i64>,
    last_sampled: Bracket<i64>,
    step: Option<i64>,
}

impl SystemClock {
    /// Starts following the clock.
    pub fn new(host: HostClock) -> Self {
        let last = host.read_system();
        Self {
            host,
            steered: SteeredClock::default(),
            last,
            last_sampled: last,
            step: None,
        }
    }

    /// The counter that the clock is followed on.
    pub fn host(&self) -> &HostClock {
        &self.host
    }

    /// Reads the clock, which should happen every [`LONGEST_GAP`](crate::steered::LONGEST_GAP).
    pub fn read(&mut self) {
        self.last = self.host.read_system();
        let during = self.host.during(&self.last);
        self.step = self.steered.observe(during, self.last.value).or(self.step);
    }

    /// The last read.
    pub fn last(&self) -> (Time<Cpu>, Time<System>) {
        self.host.skewed_system(&self.last)
    }

    /// How long the last read took.
    pub fn last_width(&self) -> i64 {
        2 * self.host.during(&self.last).half_width()
    }

    /// When the clock read `stamp`, if that can be told.
    pub fn place(&self, stamp: i64) -> Option<LocalStamp> {
        let placed = (self.steered.place(stamp)).or_else(|| self.steered.place_roughly(stamp));
        placed.filter(|_| self.step.is_none())
    }

    /// The size of a step since the last call. No stamp is placed until it has been taken, and the
    /// caller must then see to it that packets from before the step count for nothing.
    pub fn take_step(&mut self) -> Option<i64> {
        self.step.take()
    }

    /// The last read as it was taken, and the most that the clock may have strayed from a straight
    /// line since an `earlier` one.
    pub fn straightness_since(&self, earlier: &Bracket<i64>) -> (Bracket<i64>, Option<i64>) {
        let during = self.host.during(earlier);
        let distance = self.steered.worst_straightness(during, earlier.value);
        (self.last, distance)
    }

    /// The last read, for the page, with how far the clock may have left a straight line since the
    /// previous such sample.
    pub fn sample(&mut self) -> SystemSample {
        let previous = std::mem::replace(&mut self.last_sampled, self.last);
        let during = self.host.during(&previous);
        let slack = self.steered.straightness(during, previous.value);
        SystemSample {
            before: self.last.before,
            system_ns: self.last.value,
            after: self.last.after,
            slack_ns: slack.map_or(u64::MAX, i64::unsigned_abs),
        }
    }
}
