//! Reads all hosts' clocks from one thread, so that the order of the reads is known.

use std::collections::HashMap;
use std::fmt::Display;
use std::thread::sleep;
use std::time::{Duration, Instant};

use unisono_client::Time;

use crate::PATIENCE;
use crate::host::Host;
use crate::report::{Report, Tally};
use crate::truth::{Skew, raw_ns};

const ROUND_INTERVAL: Duration = Duration::from_millis(2);
/// A bracket is a read of a host between two reads of the root. Its error is measured from the
/// narrowest of this many, which is the one that was least disturbed.
const BRACKETS: usize = 5;

/// An estimate that gains or loses more than this against the raw clock has stepped.
const SLEW_PPM: i64 = 200;

/// A read, between two of `CLOCK_MONOTONIC_RAW`.
type Timed = (Time, [i64; 2]);
type Reader = Box<dyn Fn() -> Result<Time, String> + Send>;

pub struct Judge {
    /// The host that errors are measured against.
    pub root: usize,
    /// The system clock that cluster time should follow.
    pub system_clock: Skew,
    /// The pause between rounds.
    pub interval: Duration,
    readers: Vec<Reader>,
    /// For each timeline, the highest `earliest` so far and its host.
    floors: HashMap<u64, (i64, usize)>,
    /// For each host and timeline, the last estimate.
    estimates: HashMap<(usize, u64), i64>,
    /// For each host, its last timed read.
    timed: HashMap<usize, Timed>,
    report: Report,
}

impl Judge {
    pub fn new(system_clock: Skew) -> Self {
        Self {
            root: 0,
            system_clock,
            interval: ROUND_INTERVAL,
            readers: Vec::new(),
            floors: HashMap::new(),
            estimates: HashMap::new(),
            timed: HashMap::new(),
            report: Report::default(),
        }
    }

    pub fn add<E: Display>(
        &mut self,
        name: &str,
        read: impl Fn() -> Result<Time, E> + Send + 'static,
    ) {
        let read = move || read().map_err(|error| error.to_string());
        self.readers.push(Box::new(read));
        self.report.hosts.push(Tally::new(name));
    }

    pub fn add_host(&mut self, host: &Host) {
        let clock = host.clock();
        self.add(&host.name, move || clock.now());
    }

    pub fn watch(&mut self, duration: Duration) -> &mut Self {
        let began = Instant::now();
        while {
            self.round();
            began.elapsed() < duration
        } {
            sleep(self.interval);
        }
        self
    }

    /// Watches until `done`, which is asked between rounds.
    #[track_caller]
    pub fn watch_until(&mut self, what: &str, mut done: impl FnMut() -> bool) -> &mut Self {
        let began = Instant::now();
        while !done() {
            assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
            self.watch(5 * self.interval);
        }
        self
    }

    /// What was seen since the last report. Later reads are still checked against the earlier ones.
    pub fn report(&mut self) -> Report {
        let mut next = Report::default();
        next.hosts
            .extend(self.report.hosts.iter().map(|host| Tally::new(&host.name)));
        std::mem::replace(&mut self.report, next)
    }

    /// Reads every host against the root and against the system clock.
    pub fn round(&mut self) {
        for host in 0..self.readers.len() {
            self.compare_with_system_clock(host);
            if host != self.root {
                self.compare_with_root(host);
            }
        }
    }

    fn compare_with_system_clock(&mut self, host: usize) {
        let before = self.system_clock.system_ns();
        let (raw_before, read, raw_after) = (raw_ns(), self.readers[host](), raw_ns());
        let after = self.system_clock.system_ns();
        if let Some(time) = self.record(host, read) {
            let distance = (time.earliest_ns - after).max(before - time.latest_ns);
            let tally = &mut self.report.hosts[host];
            tally.system_distance_ns = tally.system_distance_ns.max(distance);
            tally
                .half_widths
                .push((time.latest_ns - time.earliest_ns) / 2);
            let timed = (time, [raw_before, raw_after]);
            let last = self.timed.insert(host, timed);
            if let Some(last) = last.filter(|(last, _)| last.timeline == time.timeline) {
                tally.step_ns = tally.step_ns.max(step(last, timed));
            }
        }
    }

    fn compare_with_root(&mut self, host: usize) {
        let order = [self.root, host, self.root];
        let brackets = [(); BRACKETS].map(|()| order.map(|host| (host, self.readers[host]())));
        let narrowest = brackets
            .into_iter()
            .filter_map(|reads| {
                let [before, time, after] = reads.map(|(host, read)| self.record(host, read));
                let (before, time, after) = (before?, time?, after?);
                let middle = before.estimate_ns.midpoint(after.estimate_ns);
                let width = after.estimate_ns - before.estimate_ns;
                (before.timeline == time.timeline && time.timeline == after.timeline)
                    .then(|| (width, (time.estimate_ns - middle).abs()))
            })
            .min_by_key(|&(width, _)| width);
        if let Some((_, error)) = narrowest {
            self.report.hosts[host].errors.push(error);
        }
    }

    /// Checks a read against all that were recorded before it.
    fn record(&mut self, host: usize, read: Result<Time, String>) -> Option<Time> {
        let report = &mut self.report;
        let tally = &mut report.hosts[host];
        tally.reads += 1;
        let time = read.map_err(|error| tally.fail(error)).ok()?;
        report.timelines.insert(time.timeline);

        if !(time.earliest_ns..=time.latest_ns).contains(&time.estimate_ns) {
            report.violate(host, format!("the estimate is outside {time:?}"));
        }
        let floor = self.floors.entry(time.timeline).or_insert((i64::MIN, host));
        if time.latest_ns < floor.0 {
            let (gap, other) = (floor.0 - time.latest_ns, &report.hosts[floor.1].name);
            report.violate(host, format!("{gap} ns before an earlier read on {other}"));
        }
        *floor = (*floor).max((time.earliest_ns, host));
        let last = self
            .estimates
            .insert((host, time.timeline), time.estimate_ns);
        if let Some(last) = last.filter(|&last| last > time.estimate_ns) {
            let step = last - time.estimate_ns;
            report.violate(host, format!("the estimate went back by {step} ns"));
        }
        Some(time)
    }
}

/// How far the estimate moved beyond what the raw clock and a slew can explain.
fn step((first, first_raw): Timed, (second, second_raw): Timed) -> i64 {
    let (least, most) = (second_raw[0] - first_raw[1], second_raw[1] - first_raw[0]);
    let moved = second.estimate_ns - first.estimate_ns;
    (moved - most).max(least - moved) - most * SLEW_PPM / 1_000_000
}
