//! The cost of the three things that happen most: a fit, a packet and a read.

use std::hint::black_box;

use criterion::{BatchSize, Criterion};
use fastrand::Rng;
use unisono_client::Clock;
use unisono_client::counter::Counter;
use unisono_client::writer::{self, Line, PageWriter, Publication, SLOPE_SHIFT, SystemSample};
use unisono_core::HostId;
use unisono_core::Key;
use unisono_core::estimator::{Constraint, Estimator, Fit, Side};
use unisono_core::settings::Settings;
use unisono_core::time::{Local, MILLISECOND, Remote, Time};
use unisono_core::wire::{
    self, Batch, Header, Kind, MAX_REPORTS, ProbeRecord, Report, StampedEvent,
};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    fit(&mut criterion);
    wire(&mut criterion);
    read(&mut criterion);
    criterion.final_summary();
}

/// Probes each way every millisecond, between clocks 20 ppm apart, 2 µs and some noise away.
struct Edge {
    now: i64,
    rng: Rng,
}

impl Edge {
    fn next_slice(&mut self, slice: i64) -> Vec<Constraint<Local, Remote>> {
        let mut probes = Vec::new();
        for _ in 0..slice / MILLISECOND {
            self.now += MILLISECOND;
            for (side, sign) in [(Side::Upper, 1), (Side::Lower, -1)] {
                let delay = 2000 - (500.0 * (1.0 - self.rng.f64()).ln()) as i64;
                probes.push(Constraint {
                    side,
                    here: Time::new(self.now),
                    there: Time::new(self.now + self.now / 50_000 + sign * delay),
                    slack: 100,
                });
            }
        }
        probes
    }
}

fn fit(criterion: &mut Criterion) {
    let settings = Settings::default();
    let (slice, mut estimator) = (settings.estimator.slice(), Estimator::new(&settings));
    let mut edge = Edge {
        now: 0,
        rng: Rng::with_seed(1),
    };
    let mut take = |probes: Vec<_>| {
        probes.into_iter().for_each(|probe| estimator.add(probe));
        estimator.fit()
    };
    let filled = (0..200).map(|_| take(edge.next_slice(slice))).last();
    assert!(matches!(filled, Some(Fit::Ready(_))));
    criterion.bench_function("fit/add a slice's 250 probes and fit", |bencher| {
        bencher.iter_batched(
            || edge.next_slice(slice),
            &mut take,
            BatchSize::PerIteration,
        )
    });
}

fn wire(criterion: &mut Criterion) {
    let key = Key::new("cluster", &[7; 32]);
    let header = Header::new(Kind::PROBE, HostId(1), HostId(2), [3, 4]);
    let report = Report {
        event: StampedEvent::Received,
        sequence: 4,
        time: Time::new(1 << 50),
        slack: 100,
    };
    let (records, mut batch) = ([ProbeRecord::Stamp(report); MAX_REPORTS], Batch::default());
    let seal = |batch: &mut Batch| {
        batch.clear();
        batch.push(&key, black_box(&header), |out| {
            black_box(&records)
                .iter()
                .for_each(|record| _ = record.write(out));
        });
    };
    criterion.bench_function("wire/seal", |bencher| bencher.iter(|| seal(&mut batch)));
    seal(&mut batch);
    let packet = batch.packets().next().unwrap();
    criterion.bench_function("wire/open", |bencher| {
        bencher.iter(|| {
            let (_, records) = wire::open(&key, black_box(packet)).unwrap();
            ProbeRecord::read_each(records, |record| _ = black_box(record));
        })
    });
}

/// Counts each tick of `counter` as a nanosecond, with a bound of 1 µs that grows by 1 ppm.
fn publication(counter: Counter) -> Publication {
    const ONE: u64 = 1 << SLOPE_SHIFT;
    const PPM: u64 = ONE / 1_000_000;
    const EPOCH_NS: i64 = 1_800_000_000_000_000_000;
    let line = |offset: i64, slope| Line {
        ns: EPOCH_NS + offset,
        slope,
    };
    Publication {
        utc: writer::UtcFit::Unknown,
        timeline: 7,
        fit: writer::Fit {
            base: counter.read(),
            earliest: line(-1000, ONE - PPM),
            estimate: line(0, ONE),
            latest: line(1000, ONE + PPM),
            // Reads stay short of the horizon, as they do under a daemon that keeps publishing.
            horizon: 300_000_000_000,
            tail_growth: PPM,
            expires: 600_000_000_000,
        },
        adapter: None,
        devices: Default::default(),
        system: SystemSample::default(),
    }
}

fn read(criterion: &mut Criterion) {
    let (run_dir, counter) = (tempfile::tempdir().unwrap(), Counter::detect());
    let mut writer = PageWriter::open(run_dir.path(), counter).unwrap();
    writer.publish(&publication(counter));
    let clock = Clock::open(run_dir.path()).unwrap();
    criterion.bench_function("read/now", |bencher| bencher.iter(|| clock.now().unwrap()));
    criterion.bench_function("read/stamp", |bencher| bencher.iter(|| clock.stamp()));
    let stamp = clock.stamp();
    criterion.bench_function("read/convert a stamp", |bencher| {
        bencher.iter(|| clock.stamp_to_cluster(black_box(stamp)).unwrap())
    });
}
