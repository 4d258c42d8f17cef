//! An estimate from a follower's datagrams and the acknowledgements of its reliable probes.

use super::stamps::Way;
use crate::base::map::ClockMap;
use crate::base::settings::{Mode, Settings};
use crate::base::time::{Local, Remote};
use crate::estimator::{Constraint, Estimator, Fit, Tracker};

/// An acknowledgement that seems so many nanoseconds quicker than any datagram had a late receive stamp.
const TOO_QUICK: f64 = 100.0;

#[derive(Debug)]
pub(super) struct OneSided {
    estimator: Estimator<Local, Remote>,
    /// None in calibration, which measures it.
    compensation: Option<i64>,
    map: Option<ClockMap<Local, Remote>>,
    /// The sum of the two-way estimates less this one's, and their count.
    differences: (f64, u32),
}

impl OneSided {
    pub fn new(mode: Mode, settings: &Settings) -> Option<Self> {
        (mode != Mode::TwoWay).then(|| Self {
            estimator: Estimator::new(settings),
            compensation: (mode == Mode::OneSided)
                .then_some(settings.probes.rc_compensation_ns.into()),
            map: None,
            differences: (0.0, 0),
        })
    }

    pub fn add(
        &mut self,
        way: Way,
        mut probe: Constraint<Local, Remote>,
        two_way: &Tracker<Local, Remote>,
    ) {
        if let (Way::Acknowledged, Some(compensation)) = (way, self.compensation) {
            probe.there = probe.there + compensation;
            let delay =
                (two_way.served()).map(|it| it.map.estimate_at(probe.here).since(probe.there));
            let is_plausible = |(delay, least)| delay > least - TOO_QUICK;
            if !delay
                .zip(two_way.estimator.margin())
                .is_some_and(is_plausible)
            {
                return;
            }
        }
        if way != Way::In {
            self.estimator.add(probe);
        }
    }

    pub fn refresh(&mut self, two_way: &Fit<Local, Remote>) {
        self.map = None;
        if let (Fit::Ready(two_way), Fit::Ready(own)) = (two_way, self.estimator.fit()) {
            self.differences.0 += two_way.estimate.since(own.estimate_at(two_way.at));
            self.differences.1 += 1;
            self.map = self.compensation.map(|_| own);
        }
    }

    /// The bound of `two_way`, with this estimate.
    pub fn refined(&self, mut two_way: ClockMap<Local, Remote>) -> ClockMap<Local, Remote> {
        if let Some(own) = self.map {
            (two_way.estimate, two_way.rate) = (own.estimate_at(two_way.at), own.rate);
        }
        two_way.with_plausible_estimate()
    }

    pub fn measured_compensation(&self) -> Option<f64> {
        let (sum, fits) = self.differences;
        // The midpoint is off by half the difference of the two delays.
        (self.compensation.is_none() && fits > 0).then(|| 2.0 * sum / f64::from(fits))
    }
}
