//! The adapter's counter, in nominal nanoseconds.

use unisono_client::writer::SLOPE_SHIFT;
use unisono_core::time::{Adapter, Cpu, Interval, MILLISECOND, Time};
use unisono_net::clock::{Bracket, HostClock, Skew, TickScale};
use unisono_rdma::verbs::{Clock, Error, TickUnwrapper};

/// Reads an adapter's counter between two reads of the CPU's.
fn read_between(clock: &Clock, host: &HostClock) -> Result<(Interval<Cpu>, u64), Error> {
    // The first read after a sleep spends most of its time on cache misses before the device.
    let counter = host.counter();
    let [_, read] = [(); 2].map(|()| clock.read(|| counter.read()));
    let read = read?;
    let during = host.during(&Bracket {
        before: read.before,
        value: (),
        after: read.after,
    });
    let (earliest, latest) = (
        during.earliest + read.margins[0],
        during.latest - read.margins[1],
    );
    Ok((Interval { earliest, latest }, read.ticks))
}

#[derive(Debug)]
pub struct AdapterClock {
    clock: Clock,
    /// It starts at the first count that is seen.
    line: Option<TickUnwrapper>,
    skew: Skew,
    last_read: Option<u64>,
    pub next_read: Time<Cpu>,
}

impl AdapterClock {
    pub fn new(clock: &Clock, skew: Skew) -> Self {
        Self {
            clock: clock.clone(),
            line: None,
            skew,
            last_read: None,
            next_read: Time::MIN,
        }
    }

    pub fn time(&mut self, ticks: u64) -> Time<Adapter> {
        let line = (self.line).get_or_insert_with(|| TickUnwrapper::new(self.clock.spec, ticks));
        Time::new(self.skew.apply(line.nanos(ticks)))
    }

    pub fn tick_ns(&self) -> u32 {
        // A nanosecond more for the rounding of the skew.
        TickUnwrapper::new(self.clock.spec, 0).tick_nanos() as u32 + 1
    }

    /// The next read is due in `interval`.
    pub fn read(
        &mut self,
        host: &HostClock,
        interval: i64,
    ) -> Result<(Interval<Cpu>, Time<Adapter>), Error> {
        self.next_read = host.now() + interval;
        let (during, ticks) = read_between(&self.clock, host)?;
        self.last_read = Some(ticks);
        Ok((during, self.time(ticks)))
    }

    /// The adapter's scale at its last read, and its mask.
    pub fn scale(&mut self) -> Option<(TickScale<Adapter>, u64)> {
        let slope = ((MILLISECOND as u128) << SLOPE_SHIFT) / u128::from(self.clock.spec.khz);
        let ticks = self.last_read?;
        let scale = TickScale {
            ticks,
            at: self.time(ticks),
            slope: self.skew.apply_to_slope(slope.try_into().ok()?),
        };
        Some((scale, self.clock.spec.mask))
    }
}
