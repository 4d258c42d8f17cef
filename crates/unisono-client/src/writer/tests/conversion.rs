//! Conversions hold the truth, with a system clock that slews and steps and an adapter that wraps.

use super::*;
use crate::Error;
use crate::convert::{adapter, system};
use crate::history::History;
use crate::writer::AdapterFit;

const PERIOD_NS: u64 = 125_000_000;
const ROUNDS: u64 = 100;
/// The last publication is this old when the conversions run.
const NOW_NS: u64 = ROUNDS * PERIOD_NS + 100_000_000;

/// A host after [`ROUNDS`] publications. Times are true nanoseconds since [`EPOCH_NS`].
struct Host {
    file: PageFile,
    cpu: Oscillator,
    adapter: Oscillator,
    mask: u64,
    /// From the first of each pair on, the system clock gains the second, in ppm.
    slews: Vec<(u64, i64)>,
    /// At the first, the system clock steps by the second.
    step: (u64, i64),
    /// The adapter's count restarts here.
    reset_ns: u64,
}

impl Host {
    fn new(random: &mut Rng, step: (u64, i64), reset_ns: u64) -> Self {
        // One change of rate in each period at most, the unwatched last one included.
        let mut slews = vec![(0, 0)];
        for round in (1..=ROUNDS).filter(|round| round % 2 == 0) {
            slews.push((
                round * PERIOD_NS + random.u64(..PERIOD_NS),
                random.i64(-50..=50),
            ));
        }
        let (cpu, adapter) = (Oscillator::random(random), Oscillator::random(random));
        // Wraps every two to four seconds, or never.
        let mask = if random.bool() {
            adapter.ms(2000).next_power_of_two() - 1
        } else {
            u64::MAX
        };
        let host = Self {
            file: new_page(),
            cpu,
            adapter,
            mask,
            slews,
            step,
            reset_ns,
        };
        let mut publisher = start(host.file.page(), 0);
        for ns in (1..=ROUNDS).map(|round| round * PERIOD_NS) {
            let base_ns = ns - 100_000;
            let mut adapter_fit = adapter.fit(adapter.ticks(base_ns), 1000, 2000);
            adapter_fit.base = host.adapter_count(base_ns);
            let next = Publication {
                adapter: Some(AdapterFit {
                    fit: adapter_fit,
                    mask,
                }),
                system: SystemSample {
                    slack_ns: host.slack(ns - PERIOD_NS, ns),
                    ..host.sample(ns, random)
                },
                ..publication(cpu.fit(cpu.ticks(base_ns), 50, 10))
            };
            publisher.publish(host.file.page(), &next, &mut || next.system.after);
        }
        host
    }

    fn system_ns(&self, ns: u64) -> i64 {
        let changes = self
            .slews
            .iter()
            .map(|&(from, ppm)| ns.saturating_sub(from) as i64 * ppm);
        let step = if ns >= self.step.0 { self.step.1 } else { 0 };
        EPOCH_NS + 37_000_000_000 + ns as i64 + changes.sum::<i64>() / 1_000_000 + step
    }

    fn slack(&self, start: u64, end: u64) -> u64 {
        if (start + 1..=end).contains(&self.step.0) {
            return u64::MAX;
        }
        let rise = (self.system_ns(end) - self.system_ns(start)) as f64;
        let distance = |ns: u64| {
            let chord = rise * (ns - start) as f64 / (end - start) as f64;
            ((self.system_ns(ns) - self.system_ns(start)) as f64 - chord).abs() as u64
        };
        let knots = self
            .slews
            .iter()
            .map(|slew| slew.0)
            .filter(|ns| (start..end).contains(ns));
        knots.map(distance).max().unwrap_or(0) + 2
    }

    fn sample(&self, ns: u64, random: &mut Rng) -> SystemSample {
        let (before, after) = (
            self.cpu.ticks(ns - random.u64(..60)),
            self.cpu.ticks(ns + random.u64(..60)),
        );
        SystemSample {
            before,
            system_ns: self.system_ns(ns),
            after,
            slack_ns: 0,
        }
    }

    fn adapter_count(&self, ns: u64) -> u64 {
        let lost = if ns >= self.reset_ns {
            self.adapter.ticks(self.reset_ns)
        } else {
            0
        };
        (self.adapter.ticks(ns) - lost).wrapping_sub(self.adapter.ms(5000)) & self.mask
    }

    fn history(&self) -> History<'_> {
        let record = Record {
            identity: boot().identity(COUNTER),
            ..Record::default()
        };
        History::new(self.file.page(), &record)
    }

    fn system_to_cluster(&self, ns: u64, random: &mut Rng) -> Result<Time, Error> {
        system::to_cluster(
            &self.history(),
            self.sample(NOW_NS, random),
            self.system_ns(ns),
        )
    }

    fn adapter_to_cluster(&self, ns: u64) -> Result<Time, Error> {
        let now = read(self.file.page(), self.cpu.ticks(NOW_NS)).unwrap();
        adapter::to_cluster(&self.history(), &now, (None, self.adapter_count(ns)))
    }
}

#[track_caller]
fn assert_holds(time: Time, ns: u64, widest_ns: i64) {
    let truth = EPOCH_NS + ns as i64;
    assert!(
        (time.earliest_ns..=time.latest_ns).contains(&truth),
        "{truth} is outside {time:?}"
    );
    assert!(
        time.latest_ns - time.earliest_ns <= widest_ns,
        "{time:?} is too wide"
    );
}

