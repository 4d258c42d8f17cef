//! The candidates' system clocks. Their median founds a timeline, and steers it where UTC is not known.

use std::collections::BTreeMap;

use super::clock::Goal;
use super::term::Now;
use crate::base::host::HostId;
use crate::base::reference::{Reading, WRONG_CLOCK, is_wrong};
use crate::base::time::{Cpu, MILLISECOND, SECOND, System, Time};
use crate::clocks::View;
use crate::context::Context;
use crate::estimator::RateFit;
use crate::link::Link;
use crate::wire::{ProbeRecord, SystemReport};

/// The time between a candidate's reports: while it has no time, and once it has.
const INTERVAL: [i64; 2] = [200 * MILLISECOND, SECOND];
/// A report takes a moment to leave, so clocks that are closer than this cannot be told apart.
const ALIKE: i64 = MILLISECOND;
/// A report counts for this long.
const FRESH: i64 = 7 * SECOND / 2;
/// A system clock that is this much further from its counter than any drift explains is being slewed.
const SLEWED_PPM: f64 = 50.0;

#[derive(Debug, Default)]
pub(crate) struct SystemClocks {
    /// Whether this host's system clock follows cluster time. Steering by it would close a loop.
    pub follows_cluster: bool,
    /// This host's last reading of UTC, if it is a reference.
    pub reading: Option<Reading<Cpu>>,
    fit: RateFit<System>,
    /// Each candidate's last report, this host's included, and when that arrived.
    reports: BTreeMap<HostId, (SystemReport, Time<Cpu>)>,
}

impl SystemClocks {
    pub fn receive(&mut self, peer: HostId, report: SystemReport, arrived: Time<Cpu>) {
        self.reports.insert(peer, (report, arrived));
    }

    /// Call once a slice, with the time that this host serves.
    pub fn refresh(&mut self, view: Option<&View>, context: &mut Context, (now, system): Now) {
        let (roster, id) = (&context.roster, context.id);
        (self.reports).retain(|&host, it| now - it.1 < FRESH && roster.is_candidate(host));
        if !roster.is_candidate(id) {
            return;
        }
        self.fit.add(now, system);
        let interval = INTERVAL[usize::from(view.is_some())];
        if self
            .reports
            .get(&id)
            .is_some_and(|it| now - it.1 < interval)
        {
            return;
        }
        let is_right = |it: Reading<Cpu>| {
            let error = system.rename() - (it.utc.middle() + (now - it.at));
            !is_wrong(error, it.utc.half_width())
        };
        let mut report = SystemReport {
            system,
            is_vouched_for: self.reading.is_some_and(is_right),
            timeline: 0,
            ahead_ns: 0,
            rate: 0.0,
        };
        if let Some(view) = view.filter(|_| !self.follows_cluster) {
            let map = &view.cpu.map;
            report.timeline = view.origin.timeline;
            report.ahead_ns = system.rename() - map.estimate_at(now).rounded();
            report.rate = self.rate(context).map_or(0.0, |rate| rate - map.rate) as f32;
        }
        self.reports.insert(id, (report, now));
        for peer in context.roster.candidates() {
            context.links.post(peer, ProbeRecord::SystemClock(report));
        }
    }

    /// That of this host's system clock against its CPU counter, unless that is being slewed hard.
    pub fn rate(&self, context: &Context) -> Option<f64> {
        let most = (context.roster.settings().clock.max_drift_ppm + SLEWED_PPM) * 1e-6;
        self.fit.rate().filter(|rate| rate.abs() <= most)
    }

    /// What the median clock reads, and whether the candidates that are not heard could not move that far.
    pub fn median(&self, context: &Context, (now, system): Now) -> (Time<System>, bool) {
        let ahead = |(&host, &(report, arrived)): (&HostId, &(SystemReport, Time<Cpu>))| {
            let delay = context
                .links
                .get(host)
                .and_then(Link::margin)
                .unwrap_or(0.0);
            let ahead = report.system + delay as i64 + (now - arrived) - system;
            let is_apart = host != context.id && ahead.saturating_abs() > ALIKE;
            (ahead * i64::from(is_apart), report.is_vouched_for)
        };
        let mut all = Vec::from_iter(self.reports.iter().map(ahead));
        all.sort_unstable();
        // Of two in the middle, one that a reference vouches for wins, or else the nearer to this host's.
        let middles = all
            .iter()
            .skip(all.len().saturating_sub(1) / 2)
            .take(2 - all.len() % 2);
        let middle =
            middles.min_by_key(|(ahead, is_vouched_for)| (!is_vouched_for, ahead.unsigned_abs()));
        let middle = middle.map_or(0, |it| it.0);
        let near = (all.iter()).filter(|it| it.0.abs_diff(middle) <= WRONG_CLOCK as u64);
        let count = context.roster.candidates().len();
        (
            system + middle,
            all.len() >= count || near.count() > count / 2,
        )
    }

    fn on(&self, timeline: u64) -> impl Iterator<Item = &SystemReport> + Clone {
        let reports = self.reports.values().map(|it| &it.0);
        reports.filter(move |it| it.timeline == timeline)
    }

    /// The median of those that do not follow cluster time.
    pub fn goal(&self, timeline: u64) -> Option<Goal> {
        Some(Goal {
            ahead_ns: median(self.on(timeline).map(|it| it.ahead_ns as f64))?,
            rate: median(self.on(timeline).map(|it| it.rate.into()))?,
        })
    }

    /// Whether several report, and no majority of them is near their median.
    pub fn disagree(&self, timeline: u64) -> bool {
        let middle = self.goal(timeline).map_or(0, |it| it.ahead_ns as i64);
        let is_far = |it: &&SystemReport| it.ahead_ns.abs_diff(middle) > WRONG_CLOCK as u64;
        let far = self.on(timeline).filter(is_far).count();
        far > 0 && 2 * far >= self.on(timeline).count()
    }
}

/// Of an even number, the middle one that is nearer zero.
fn median(values: impl Iterator<Item = f64> + Clone) -> Option<f64> {
    let half = values.clone().count() / 2;
    let is_middle = |&value: &f64| {
        let count = |side| {
            values
                .clone()
                .filter(|it| it.total_cmp(&value) == side)
                .count()
        };
        count(std::cmp::Ordering::Less).max(count(std::cmp::Ordering::Greater)) <= half
    };
    (values.clone().filter(is_middle)).min_by(|one, other| one.abs().total_cmp(&other.abs()))
}
