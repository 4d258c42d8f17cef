//! Damages a real page under a reader, and under writers that take it over.
#![no_main]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arbitrary::Arbitrary;
use unisono_client::counter::Counter;
use unisono_client::writer::{
    AdapterFit, Fit, Line, PageWriter, Publication, SLOPE_SHIFT, SystemSample, UtcFit,
};
use unisono_client::{Clock, Stamp, Time};
use unisono_fuzz::{Edit, Number};

const MAX_STEPS: usize = 48;
const EPOCH_NS: i64 = 1_800_000_000_000_000_000;
const ONE: u64 = 1 << SLOPE_SHIFT;
const PPM: u64 = ONE / 1_000_000;
const ADAPTER_MASK: u64 = (1 << 41) - 1;

// Offsets in words, from docs/reference/page.md.
const SEQUENCE: u64 = 16;
const SLOTS: u64 = 32;
const SLOT_WORDS: u64 = 64;
const NEWEST: u64 = 496;
const CELLS: u64 = 512;
const CELL_WORDS: u64 = 48;
const PAGE_WORDS: u64 = 25_088;

#[derive(Arbitrary, Debug)]
enum Step {
    Damage(Place, Edit),
    Publish { shift: i32, with_adapter: bool },
    Withdraw,
    TakeOver { fastest_counter: bool },
    Reopen,
    Convert(Number),
}

/// Most of the page is unused, so damage is mostly put in the words that are read.
#[derive(Arbitrary, Debug)]
enum Place {
    Header(u8),
    Sequence,
    Slot { second: bool, word: u8 },
    Newest,
    Cell { index: u8, word: u8 },
    Anywhere(u16),
}

impl Place {
    fn word(&self) -> u64 {
        match *self {
            Self::Header(word) => u64::from(word % 3),
            Self::Sequence => SEQUENCE,
            Self::Slot { second, word } => {
                SLOTS + u64::from(second) * SLOT_WORDS + u64::from(word % 24)
            }
            Self::Newest => NEWEST,
            Self::Cell { index, word } => {
                CELLS + u64::from(index % 8) * CELL_WORDS + u64::from(word % 38)
            }
            Self::Anywhere(word) => u64::from(word) % PAGE_WORDS,
        }
    }
}

/// Readings to convert.
#[derive(Clone, Copy)]
struct Moment {
    stamp: Stamp,
    system_ns: i64,
    adapter_ticks: u64,
}

impl Moment {
    fn now(clock: &Clock, counter: Counter) -> Self {
        Self {
            stamp: clock.stamp(),
            system_ns: system_ns(),
            adapter_ticks: counter.read() & ADAPTER_MASK,
        }
    }

    fn moved(self, by: i64) -> Self {
        Self {
            stamp: Stamp::from_bits(self.stamp.to_bits().wrapping_add_signed(by)),
            system_ns: self.system_ns.wrapping_add(by),
            adapter_ticks: self.adapter_ticks.wrapping_add_signed(by),
        }
    }
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    run(dir.path(), &steps[..steps.len().min(MAX_STEPS)]);
});

fn run(dir: &Path, steps: &[Step]) {
    let mut counter = Counter::MONOTONIC_RAW;
    let mut writer = PageWriter::open(dir, counter).unwrap();
    writer.publish(&publication(counter, 0, true));
    let mut clock = Clock::open(dir).unwrap();
    writer.publish(&publication(counter, 0, true));
    let past = Moment::now(&clock, counter);
    writer.publish(&publication(counter, 0, true));
    clock.now().expect("a whole page serves");
    let file = File::options()
        .read(true)
        .write(true)
        .open(dir.join("page"))
        .unwrap();

    for step in steps {
        match *step {
            Step::Damage(ref place, edit) => {
                let (mut word, offset) = ([0; 8], 8 * place.word());
                file.read_exact_at(&mut word, offset).unwrap();
                edit.apply(&mut word);
                file.write_all_at(&word, offset).unwrap();
            }
            Step::Publish {
                shift,
                with_adapter,
            } => writer.publish(&publication(counter, shift, with_adapter)),
            Step::Withdraw => writer.withdraw(),
            Step::TakeOver { fastest_counter } => {
                drop(writer);
                counter = if fastest_counter {
                    Counter::detect()
                } else {
                    Counter::MONOTONIC_RAW
                };
                writer = PageWriter::open(dir, counter).expect("damage never stops a writer");
            }
            Step::Reopen => clock = Clock::open(dir).unwrap_or(clock),
            Step::Convert(by) => read(&clock, past.moved(by.get())),
        }
        read(&clock, past);
        read(&clock, Moment::now(&clock, counter));
    }

    // Whatever the page held, a new timeline is served, with the bound that was published.
    let mut last = publication(counter, 0, true);
    last.timeline = last.fit.base;
    writer.publish(&last);
    let before = EPOCH_NS + counter.read() as i64;
    let time = clock.now().expect("a publication repairs the page");
    let after = EPOCH_NS + counter.read() as i64;
    assert_eq!(time.timeline, last.timeline);
    assert!(time.earliest_ns <= after && before <= time.latest_ns);
}

fn read(clock: &Clock, moment: Moment) {
    let utc = clock.now_utc();
    assert!(
        utc.iter()
            .all(|it| (it.earliest_ns..=it.latest_ns).contains(&it.estimate_ns))
    );
    let now = clock.now();
    let waited = now
        .as_ref()
        .ok()
        .and_then(|now| Some((now, clock.wait_until_past(now, Duration::ZERO).ok()?)));
    if let Some((now, later)) = waited {
        assert!(later.definitely_after(now));
    }
    let times = [
        now,
        clock.stamp_to_cluster(moment.stamp),
        clock.system_to_cluster(moment.system_ns),
        clock.adapter_to_cluster(moment.adapter_ticks),
    ];
    for time @ Time {
        earliest_ns,
        estimate_ns,
        latest_ns,
        ..
    } in times.into_iter().flatten()
    {
        assert!((earliest_ns..=latest_ns).contains(&estimate_ns), "{time:?}");
    }
    if let Ok(time) = clock.adapter_to_system(moment.adapter_ticks) {
        let bound = time.earliest_ns..=time.latest_ns;
        assert!(bound.contains(&time.estimate_ns), "{time:?}");
    }
}

/// Counts each tick as a nanosecond, on the adapter too.
fn publication(counter: Counter, shift: i32, with_adapter: bool) -> Publication {
    let base = counter.read();
    let line = |offset: i64, slope| Line {
        ns: EPOCH_NS + base as i64 + i64::from(shift) + offset,
        slope,
    };
    let fit = Fit {
        base,
        earliest: line(-100, ONE - PPM),
        estimate: line(0, ONE),
        latest: line(100, ONE + PPM),
        horizon: 240_000_000,
        tail_growth: PPM,
        expires: 600_000_000_000,
    };
    Publication {
        utc: UtcFit::Known(fit),
        timeline: 7,
        fit,
        devices: Default::default(),
        adapter: with_adapter.then_some(AdapterFit {
            fit: Fit {
                base: base & ADAPTER_MASK,
                ..fit
            },
            mask: ADAPTER_MASK,
        }),
        system: SystemSample {
            before: counter.read(),
            system_ns: system_ns(),
            after: counter.read(),
            slack_ns: 100,
        },
    }
}

fn system_ns() -> i64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.unwrap().as_nanos() as i64
}
