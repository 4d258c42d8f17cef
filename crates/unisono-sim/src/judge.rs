//! Reads every host's page at one true instant, and holds the readings against each other.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use unisono_core::roster::Roster;
use unisono_core::time::{Clock, Cluster, FineTime, Interval, Time, Utc};
use unisono_core::{Node, Promise, State};

use crate::host::{EPOCH, Host};
use crate::scenario::Limits;

/// A summary of absolute values, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Spread {
    pub median: f64,
    pub p99: f64,
    pub max: f64,
    pub rms: f64,
}

impl Spread {
    /// The summary of `values`, unless there are none.
    pub fn of(values: &mut [f32]) -> Option<Self> {
        let last = values.len().checked_sub(1)?;
        values.iter_mut().for_each(|value| *value = value.abs());
        let squares: f64 = values.iter().map(|&it| f64::from(it).powi(2)).sum();
        let rms = (squares / values.len() as f64).sqrt();
        let mut percentile = |percent: usize| {
            let (_, value, _) = values.select_nth_unstable_by(last * percent / 100, f32::total_cmp);
            f64::from(*value)
        };
        Some(Self {
            median: percentile(50),
            p99: percentile(99),
            max: percentile(100),
            rms,
        })
    }
}

/// The start of a timeline that takes the place of another.
#[derive(Clone, Debug, PartialEq)]
pub struct Replacement {
    /// The true time at which it was first read.
    pub at_ns: i64,
    /// Its root.
    pub root: Option<usize>,
    /// For each host, the true time at which its daemon last served any earlier timeline.
    pub last_served_ns: Vec<Option<i64>>,
    /// The hosts that have stored a vote of an earlier election than this root's, and kept it.
    pub earlier_voters: usize,
    /// The places of its root's candidates.
    pub candidates: Vec<usize>,
    /// Whether its root's cluster is not the first one that served time.
    pub is_refounded: bool,
}

/// What a run showed. Spreads are over all hosts but the root, after the warm-up.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// Each stamp clock's estimate against the root's.
    pub error: Option<Spread>,
    /// Each CPU's estimate against the root's stamp clock.
    pub cpu_error: Option<Spread>,
    /// The half-width that programs read.
    pub bound: Option<Spread>,
    /// Intervals that ended before an earlier or simultaneous one on their timeline began,
    /// `two_roots`, and intervals of UTC that did not hold it.
    pub violations: u64,
    /// Checks at which two hosts held a root's lease on one timeline.
    pub two_roots: u64,
    /// The half-width of the bound to UTC, on all hosts.
    pub utc_bound: Option<Spread>,
    /// The furthest that the root's cluster time was from its system clock.
    pub max_system_distance_ns: Option<i64>,
    /// Reads after the warm-up that failed.
    pub failed_reads: u64,
    /// The same on healthy hosts, while most candidates were healthy too. A host is healthy from five
    /// seconds after its last fault.
    pub needless_failures: u64,
    /// The host that was the root at the end, as the last host saw it.
    pub root: Option<usize>,
    /// Timelines seen.
    pub timelines: usize,
    /// Each of them but the first.
    pub replacements: Vec<Replacement>,
    /// Times that a daemon noticed a broken assumption.
    pub alarms: u64,
    /// The true time from which every running host was synced on one timeline to the end.
    pub synced_from_ns: Option<i64>,
    /// The host that handled the most packets.
    pub busiest_host: usize,
    /// Its packets a second, sent and received.
    pub busiest_packet_rate: f64,
}

impl Outcome {
    /// How many timelines took the place of one that several hosts had served.
    pub fn lost_timelines(&self) -> usize {
        let was_shared = |new: &&Replacement| new.last_served_ns.iter().flatten().count() > 1;
        self.replacements.iter().filter(was_shared).count()
    }

