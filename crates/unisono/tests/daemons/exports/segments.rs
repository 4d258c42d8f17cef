//! ClockBound's files, read with its clients' arithmetic.

use std::fs::File;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use unisono_client::counter::Counter;
use unisono_testkit::eventually;
use unisono_testkit::host::Host;

pub const NAMES: [&str; 3] = ["shm", "shm0", "shm1"];
/// The offset of the status in each of those files.
const STATUS: [usize; 3] = [64, 68, 92];
const SECOND_NS: i64 = 1_000_000_000;

/// Version 3 has no time on a machine whose counter the kernel does not trust.
pub fn has_cpu_counter() -> bool {
    Counter::detect() != Counter::MONOTONIC_RAW
}

/// A place in memory for the files of any number of hosts.
pub struct Tmpfs(TempDir);

impl Tmpfs {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in("/dev/shm").unwrap())
    }

    /// Has the host export cluster time in version 3 from its next start on, and names the directory.
    pub fn give(&self, host: &mut Host) -> PathBuf {
        self.give_for_utc(host.flag("--clockbound-time=cluster"))
    }

    pub fn give_for_utc(&self, host: &mut Host) -> PathBuf {
        let dir = self.0.path().join(&host.name).join("clockbound");
        host.flag(format!("--clockbound-dir={}", dir.display()));
        dir
    }
}

/// The three files, opened once as by a client.
pub struct Segments([File; 3]);

/// A consistent copy of one file.
struct Record([u8; 104]);

impl Record {
    fn word(&self, at: usize) -> i64 {
        i64::from_ne_bytes(*self.0[at..].first_chunk().unwrap())
    }

    fn half_word(&self, at: usize) -> u32 {
        u32::from_ne_bytes(*self.0[at..].first_chunk().unwrap())
    }

    fn time(&self, at: usize) -> i64 {
        self.word(at) * SECOND_NS + self.word(at + 8)
    }
}

impl Segments {
    pub fn open(dir: &Path) -> Self {
        Self(NAMES.map(|name| eventually(name, || File::open(dir.join(name)).ok())))
    }

    /// The record of a version, if it says synchronized.
    fn record(&self, version: usize) -> Option<Record> {
        let read = || {
            let mut bytes = [0; 104];
            self.0[version - 1].read_at(&mut bytes, 0).unwrap();
            bytes
        };
        let record = eventually("a whole record", || {
            let bytes = read();
            (bytes[14] % 2 == 0 && bytes == read()).then_some(Record(bytes))
        });
        (record.half_word(STATUS[version - 1]) == 1).then_some(record)
    }

    /// Whether each of the versions 1, 2 and 3 says synchronized.
    pub fn statuses(&self) -> [bool; 3] {
        [1, 2, 3].map(|version| self.record(version).is_some())
    }

    #[track_caller]
    pub fn await_statuses(&self, statuses: [bool; 3]) {
        eventually(&format!("the statuses {statuses:?}"), || {
            (self.statuses() == statuses).then_some(())
        });
    }

    /// The interval that a client of version 3 gets, unless its status is unknown.
    pub fn time(&self) -> Option<RangeInclusive<i64>> {
        let record = self.record(3)?;
        let period = record.word(56) as u64 as f64 / 2_f64.powi(64 + i32::from(record.0[97]));
        let age = (Counter::detect().read() - record.word(16) as u64) as f64 * period;
        let center = record.time(24) + (age * 1e9) as i64;
        let half = record.word(72) + (age * f64::from(record.half_word(88))) as i64;
        (center <= record.time(40)).then_some(center - half..=center + half)
    }

    /// Of version 2: when it was written on the monotonic clock, the bound then, and its growth in ppb.
    pub fn system_bound(&self) -> Option<(i64, i64, i64)> {
        let record = self.record(2)?;
        let drift_ppb = record.half_word(64).into();
        Some((record.time(16), record.word(48), drift_ppb))
    }
}
