//! The adapter's counter, in nominal nanoseconds.

use std::time::Duration;

use unisono_client::writer::SLOPE_SHIFT;
use unisono_core::time::{Adapter, Cpu, Interval, MILLISECOND, Time, nanos};
use unisono_net::clock::{HostClock, Skew, TickScale};
use unisono_rdma::verbs::{ClockSpec, Endpoint, Error, TickUnwrapper};

#[derive(Debug)]
pub struct AdapterClock {
    spec: ClockSpec,
    line: TickUnwrapper,
    skew: Skew,
    last_read: u64,
    pub next_read: Time<Cpu>,
}

impl AdapterClock {
    pub fn of(endpoint: &Endpoint, skew: Skew) -> Result<Option<Self>, Error> {
        let Some(spec) = endpoint.clock() else {
            return Ok(None);
        };
        let last_read = endpoint.read_clock()?;
        Ok(Some(Self {
            spec,
            line: TickUnwrapper::new(spec, last_read),
            skew,
            last_read,
            next_read: Time::MIN,
        }))
    }

    pub fn time(&mut self, ticks: u64) -> Time<Adapter> {
        Time::new(self.skew.apply(self.line.nanos(ticks)))
    }

    pub fn tick_ns(&self) -> u32 {
        // A nanosecond more for the rounding of the skew.
        self.line.tick_nanos() as u32 + 1
    }

    /// Reads the adapter's counter between two reads of the CPU's. The next read is due in `interval`.
    pub fn read(
        &mut self,
        endpoint: &Endpoint,
        host: &HostClock,
        interval: Duration,
    ) -> Result<(Interval<Cpu>, Time<Adapter>), Error> {
        self.next_read = host.now() + nanos(interval);
        // The first read after a sleep spends most of its time on cache misses before the device.
        endpoint.read_clock()?;
        let read = host.bracket(|| endpoint.read_clock());
        let during = host.during(&read);
        self.last_read = read.value?;
        Ok((during, self.time(self.last_read)))
    }

    /// The adapter's scale at its last read, and its mask.
    pub fn scale(&mut self) -> Option<(TickScale<Adapter>, u64)> {
        let slope = ((MILLISECOND as u128) << SLOPE_SHIFT) / u128::from(self.spec.khz);
        let scale = TickScale {
            ticks: self.last_read,
            at: self.time(self.last_read),
            slope: self.skew.apply_to_slope(slope.try_into().ok()?),
        };
        Some((scale, self.spec.mask))
    }
}
