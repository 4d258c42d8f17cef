//! A publisher whose cluster time is `EPOCH_NS` plus `CLOCK_MONOTONIC_RAW`, so that tests know the truth.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use unisono_client::counter::Counter;
use unisono_client::writer::{
    Fit, Line, PageWriter, Publication, SLOPE_SHIFT, SystemSample, UtcFit,
};

pub const RAW: Counter = Counter::MONOTONIC_RAW;
pub const EPOCH_NS: i64 = 1_800_000_000_000_000_000;
pub const ONE: u64 = 1 << SLOPE_SHIFT;
pub const PPM: u64 = ONE / 1_000_000;
pub const MS: u64 = 1_000_000;

pub fn truth() -> i64 {
    EPOCH_NS + RAW.read() as i64
}

pub fn system_ns() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_nanos() as i64
}

/// Counts each tick of `counter` as a nanosecond, with a bound of 1 µs.
pub fn publication(counter: Counter) -> Publication {
    let base = counter.read();
    let line = |offset: i64, slope| Line {
        ns: EPOCH_NS + base as i64 + offset,
        slope,
    };
    Publication {
        utc: UtcFit::Unknown,
        timeline: 7,
        fit: Fit {
            base,
            earliest: line(-1000, ONE - PPM),
            estimate: line(0, ONE),
            latest: line(1000, ONE + PPM),
            horizon: 240 * MS,
            tail_growth: PPM,
            expires: 600_000 * MS,
        },
        adapter: None,
        devices: Default::default(),
        system: SystemSample {
            before: counter.read(),
            system_ns: system_ns(),
            after: counter.read(),
            slack_ns: 1000,
        },
    }
}

pub fn serving_writer(dir: &Path) -> PageWriter {
    let mut writer = PageWriter::open(dir, RAW).unwrap();
    writer.publish(&publication(RAW));
    writer
}
