//! The three versions of ClockBound's shared memory segment, all in native byte order.

use std::path::Path;
use std::sync::atomic::{Ordering, fence};

use anyhow::{Result, bail, ensure};
use unisono_client::writer::SLOPE_SHIFT;
use unisono_core::time::SECOND;

use super::shared_file::SharedFile;

const MAGIC: [u32; 2] = [0x414D_5A4E, 0x4342_0200];
const LONGEST: usize = 104;
/// The word that holds the size, the version and the generation. The record follows it.
const HEADER: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
    V3,
}

impl Version {
    /// The file's name, its size, and the number in its header.
    fn traits(self) -> (&'static str, usize, u16) {
        match self {
            Self::V1 => ("shm", 72, 1),
            Self::V2 => ("shm0", 80, 2),
            // The oldest version that can read it, and its own.
            Self::V3 => ("shm1", LONGEST, 0x0303),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub synchronized: bool,
    /// Version 3 only.
    pub as_of_ticks: u64,
    /// Version 3 only: nanoseconds per tick, with [`SLOPE_SHIFT`] fraction bits.
    pub slope: u64,
    /// Cluster time in version 3, and `CLOCK_MONOTONIC_COARSE` before it.
    pub as_of_ns: i64,
    pub void_after_ns: i64,
    pub bound_ns: i64,
    pub drift_ppb: u32,
}

impl Record {
    /// Its bound of over a century is true even for a program that ignores the status.
    pub const UNKNOWN: Self = Self {
        synchronized: false,
        as_of_ticks: 0,
        slope: 0,
        as_of_ns: 0,
        void_after_ns: 0,
        bound_ns: 4_000_000_000 * SECOND,
        drift_ppb: 0,
    };

    /// The whole segment. Its disruption fields stay zero, or clients would want a vmclock device.
    fn encode(&self, version: Version, generation: u16) -> [u64; LONGEST / 8] {
        let mut bytes = [0; LONGEST];
        let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
        let (_, size, number) = version.traits();
        put(0, &MAGIC[0].to_ne_bytes());
        put(4, &MAGIC[1].to_ne_bytes());
        put(8, &(size as u32).to_ne_bytes());
        put(12, &number.to_ne_bytes());
        put(14, &generation.to_ne_bytes());

        let [times, bound, drift, status] = match version {
            Version::V1 => [16, 48, 56, 64],
            Version::V2 => [16, 48, 64, 68],
            Version::V3 => [24, 72, 88, 92],
        };
        for (at, nanos) in [(times, self.as_of_ns), (times + 16, self.void_after_ns)] {
            put(at, &nanos.div_euclid(SECOND).to_ne_bytes());
            put(at + 8, &nanos.rem_euclid(SECOND).to_ne_bytes());
        }
        put(bound, &self.bound_ns.to_ne_bytes());
        put(drift, &self.drift_ppb.to_ne_bytes());
        put(status, &i32::from(self.synchronized).to_ne_bytes());
        if version == Version::V3 {
            let (fraction, shift) = period(self.slope);
            put(16, &self.as_of_ticks.to_ne_bytes());
            put(56, &fraction.to_ne_bytes());
            put(97, &[shift]);
        }
        let (words, _) = bytes.as_chunks();
        std::array::from_fn(|word| u64::from_ne_bytes(words[word]))
    }
}

/// Seconds per tick as `fraction / 2^(64 + shift)`, with all of the fraction's bits in use.
pub(super) fn period(slope: u64) -> (u64, u8) {
    let wide = (u128::from(slope) << 64) / SECOND as u128;
    let excess = 64_u32.saturating_sub(wide.leading_zeros());
    ((wide >> excess) as u64, (SLOPE_SHIFT - excess) as u8)
}

/// One of the three files.
#[derive(Debug)]
pub struct Segment {
    file: SharedFile,
    pub version: Version,
    /// Odd if the last daemon died while it wrote.
    generation: u16,
}

impl Segment {
    pub fn open(dir: &Path, version: Version) -> Result<Self> {
        let (name, size, _) = version.traits();
        let file = SharedFile::open(dir.join(name), size / 8)?;
        let generation = generation_in(&file);
        Ok(Self {
            file,
            version,
            generation,
        })
    }

    /// Whether a client can open it.
    pub fn has_header(&self) -> bool {
        let expected = Record::UNKNOWN.encode(self.version, self.generation);
        let mut found = self.file.words().iter().zip(&expected[..=HEADER]);
        self.generation != 0 && found.all(|(word, &value)| word.load(Ordering::Relaxed) == value)
    }

    pub fn write(&mut self, record: &Record) {
        let odd = self.generation | 1;
        // Clients take zero for a file that was never written.
        self.generation = odd.checked_add(1).unwrap_or(2);
        let [during, after] = [odd, self.generation].map(|each| record.encode(self.version, each));
        let words = self.file.words();
        if words.is_empty() {
            return;
        }
        // A client that looks between here and the end falls back on its last record.
        words[HEADER].store(during[HEADER], Ordering::Relaxed);
        fence(Ordering::Release);
        for (word, &value) in words.iter().zip(&during) {
            word.store(value, Ordering::Relaxed);
        }
        words[HEADER].store(after[HEADER], Ordering::Release);
    }

    /// Readies the file for the next write, and says what had happened to it.
    pub fn mend(&mut self) -> Result<()> {
        if self.file.check()? {
            let fresh = Self::open(&self.file.path.with_file_name(""), self.version)?;
            // Clients that have the deleted file open would miss a later withdrawal.
            std::mem::replace(self, fresh).write(&Record::UNKNOWN);
            bail!(
                "{} was deleted, and is made again; restart the ClockBound clients that had it open",
                self.file.path.display()
            );
        }
        ensure!(
            [0, self.generation].contains(&generation_in(&self.file)),
            "another program writes {}; stop the ClockBound daemon",
            self.file.path.display()
        );
        Ok(())
    }
}

fn generation_in(file: &SharedFile) -> u16 {
    let header = file.words()[HEADER].load(Ordering::Relaxed);
    let [.., first, second] = header.to_ne_bytes();
    u16::from_ne_bytes([first, second])
}
