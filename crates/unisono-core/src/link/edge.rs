//! What a follower has learned from its peer.

use std::collections::VecDeque;

use super::Ends;
use super::stamps::{Paired, Way};
use super::watch::Watch;
use crate::estimator::{Estimator, Fit, Tracker};
use crate::node::{EdgeRecord, Event};
use crate::roster::HostId;
use crate::settings::{Mode, Settings};
use crate::survey::Gauge;
use crate::time::{Cpu, Local, Remote, Time};
use crate::wire::Relay;

/// A one-sided estimate beside the two-way one, and the running mean of their difference.
#[derive(Debug)]
struct Calibration {
    one_sided: Estimator<Local, Remote>,
    sum: f64,
    fits: u32,
}

#[derive(Debug)]
pub(crate) struct Edge {
    pub ends: Ends,
    pub tracker: Tracker<Local, Remote>,
    pub relay: Option<Relay>,
    /// When the last probe came.
    pub heard: Time<Cpu>,
    /// When the last relay did.
    pub relay_heard: Time<Cpu>,
    pub gauge: Gauge,
    /// The peer's own estimated error.
    pub upstream_error: Option<i64>,
    watch: Watch,
    compensation: i32,
    calibration: Option<Box<Calibration>>,
    /// What happened since the last fit, if that is being recorded.
    records: Option<Vec<EdgeRecord>>,
}

impl Edge {
    pub fn new(ends: Ends, settings: &Settings, recording: bool) -> Self {
        let calibration = || {
            Box::new(Calibration {
                one_sided: Estimator::new(settings),
                sum: 0.0,
                fits: 0,
            })
        };
        Self {
            ends,
            tracker: Tracker::new(settings),
            relay: None,
            heard: Time::MIN,
            relay_heard: Time::MIN,
            gauge: Gauge::new(),
            upstream_error: None,
            watch: Watch::default(),
            compensation: settings.probes.rc_compensation_ns,
            calibration: (ends.mode == Mode::Calibrate).then(calibration),
            records: recording.then(|| vec![EdgeRecord::Began(ends.route)]),
        }
    }

    pub fn add(&mut self, (way, mut constraint): Paired) {
        if let Some(calibration) = self.calibration.as_mut().filter(|_| way != Way::In) {
            calibration.one_sided.add(constraint);
        }
        if way == Way::Acknowledged {
            if self.calibration.is_some() {
                return;
            }
            // What the estimate gains, the slack gives back, so the bound never rests on the setting.
            constraint.there = constraint.there + i64::from(self.compensation);
            constraint.slack = constraint
                .slack
                .saturating_add_signed(self.compensation.max(0));
        }
        self.tracker.estimator.add(constraint);
        self.gauge.add(&constraint);
        if let Some(records) = &mut self.records {
            records.push(EdgeRecord::Probe(constraint));
        }
    }

    /// Reordering must not put an older statement in place of a newer one.
    pub fn relayed(&mut self, relay: Relay, sequence: u32, newest: &mut u32, now: Time<Cpu>) {
        if sequence > *newest {
            (self.relay, self.relay_heard, *newest) = (Some(relay), now, sequence);
        }
    }

    /// Fits again.
    pub fn refresh(&mut self, peer: HostId, events: &mut VecDeque<Event>, now: Time<Cpu>) {
        let was_in_doubt = self.tracker.doubt().is_some();
        let fit = self.tracker.refresh();
        if let (Fit::Ready(_), Some(residuals)) = (fit, self.tracker.estimator.residuals()) {
            // If it was the peer's clock that jumped, what it said before no longer fits that clock.
            self.relay.take_if(|_| was_in_doubt);
            let change = self.watch.observe(peer, residuals);
            if let Some(Event::PathChanged { from_ns, to_ns, .. }) = change {
                self.gauge.path_changed([from_ns, to_ns], now);
            }
            events.extend(change);
        }
        if let Some(records) = &mut self.records {
            records.push(EdgeRecord::Fit(fit));
            events.extend(
                records
                    .drain(..)
                    .map(|record| Event::Recorded { peer, record }),
            );
        }
        events.extend(fit.crossed_by().map(|by_ns| Event::Crossed { peer, by_ns }));
        if let Some(calibration) = &mut self.calibration
            && let (Fit::Ready(two_way), Fit::Ready(one_sided)) = (fit, calibration.one_sided.fit())
        {
            calibration.sum += two_way.estimate.since(one_sided.estimate_at(two_way.at));
            calibration.fits += 1;
        }
    }

    /// The compensation that would make one-sided probing agree with two-way probing.
    pub fn measured_compensation(&self) -> Option<f64> {
        // The midpoint is off by half the difference of the two delays.
        self.calibration
            .as_ref()
            .filter(|calibration| calibration.fits > 0)
            .map(|calibration| 2.0 * calibration.sum / f64::from(calibration.fits))
    }
}
