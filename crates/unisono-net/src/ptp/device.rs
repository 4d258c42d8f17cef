//! A PTP clock's device, and the three ways to read it against the system clock.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::mem::zeroed;
use std::os::fd::AsRawFd;

use rustix::time::ClockId;
use unisono_core::time::SECOND;

use crate::clock::kernel_ns;

/// A bracketed read is the narrowest of this many.
const SAMPLES: usize = 5;
/// The hardware states no error for a precise read. It is taken to be at most this.
const PRECISE_ERROR_NS: i64 = 100;
/// A step of the system clock can fail one check, so each way of reading gets this many.
const TRIES: usize = 3;
/// A read may take this long, or twice as long as the quickest kind. It is made for every batch of
/// stamps, and a precise one costs mlx5 two commands to its firmware.
const AFFORDABLE_NS: i64 = 20_000;

/// The clock read `value` while the system clock went from `before` to `after`.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub before: i64,
    pub value: i64,
    pub after: i64,
}

#[derive(Clone, Copy, Debug)]
enum Method {
    /// The hardware latches both clocks at once.
    Precise,
    /// The driver brackets just the register read.
    Extended,
    /// The kernel brackets the whole call to the driver.
    Basic,
}

/// An open `/dev/ptpN`. It is read-only, so the kernel would refuse to steer through it.
#[derive(Debug)]
pub struct Device {
    file: File,
    method: Method,
}

impl Device {
    /// Opens clock `number`, and picks the best way of reading that works and is quick.
    pub fn open(number: u32) -> io::Result<Self> {
        let mut device = Self {
            file: File::open(format!("/dev/ptp{number}"))?,
            method: Method::Basic,
        };
        let costs = [Method::Precise, Method::Extended, Method::Basic].map(|method| {
            device.method = method;
            let costs = (0..TRIES).map(|_| device.check());
            let cost = costs.min_by_key(|cost| cost.as_ref().copied().unwrap_or(i64::MAX));
            cost.unwrap_or_else(|| Err(nonsense()))
                .map(|cost| (method, cost))
        });
        let least = costs.iter().flatten().map(|it| it.1).min().unwrap_or(0);
        let is_affordable = |it: &&(Method, i64)| it.1 <= AFFORDABLE_NS.max(2 * least);
        if let Some(&(method, _)) = costs.iter().flatten().find(is_affordable) {
            device.method = method;
            return Ok(device);
        }
        let [.., basic] = costs;
        basic.map(|_| device)
    }

    /// Gives how long a read took.
    fn check(&self) -> io::Result<i64> {
        let start = kernel_ns(ClockId::Realtime);
        let reading = self.read()?;
        let (middle, end) = (
            reading.before.midpoint(reading.after),
            kernel_ns(ClockId::Realtime),
        );
        ((start..=end).contains(&middle).then_some(end - start)).ok_or_else(nonsense)
    }

    pub fn method_name(&self) -> &'static str {
        match self.method {
            Method::Precise => "precise",
            Method::Extended => "extended",
            Method::Basic => "basic",
        }
    }

    pub fn read(&self) -> io::Result<Reading> {
        let fd = self.file.as_raw_fd();
        // SAFETY: each request gets the structure that its number names, which outlives the call.
        // All three are plain C structures, for which all zeroes is valid.
        let reading = unsafe {
            match self.method {
                Method::Precise => {
                    let mut pair: libc::ptp_sys_offset_precise = zeroed();
                    succeeded(libc::ioctl(fd, libc::PTP_SYS_OFFSET_PRECISE, &raw mut pair))?;
                    let times = [pair.sys_realtime, pair.device, pair.sys_realtime];
                    narrowest([&times[..]]).map(|exact| Reading {
                        before: exact.before - PRECISE_ERROR_NS,
                        after: exact.after.saturating_add(PRECISE_ERROR_NS),
                        ..exact
                    })
                }
                Method::Extended => {
                    let mut all: libc::ptp_sys_offset_extended = zeroed();
                    all.n_samples = SAMPLES as _;
                    succeeded(libc::ioctl(fd, libc::PTP_SYS_OFFSET_EXTENDED, &raw mut all))?;
                    narrowest(all.ts[..SAMPLES].iter().map(|times| &times[..]))
                }
                Method::Basic => {
                    let mut all: libc::ptp_sys_offset = zeroed();
                    all.n_samples = SAMPLES as _;
                    succeeded(libc::ioctl(fd, libc::PTP_SYS_OFFSET, &raw mut all))?;
                    narrowest(all.ts[..=2 * SAMPLES].windows(3).step_by(2))
                }
            }
        };
        reading.ok_or_else(nonsense)
    }
}

/// The narrowest of some triples of system clock, PTP clock and system clock.
fn narrowest<'a>(triples: impl IntoIterator<Item = &'a [libc::ptp_clock_time]>) -> Option<Reading> {
    let nanos = |time: libc::ptp_clock_time| {
        let nanos = time.sec.checked_mul(SECOND)?.checked_add(time.nsec.into());
        nanos.filter(|&nanos| nanos > 0)
    };
    let readings = triples.into_iter().filter_map(|times| {
        Some(Reading {
            before: nanos(times[0])?,
            value: nanos(times[1])?,
            after: nanos(times[2])?,
        })
    });
    readings
        .filter(|reading| reading.before <= reading.after)
        .min_by_key(|reading| reading.after - reading.before)
}

fn nonsense() -> io::Error {
    io::Error::other("the driver returns impossible times")
}

pub fn succeeded(status: libc::c_int) -> io::Result<()> {
    match status {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_narrowest_possible_triple_wins() {
        let time = |(sec, nsec)| libc::ptp_clock_time {
            sec,
            nsec,
            reserved: 0,
        };
        let triples = [
            [(5, 0), (42, 1), (5, 900)],
            [(5, 999_999_800), (42, 2), (6, 300)],
            [(6, 500), (42, 3), (6, 400)],
            [(0, 0), (42, 4), (0, 0)],
            [(6, 600), (i64::MAX, 5), (6, 601)],
        ]
        .map(|triple| triple.map(time));
        let best = narrowest(triples.iter().map(|times| &times[..])).unwrap();
        assert_eq!(best.value, 42 * SECOND + 2);
        assert!(narrowest(triples[2..].iter().map(|times| &times[..])).is_none());
    }
}
