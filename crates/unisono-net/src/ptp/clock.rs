//! A PTP clock, read often enough to convert its adapter's stamps to the CPU counter.

use std::io;

use unisono_core::LocalStamp;
use unisono_core::time::{Cpu, Interval, Time};

use super::device::Device;
use super::discovery::{Adapter, Origin};
use super::smoothed::SmoothedClock;
use crate::system::SystemClock;

#[derive(Debug)]
pub struct PtpClock {
    pub adapter: Adapter,
    device: Device,
    smoothed: SmoothedClock,
    pub last_read: Time<Cpu>,
    /// Why the last read failed.
    pub failure: Option<io::Error>,
}

/// What came of reading the clock.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// Stamps from before the read can be placed.
    Followed,
    /// The read was of no use.
    Lost,
    /// Another program stepped the clock by this much.
    Stepped(i64),
}

impl PtpClock {
    pub fn new(adapter: Adapter, device: Device) -> Self {
        Self {
            adapter,
            device,
            smoothed: SmoothedClock::default(),
            last_read: Time::MIN,
            failure: None,
        }
    }

    pub fn describe(&self) -> String {
        let (Adapter { port, clock, .. }, method) = (&self.adapter, self.device.method_name());
        format!("{port}, /dev/ptp{clock}, {method} reads")
    }

    /// Reads the clock. The kernel times the read on the system clock, so its time on the counter
    /// has the errors of both the read and the system clock's conversion.
    pub fn read(&mut self, system: &mut SystemClock) -> Progress {
        let call = system.host().bracket(|| self.device.read());
        let limits = system.host().during(&call);
        system.read();
        self.last_read = limits.latest;
        let reading = match call.value {
            Ok(reading) => reading,
            Err(error) => {
                self.failure = Some(error);
                return Progress::Lost;
            }
        };
        self.failure = None;
        let half_width = (reading.after - reading.before) / 2 + 1;
        let middle = system.place(reading.before.midpoint(reading.after));
        let Some(LocalStamp::Cpu { time, slack }) = middle else {
            return Progress::Lost;
        };
        let instant = Interval {
            earliest: time,
            latest: time,
        };
        // The width is in the system clock's nanoseconds, which a slew can make an eighth longer.
        let during = instant.widened(half_width + half_width / 8 + 1 + i64::from(slack));
        if during.gap(limits) > 0 {
            self.failure = Some(io::Error::other("the driver returns stale times"));
            return Progress::Lost;
        }
        let step = self.smoothed.observe(during, reading.value);
        step.map_or(Progress::Followed, Progress::Stepped)
    }

    /// When the adapter made `stamp`, if it did and that can be told.
    pub fn place(&self, stamp: i64, origin: Origin) -> Option<LocalStamp> {
        self.adapter
            .made(origin)
            .then(|| self.smoothed.place(stamp))?
    }
}
