//! The adapter's counter, in nominal nanoseconds.

use unisono_client::writer::SLOPE_SHIFT;
use unisono_core::Node;
use unisono_core::time::{Adapter, MILLISECOND, Time};
use unisono_net::clock::{HostClock, Ruler, Skew};
use unisono_rdma::verbs::{ClockSpec, Endpoint, Error, TickUnwrapper};

#[derive(Debug)]
pub struct AdapterClock {
    spec: ClockSpec,
    line: TickUnwrapper,
    skew: Skew,
    last_read: u64,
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
        }))
    }

    pub fn time(&mut self, ticks: u64) -> Time<Adapter> {
        Time::new(self.skew.apply(self.line.nanos(ticks)))
    }

    pub fn tick_ns(&self) -> u32 {
        // A nanosecond more for the rounding of the skew.
        self.line.tick_nanos() as u32 + 1
    }

    /// Ties the adapter's counter to the CPU's once more.
    pub fn read(
        &mut self,
        endpoint: &Endpoint,
        node: &mut Node,
        host: &HostClock,
    ) -> Result<(), Error> {
        // The first read after a sleep spends most of its time on cache misses before the device.
        endpoint.read_clock()?;
        let read = host.bracket(|| endpoint.read_clock());
        let during = host.during(&read);
        self.last_read = read.value?;
        node.handle_adapter_read(during, self.time(self.last_read));
        Ok(())
    }

    /// The adapter's scale at its last read, and its mask.
    pub fn ruler(&mut self) -> Option<(Ruler<Adapter>, u64)> {
        let slope = ((MILLISECOND as u128) << SLOPE_SHIFT) / u128::from(self.spec.khz);
        let ruler = Ruler {
            ticks: self.last_read,
            at: self.time(self.last_read),
            slope: self.skew.apply_to_slope(slope.try_into().ok()?),
        };
        Some((ruler, self.spec.mask))
    }
}
