//! What the judge saw, and the verdicts on it.

use std::collections::BTreeSet;
use std::fmt;

/// Far below the skews that hosts are given, and far above what NTP does in a test's time.
const NEAR_SYSTEM_CLOCK_NS: i64 = 20_000_000;
const EXAMPLES: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Samples(Vec<i64>);

impl Samples {
    pub fn push(&mut self, value: i64) {
        self.0.push(value);
    }

    /// The nearest-rank percentile.
    pub fn percentile(&self, percent: usize) -> Option<i64> {
        let rank = (self.0.len() * percent).div_ceil(100).checked_sub(1)?;
        Some(*self.0.clone().select_nth_unstable(rank).1)
    }
}

/// What was seen of one host.
#[derive(Debug, Default)]
pub struct Tally {
    pub name: String,
    pub reads: u64,
    pub failed_reads: u64,
    /// The distinct messages of the failed reads.
    pub failures: BTreeSet<String>,
    /// Distances from the root's estimate. The root has none.
    pub errors: Samples,
    pub half_widths: Samples,
    /// The furthest that an interval lay from the system clock that founded the timeline.
    pub system_distance_ns: i64,
    /// The largest jump of the estimate between two rounds, in either direction.
    pub step_ns: i64,
}

impl Tally {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    pub(crate) fn fail(&mut self, error: String) {
        self.failed_reads += 1;
        self.failures.insert(error);
    }
}

#[derive(Debug, Default)]
pub struct Report {
    pub hosts: Vec<Tally>,
    pub timelines: BTreeSet<u64>,
    /// Reads that broke the promise.
    pub violations: u64,
    /// The first few of those.
    pub examples: Vec<String>,
}

impl Report {
    pub(crate) fn violate(&mut self, host: usize, how: String) {
        self.violations += 1;
        if self.examples.len() < EXAMPLES {
            self.examples
                .push(format!("{}: {how}", self.hosts[host].name));
        }
    }

    /// The interruptions, and any time that is far from that clock.
    pub fn faults(&self) -> Vec<String> {
        let mut faults = self.interruptions();
        for host in &self.hosts {
            if host.system_distance_ns > NEAR_SYSTEM_CLOCK_NS {
                faults.push(format!(
                    "{}: far from the founders' system clock",
                    host.name
                ));
            }
        }
        faults
    }

    /// The highest figure of the hosts other than the first. A host without one is worst of all.
    pub fn worst(&self, figure: impl Fn(&Tally) -> Option<i64>) -> i64 {
        let children = self.hosts[1..].iter();
        children.fold(0, |worst, host| worst.max(figure(host).unwrap_or(i64::MAX)))
    }

    /// Violations, failed reads and changes of the timeline.
    pub fn interruptions(&self) -> Vec<String> {
        let mut faults = self.examples.clone();
        if self.timelines.len() != 1 {
            faults.push(format!("{} timelines", self.timelines.len()));
        }
        for host in &self.hosts {
            let name = &host.name;
            faults.extend(host.failures.iter().map(|why| format!("{name}: {why}")));
        }
        faults
    }

    /// Reads may fail and timelines may change, but some reads succeeded and none broke the promise.
    #[track_caller]
    pub fn assert_promise_kept(&self) {
        println!("{self}");
        assert!(!self.timelines.is_empty(), "no read succeeded");
        assert_eq!(self.violations, 0, "{:#?}", self.examples);
    }

    #[track_caller]
    pub fn assert_uninterrupted(&self) {
        self.assert_promise_kept();
        assert_eq!(self.interruptions(), [""; 0]);
    }

    #[track_caller]
    pub fn assert_no_step_over(&self, limit_ns: i64) {
        for Tally { name, step_ns, .. } in &self.hosts {
            assert!(*step_ns <= limit_ns, "{name} stepped by {step_ns} ns");
        }
    }

    #[track_caller]
    pub fn assert_faultless(&self) {
        self.assert_promise_kept();
        assert_eq!(self.faults(), [""; 0]);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "host       reads    failed     error       p99 half-width     widest      step off system  (ns)"
        )?;
        for host in &self.hosts {
            let [median, p99, half_width, widest] = [
                host.errors.percentile(50),
                host.errors.percentile(99),
                host.half_widths.percentile(50),
                host.half_widths.percentile(100),
            ]
            .map(|value| value.map_or("-".into(), |value| value.to_string()));
            writeln!(
                out,
                "{:<6}{:>10}{:>10}{median:>10}{p99:>10}{half_width:>11}{widest:>11}{:>10} {:>10}",
                host.name, host.reads, host.failed_reads, host.step_ns, host.system_distance_ns
            )?;
        }
        let (violations, timelines) = (self.violations, self.timelines.len());
        writeln!(out, "violations: {violations}, timelines: {timelines}")
    }
}
