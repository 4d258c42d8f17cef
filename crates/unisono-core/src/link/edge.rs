//! What a follower has learned from its peer.

use super::changes::ChangeDetector;
use super::event::{EdgeRecord, LinkEvent};
use super::session::Ends;
use super::stamps::{Paired, Way};
use crate::base::promise::Relay;
use crate::base::settings::{Mode, Settings};
use crate::base::time::{Cpu, Local, Remote, SECOND, Time};
use crate::estimator::{Constraint, Estimator, Fit, Tracker};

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
    /// The peer's last word of cluster time.
    pub relay: Option<Relay<Remote>>,
    /// When the first probe came, which tells this edge from the link's earlier ones.
    pub began: Time<Cpu>,
    /// When the last probe came.
    pub heard: Time<Cpu>,
    /// When the last relay did.
    pub relay_heard: Time<Cpu>,
    /// The shortest round trip before and after its last lasting change, and when that was noticed.
    pub path_change: Option<([i64; 2], Time<Cpu>)>,
    changes: ChangeDetector,
    compensation: i32,
    calibration: Option<Box<Calibration>>,
    /// The probes of one slice. They stay after its fit, until the next slice's first.
    pub probes: Vec<Constraint<Local, Remote>>,
    is_fitted: bool,
    is_recorded: bool,
}

impl Edge {
    pub(super) fn new(ends: Ends, settings: &Settings, now: Time<Cpu>) -> Self {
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
            began: now,
            heard: now,
            relay_heard: Time::MIN,
            path_change: None,
            changes: ChangeDetector::default(),
            compensation: settings.probes.rc_compensation_ns,
            calibration: (ends.mode == Mode::Calibrate).then(calibration),
            probes: Vec::new(),
            is_fitted: false,
            is_recorded: false,
        }
    }

    /// Whether a probe came within the last second.
    pub fn is_heard(&self, now: Time<Cpu>) -> bool {
        now - self.heard < SECOND
    }

    /// Cluster time through the peer, on this host's stamp clock.
    pub fn time(&self) -> Option<Relay<Local>> {
        let (tracked, relay) = (self.tracker.served()?, self.relay.as_ref()?);
        let mut promise = (relay.promise).carried(&tracked.map, &tracked.map.inverse()?)?;
        promise.confirmed = promise.confirmed.min(tracked.confirmed);
        Some(Relay {
            root_correction: relay.root_correction,
            ..Relay::new(relay.origin, relay.depth.saturating_add(1), promise)
        })
    }

    pub(super) fn add(&mut self, (way, mut constraint): Paired) {
        if let Some(calibration) = self.calibration.as_mut().filter(|_| way != Way::In) {
            calibration.one_sided.add(constraint);
        }
        if way == Way::Acknowledged {
            if self.calibration.is_some() {
                return;
            }
            // The slack grows by as much as the stamp moves, so the setting moves only the estimate.
            constraint.there = constraint.there + i64::from(self.compensation);
            constraint.slack = constraint
                .slack
                .saturating_add_signed(self.compensation.max(0));
        }
        self.tracker.estimator.add(constraint);
        if std::mem::take(&mut self.is_fitted) {
            self.probes.clear();
        }
        self.probes.push(constraint);
    }

    /// Fits again.
    pub(super) fn refresh(
        &mut self,
        is_recording: bool,
        now: Time<Cpu>,
        mut emit: impl FnMut(LinkEvent),
    ) {
        if std::mem::replace(&mut self.is_fitted, true) {
            self.probes.clear();
        }
        let was_in_doubt = self.tracker.doubt().is_some();
        let fit = self.tracker.refresh();
        if let (Fit::Ready(_), Some(residuals)) = (fit, self.tracker.estimator.residuals()) {
            // If it was the peer's clock that jumped, what it said before no longer fits that clock.
            self.relay.take_if(|_| was_in_doubt);
            let change = self.changes.observe(residuals);
            if let Some(LinkEvent::PathChanged { from_ns, to_ns }) = change {
                self.path_change = Some(([from_ns, to_ns], now));
            }
            change.into_iter().for_each(&mut emit);
        }
        if is_recording {
            let is_first = !std::mem::replace(&mut self.is_recorded, true);
            (is_first
                .then_some(EdgeRecord::Began(self.ends.route))
                .into_iter())
            .chain(self.probes.iter().copied().map(EdgeRecord::Probe))
            .chain([EdgeRecord::Fit(fit)])
            .for_each(|record| emit(LinkEvent::Recorded(record)));
        }
        if let Some(by_ns) = fit.crossed_by() {
            emit(LinkEvent::Crossed { by_ns });
        }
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