    /// The limits that were exceeded, each as its key, the figure and the limit.
    pub fn misses(&self, limits: &Limits) -> Vec<(&'static str, f64, f64)> {
        let unknown = f64::INFINITY;
        let (p99, rms) = self.error.map_or((unknown, unknown), |it| (it.p99, it.rms));
        let bound = self.bound.map_or(unknown, |it| it.median);
        let violations = (self.violations as f64, limits.violations as f64);
        let all = [
            ("violations", violations.0, Some(violations.1)),
            ("p99_error_ns", p99, limits.p99_error_ns),
            ("rms_error_ns", rms, limits.rms_error_ns),
            ("median_bound_ns", bound, limits.median_bound_ns),
        ];
        let set = all
            .into_iter()
            .filter_map(|(key, value, limit)| Some((key, value, limit?)));
        set.filter(|(_, value, limit)| value > limit).collect()
    }
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    bound: Interval<Cluster>,
    estimate: FineTime<Cluster>,
}

impl Reading {
    fn of<C: Clock>(promise: &Promise<C>, time: FineTime<C>) -> Option<Self> {
        // The instant lies between two whole nanoseconds of the clock.
        let earliest = promise.bound_at(time.whole)?.earliest;
        let latest = promise.bound_at(time.whole + 1)?.latest;
        Some(Self {
            bound: Interval { earliest, latest },
            estimate: promise.map.estimate_at(time),
        })
    }
}

#[derive(Clone, Copy, Debug)]
struct Page {
    timeline: u64,
    term: u64,
    root: Option<usize>,
    synced: bool,
    /// Whether the promise was made under a lease that still runs.
    leased: bool,
    cpu: Reading,
    /// The adapter's, or the CPU's again.
    stamp: Reading,
    utc: Option<Interval<Utc>>,
    /// How far the system clock is from the estimate.
    system_distance: i64,
}

#[derive(Debug, Default)]
pub(crate) struct Judge {
    pages: Vec<Option<Page>>,
    /// The highest `earliest` so far on each timeline.
    floors: HashMap<u64, Time<Cluster>>,
    last_served_ns: Vec<Option<i64>>,
    first_cluster: Option<u32>,
    errors: Vec<f32>,
    cpu_errors: Vec<f32>,
    bounds: Vec<f32>,
    utc_bounds: Vec<f32>,
    outcome: Outcome,
}

impl Judge {
    /// Checks the promise at `now`.
    pub fn check(&mut self, hosts: &mut [Host], roster: &Roster, now: i64) {
        self.pages.clear();
        self.pages
            .extend(hosts.iter_mut().map(|host| read_page(host, roster, now)));
        self.last_served_ns.resize(hosts.len(), None);
        for (place, page) in self.pages.iter().enumerate() {
            let Some(page) = page else { continue };
            let known = page
                .root
                .and_then(|root| hosts[root].node.as_ref())
                .map(Node::roster);
            let cluster = known.and_then(|it| it.cluster());
            self.first_cluster = self.first_cluster.or(cluster);
            if !self.floors.is_empty() && !self.floors.contains_key(&page.timeline) {
                let first_terms = hosts.iter().filter_map(|host| host.first_term);
                self.outcome.replacements.push(Replacement {
                    at_ns: now,
                    root: page.root,
                    last_served_ns: self.last_served_ns.clone(),
                    earlier_voters: first_terms.filter(|&term| term < page.term).count(),
                    candidates: known
                        .iter()
                        .flat_map(|it| it.candidates())
                        .filter_map(|id| roster.position(id))
                        .collect(),
                    is_refounded: cluster != self.first_cluster,
                });
            }
            // A page outlives its daemon, and the next daemon may have no time.
            if hosts[place].node.as_ref().and_then(Node::view).is_some() {
                self.last_served_ns[place] = Some(now);
            }
            let floor = self.floors.entry(page.timeline).or_insert(Time::MIN);
            *floor = (*floor)
                .max(page.cpu.bound.earliest)
                .max(page.stamp.bound.earliest);
        }
        let broken = |page: &&Page| {
            page.cpu.bound.latest.min(page.stamp.bound.latest) < self.floors[&page.timeline]
        };
        self.outcome.violations += self.pages.iter().flatten().filter(broken).count() as u64;
        let bounds = self.pages.iter().flatten().filter_map(|page| page.utc);
        self.outcome.violations += bounds
            .filter(|it| !it.contains(Time::new(EPOCH + now)))
            .count() as u64;
        let two_roots = u64::from(self.has_two_roots());
        self.outcome.two_roots += two_roots;
        self.outcome.violations += two_roots;

        let mut running = self
            .pages
            .iter()
            .zip(&*hosts)
            .filter(|(_, host)| host.node.is_some())
            .map(|(page, _)| page);
        let source = |page: &Option<Page>| {
            page.filter(|page| page.synced)
                .map(|page| (page.timeline, page.root))
        };
        let agreed = running
            .next()
            .and_then(source)
            .is_some_and(|first| running.all(|page| source(page) == Some(first)));
        self.outcome.synced_from_ns = self.outcome.synced_from_ns.or(Some(now)).filter(|_| agreed);
    }

