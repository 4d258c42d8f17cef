//! Seeded simulations of the real writer and reader, on a counter that the test controls.

mod conversion;
mod curve;

use fastrand::Rng;

use super::file::PageFile;
use super::publisher::Publisher;
use super::{Fit, Line, Publication, SLOPE_SHIFT, SystemSample};
use crate::Time;
use crate::counter::Counter;
use crate::identity::Boot;
use crate::page::{Field, Page};
use crate::record::{Record, read_plain};

const EPOCH_NS: i64 = 1_800_000_000_000_000_000;
const COUNTER: Counter = Counter::MONOTONIC_RAW;

fn boot() -> Boot {
    Boot::from_id("simulated")
}

fn new_page() -> PageFile {
    PageFile::open(tempfile::tempdir().unwrap().path())
        .unwrap()
        .0
}

fn start(page: &Page, now: u64) -> Publisher {
    Publisher::take_over(page, true, boot(), (COUNTER, 0), |_| now)
}

/// Reads by the general path, and checks that the fast path agrees wherever it answers.
fn read(page: &Page, ticks: u64) -> Option<Time> {
    let record = page
        .slots
        .try_read(|slot| Some((Record::load(slot, 0), 0)))
        .unwrap();
    let time = record.time_at(ticks).ok();
    let plain = read_plain(page, boot().identity(COUNTER), |_| Some(ticks));
    assert!(plain.is_none() || plain == time, "{plain:?} {time:?}");
    time
}

/// True cluster time, as a line through tick zero.
#[derive(Clone, Copy)]
struct Oscillator {
    slope: u64,
}

impl Oscillator {
    /// From 24 MHz, as on some Arm hosts, to 5 GHz.
    fn random(random: &mut Rng) -> Self {
        let mhz = [24, 156, 1000, 2450, 5000][random.usize(..5)];
        Self {
            slope: (1000 << SLOPE_SHIFT) / mhz + random.u64(..1 << 30),
        }
    }

    /// With fraction bits.
    fn exact(self, ticks: u64) -> i128 {
        (i128::from(EPOCH_NS) << SLOPE_SHIFT) + i128::from(ticks) * i128::from(self.slope)
    }

    fn ns(self, ticks: u64) -> i64 {
        (self.exact(ticks) >> SLOPE_SHIFT) as i64
    }

    fn ticks(self, ns: u64) -> u64 {
        ((u128::from(ns) << SLOPE_SHIFT) / u128::from(self.slope)) as u64
    }

    fn ms(self, ms: u64) -> u64 {
        self.ticks(ms * 1_000_000)
    }

    fn ppb(self, ppb: u64) -> u64 {
        (u128::from(self.slope) * u128::from(ppb) / 1_000_000_000) as u64
    }

    /// The truth, give or take `error_ns` and `error_ppb`.
    fn fit(self, base: u64, error_ns: i64, error_ppb: u64) -> Fit {
        let rounded = ((self.exact(base) + (1 << (SLOPE_SHIFT - 1))) >> SLOPE_SHIFT) as i64;
        let spread = self.ppb(error_ppb);
        Fit {
            base,
            earliest: Line {
                ns: self.ns(base) - error_ns,
                slope: self.slope - spread,
            },
            estimate: Line {
                ns: rounded,
                slope: self.slope,
            },
            latest: Line {
                ns: self.ns(base) + 1 + error_ns,
                slope: self.slope + spread,
            },
            horizon: self.ms(240),
            tail_growth: spread,
            expires: self.ms(60_000),
        }
    }

    #[track_caller]
    fn assert_inside(self, time: &Time, ticks: u64) {
        let bound =
            i128::from(time.earliest_ns) << SLOPE_SHIFT..=i128::from(time.latest_ns) << SLOPE_SHIFT;
        assert!(
            bound.contains(&self.exact(ticks)),
            "{} is outside {time:?}",
            self.ns(ticks)
        );
        assert!((time.earliest_ns..=time.latest_ns).contains(&time.estimate_ns));
    }
}

fn publication(fit: Fit) -> Publication {
    Publication {
        utc: super::UtcFit::Unknown,
        timeline: 1,
        fit,
        adapter: None,
        devices: Default::default(),
        system: SystemSample::default(),
    }
}

/// Spread evenly over the orders of magnitude below `limit`.
fn any_scale(random: &mut Rng, limit: u64) -> u64 {
    let bits = random.u32(0..=limit.ilog2());
    random.u64(0..=limit >> bits)
}