const NO_STEP: (u64, i64) = (0, 0);
const NO_RESET: u64 = u64::MAX;

#[test]
fn system_times_convert_while_the_clock_slews() {
    for seed in 0..50 {
        let random = &mut Rng::with_seed(seed);
        let host = Host::new(random, NO_STEP, NO_RESET);
        for _ in 0..300 {
            let ns = NOW_NS - any_scale(random, NOW_NS - 2 * PERIOD_NS);
            let near_a_sample = (ns / PERIOD_NS * PERIOD_NS + 100 - random.u64(..200)).min(NOW_NS);
            for ns in [ns, near_a_sample] {
                assert_holds(host.system_to_cluster(ns, random).unwrap(), ns, 15_000);
            }
        }
    }
}

#[test]
fn slews_that_cancel_while_the_daemon_is_stalled_stay_inside_the_interval() {
    const SECOND: u64 = 1_000_000_000;
    for (seed, ppm) in (0..).zip([500, -500, 83_333, -83_333].repeat(10)) {
        let random = &mut Rng::with_seed(seed);
        let mut host = Host::new(random, NO_STEP, NO_RESET);
        let turns = [(0, ppm), (1, -2 * ppm), (2, ppm)];
        (host.slews).extend(turns.map(|(at, by)| (NOW_NS + at * SECOND, by)));
        let now_ns = NOW_NS + 2 * SECOND;
        for _ in 0..100 {
            let (age, live) = (any_scale(random, 2 * SECOND), host.sample(now_ns, random));
            let (ns, history) = (now_ns - age, host.history());
            let time = system::to_cluster(&history, live, host.system_ns(ns)).unwrap();
            // A reading that was just taken stays narrow.
            assert_holds(time, ns, age as i64 + 500_000);

            let ticks = host.cpu.ticks(ns.min(now_ns - 1000));
            let time = read(host.file.page(), ticks).unwrap();
            let system = system::from_cluster(&history, live, &time).unwrap();
            let truth = host.system_ns((host.cpu.ns(ticks) - EPOCH_NS) as u64);
            assert!((system.earliest_ns..=system.latest_ns).contains(&truth));
        }
    }
}

#[test]
fn a_stepped_system_clock_gives_the_truth_or_an_error() {
    let (mut ambiguous, mut converted) = (0, 0);
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let size = [50_000, 3_000_000_000, 86_400_000_000_000][random.usize(..3)];
        let step = (
            NOW_NS - any_scale(random, NOW_NS / 2),
            if random.bool() { size } else { -size },
        );
        let mut host = Host::new(random, step, NO_RESET);
        // A step and a change of rate that nobody watched could cancel.
        host.slews.pop();
        for _ in 0..100 {
            let ns = NOW_NS - any_scale(random, NOW_NS - 2 * PERIOD_NS);
            match host.system_to_cluster(ns, random) {
                Ok(time) => {
                    assert_holds(time, ns, 150_000);
                    converted += 1;
                }
                Err(Error::AmbiguousSystemTime) => ambiguous += 1,
                Err(error) => panic!("seed {seed}: {error}"),
            }
        }
    }
    assert!(
        ambiguous > 1000 && converted > 1000,
        "{ambiguous} {converted}"
    );
}

#[test]
fn adapter_ticks_convert_across_wraps_and_to_system_time() {
    for seed in 0..50 {
        let random = &mut Rng::with_seed(seed);
        let host = Host::new(random, NO_STEP, NO_RESET);
        let wrap_ns =
            (host.mask != u64::MAX).then(|| (host.adapter.ns(host.mask) - EPOCH_NS) as u64);
        let oldest = wrap_ns.map_or(NOW_NS - 2 * PERIOD_NS, |ns| ns * 49 / 100);
        for _ in 0..300 {
            let ns = NOW_NS - any_scale(random, oldest);
            let time = host.adapter_to_cluster(ns).unwrap();
            assert_holds(time, ns, 3000);
            assert!(time.estimate_ns.abs_diff(EPOCH_NS + ns as i64) <= 43);
            let system =
                system::from_cluster(&host.history(), host.sample(NOW_NS, random), &time).unwrap();
            assert!((system.earliest_ns..=system.latest_ns).contains(&host.system_ns(ns)));
            assert!(system.latest_ns - system.earliest_ns < 20_000);
        }
        let too_old = wrap_ns.map_or(1000, |ns| NOW_NS - ns * 3 / 4);
        for outside in [too_old, NOW_NS + 1_000_000] {
            assert!(matches!(
                host.adapter_to_cluster(outside),
                Err(Error::OutOfRange)
            ));
        }
    }
}

#[test]
fn adapter_ticks_from_before_a_reset_are_refused() {
    for seed in 0..20 {
        let reset_ns = NOW_NS - 500_000_000;
        let host = Host::new(&mut Rng::with_seed(seed), NO_STEP, reset_ns);
        assert_holds(
            host.adapter_to_cluster(NOW_NS - 200_000_000).unwrap(),
            NOW_NS - 200_000_000,
            3000,
        );
        if host.mask == u64::MAX {
            assert!(matches!(
                host.adapter_to_cluster(reset_ns - 1_000_000),
                Err(Error::OutOfRange)
            ));
        }
    }
}