    /// A root that is stalled or dead may not know that it has a successor, so its lease decides.
    fn has_two_roots(&self) -> bool {
        let mut timelines = HashSet::new();
        let mut roots = self.pages.iter().enumerate().filter_map(|(place, page)| {
            page.filter(|page| page.leased && page.root == Some(place))
        });
        !roots.all(|root| timelines.insert(root.timeline))
    }

    /// Adds the pages of the last check to the figures.
    pub fn measure(&mut self) {
        for (place, page) in self.pages.iter().enumerate() {
            let Some(page) = page else {
                self.outcome.failed_reads += 1;
                continue;
            };
            self.utc_bounds
                .extend(page.utc.map(|it| it.half_width() as f32));
            let distance = (page.root == Some(place)).then_some(page.system_distance);
            self.outcome.max_system_distance_ns = self.outcome.max_system_distance_ns.max(distance);
            let root = page
                .root
                .filter(|&root| root != place)
                .and_then(|root| self.pages[root]);
            if let Some(root) = root.filter(|root| root.timeline == page.timeline) {
                self.errors
                    .push(page.stamp.estimate.since(root.stamp.estimate) as f32);
                self.cpu_errors
                    .push(page.cpu.estimate.since(root.stamp.estimate) as f32);
                self.bounds.push(page.cpu.bound.half_width() as f32);
            }
        }
    }

    /// Counts the failed reads of the last check that no fault excuses.
    pub fn count_needless_failures(
        &mut self,
        is_healthy: impl Fn(usize) -> bool,
        candidates: impl Iterator<Item = usize>,
    ) {
        let failed = (0..self.pages.len()).filter(|&host| self.pages[host].is_none());
        let count = failed.filter(|&host| is_healthy(host)).count();
        if count > 0
            && candidates
                .map(|host| if is_healthy(host) { 1 } else { -1 })
                .sum::<i32>()
                > 0
        {
            self.outcome.needless_failures += count as u64;
        }
    }

    pub fn outcome(&mut self) -> Outcome {
        Outcome {
            error: Spread::of(&mut self.errors),
            cpu_error: Spread::of(&mut self.cpu_errors),
            bound: Spread::of(&mut self.bounds),
            utc_bound: Spread::of(&mut self.utc_bounds),
            root: self.pages.last().and_then(|page| page.as_ref()?.root),
            timelines: self.floors.len(),
            ..self.outcome.clone()
        }
    }
}

fn read_page(host: &mut Host, roster: &Roster, now: i64) -> Option<Page> {
    host.forget_before(now);
    let (view, cpu_now) = (host.published?, host.cpu_at(now as f64));
    let state = view
        .cpu
        .state(cpu_now.whole, &host.listed.settings().holdover);
    let cpu = Reading::of(&view.cpu, cpu_now).filter(|_| state != State::Stale)?;
    let on_adapter = (host.published_adapter)
        .zip(host.adapter_at(now as f64))
        .and_then(|(adapter, time)| Reading::of(&adapter, time));
    let (timeline, root) = (view.origin.timeline, roster.position(view.origin.root));
    let utc = host.published_utc.filter(|it| cpu_now.whole < it.expires);
    Some(Page {
        utc: utc.and_then(|it| Some(it.bound_at(cpu_now.whole)?.widened(2))),
        system_distance: (host.system_at(now) - cpu.estimate.whole.nanos()).abs(),
        timeline,
        term: view.origin.term,
        root,
        synced: state == State::Synced,
        leased: cpu_now.whole < view.cpu.lease_end,
        cpu,
        stamp: on_adapter.unwrap_or(cpu),
    })
}
