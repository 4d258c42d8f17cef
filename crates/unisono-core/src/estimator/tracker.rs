//! An estimator together with the map to serve from it, through warm-up and quarantine.

use super::fit::{Estimator, Fit};
use crate::base::map::ClockMap;
use crate::base::settings::Settings;
use crate::base::time::{Clock, Time};

/// A map, and the last time at which evidence from both sides supported it.
#[derive(Clone, Copy, Debug)]
pub struct Tracked<F, T> {
    /// The map.
    pub map: ClockMap<F, T>,
    /// When it was last confirmed.
    pub confirmed: Time<F>,
}

/// Serves nothing until warm. Constraints that cross contradict each other, and nothing tells whether
/// the old or the new are wrong. So in the quarantine that follows, until the estimator is warm
/// again, it serves a bound that covers both.
#[derive(Debug)]
pub struct Tracker<F, T> {
    /// Takes the constraints.
    pub estimator: Estimator<F, T>,
    trusted: Option<Tracked<F, T>>,
    served: Option<Tracked<F, T>>,
    doubt: Option<i64>,
    behind: Option<i64>,
}

impl<F: Clock, T: Clock> Tracker<F, T> {
    /// A tracker that has seen nothing.
    pub fn new(settings: &Settings) -> Self {
        Self {
            estimator: Estimator::new(settings),
            trusted: None,
            served: None,
            doubt: None,
            behind: None,
        }
    }

    /// The map to serve.
    pub fn served(&self) -> Option<&Tracked<F, T>> {
        self.served.as_ref()
    }

    /// In quarantine: how far the constraints crossed.
    pub fn doubt(&self) -> Option<i64> {
        self.doubt
    }

    /// In quarantine: the most that the other clock has lost, if it is certainly behind its old map.
    pub fn behind(&self) -> Option<i64> {
        self.behind
    }

    /// Fits again.
    pub fn refresh(&mut self) -> Fit<F, T> {
        let fit = self.estimator.fit();
        if let Fit::Warming(new) | Fit::Ready(new) = fit {
            let old = self.doubt.and(self.trusted);
            self.behind = old
                .and_then(|old| old.map.bound_at(new.at))
                .filter(|old| new.bound.latest < old.earliest)
                .map(|old| old.latest - new.bound.earliest);
        }
        match fit {
            Fit::Empty => {}
            Fit::Ready(map) => {
                self.trusted = self
                    .estimator
                    .confirmed()
                    .map(|confirmed| Tracked { map, confirmed });
                (self.served, self.doubt) = (self.trusted, None);
            }
            Fit::Warming(refilling) => {
                self.served = self.trusted.and_then(|old| {
                    Some(Tracked {
                        map: old.map.or(&refilling)?,
                        ..old
                    })
                });
            }
            Fit::Crossed { by_ns } => {
                self.doubt = self.doubt.max(Some(by_ns));
                // The other clock may be anywhere within a bound's width of the offending point.
                self.served = self.served.map(|old| {
                    let width = old.map.bound.latest - old.map.bound.earliest;
                    Tracked {
                        map: old.map.widened(by_ns.saturating_add(width)),
                        ..old
                    }
                });
            }
        }
        fit
    }
}
