//! What a follower has learned from its peer.

use super::changes::ChangeDetector;
use super::event::{EdgeRecord, LinkEvent};
use super::one_sided::OneSided;
use super::ranking::Ranking;
use super::session::Ends;
use super::stamps::{Paired, Way};
use crate::base::promise::Relay;
use crate::base::settings::Settings;
use crate::base::time::{Cpu, Local, Remote, SECOND, Time, nanos};
use crate::estimator::{Constraint, Fit, Side, Tracker};

/// An edge is steady once it has counted this many calm fits. Any other fit takes so many off the
/// count, which stops where it can bear two of those.
const STEADY_AFTER: u32 = 56;
const SETBACK: u32 = 24;
/// A fit is calm only if the line usually misses the next slice by less than this many nanoseconds.
const CALM_MISS: f64 = 200.0;

#[derive(Debug)]
pub(crate) struct Edge {
    pub ends: Ends,
    pub tracker: Tracker<Local, Remote>,
    /// Of the flows to the peer, and of those back.
    pub rankings: [Ranking; 2],
    /// The peer's last word of cluster time.
    pub relay: Option<Relay<Remote>>,
    /// When the first probe came, which tells this edge from the link's earlier ones.
    pub began: Time<Cpu>,
    /// When the last probe came.
    pub heard: Time<Cpu>,
    /// When probes last began to come again after a silence.
    resumed: Time<Cpu>,
    /// When the fit last had newer probes of both directions, and for how long that counts as fresh.
    confirmed: Time<Cpu>,
    fresh_for: i64,
    /// When the last relay came.
    pub relay_heard: Time<Cpu>,
    /// The shortest round trip before and after its last lasting change, and when that was noticed.
    pub path_change: Option<([i64; 2], Time<Cpu>)>,
    changes: ChangeDetector,
    /// When a probe last had the slack of a stalled host.
    rough: Time<Cpu>,
    calm_fits: u32,
    one_sided: Option<Box<OneSided>>,
    /// The probes of one slice, each with whether it tells its delay. They stay after its fit, until the next slice's first.
    pub probes: Vec<(Constraint<Local, Remote>, bool)>,
    is_fitted: bool,
    is_recorded: bool,
}

impl Edge {
    pub(super) fn new(ends: Ends, settings: &Settings, now: Time<Cpu>) -> Self {
        Self {
            ends,
            tracker: Tracker::new(settings),
            rankings: [Side::Upper, Side::Lower].map(Ranking::new),
            relay: None,
            began: now,
            heard: now,
            resumed: now,
            confirmed: Time::MIN,
            fresh_for: 2 * nanos(settings.estimator.epoch),
            relay_heard: Time::MIN,
            path_change: None,
            changes: ChangeDetector::default(),
            rough: Time::MIN,
            calm_fits: 0,
            one_sided: OneSided::new(ends.mode, settings).map(Box::new),
            probes: Vec::new(),
            is_fitted: false,
            is_recorded: false,
        }
    }

    /// Whether a probe came within the last second.
    pub fn is_heard(&self, now: Time<Cpu>) -> bool {
        now - self.heard < SECOND
    }

    /// Notes that a probe came.
    pub(super) fn hear(&mut self, now: Time<Cpu>) {
        if now - std::mem::replace(&mut self.heard, now) > SECOND / 2 {
            self.resumed = now;
        }
    }

    /// The peer's last relay, unless it has since been heard for a second with none. A peer that is
    /// silent, or has only just come back, may still have that time.
    pub fn standing_relay(&self) -> Option<&Relay<Remote>> {
        let is_dropped = self.heard - self.relay_heard.max(self.resumed) >= SECOND;
        self.relay.as_ref().filter(|_| !is_dropped)
    }

    /// Whether it has a map to serve.
    pub fn is_warm(&self) -> bool {
        self.tracker.served().is_some()
    }

    /// Whether the fit has long been good enough to do with fewer probes.
    pub fn is_steady(&self) -> bool {
        self.calm_fits >= STEADY_AFTER
    }

    /// The half-width that the edge adds, or soon will if its round trip stays as it is. None unless
    /// it has fresh evidence.
    pub fn cost(&self, now: Time<Cpu>) -> Option<i64> {
        let is_fresh = now - self.confirmed < self.fresh_for;
        let half_width = self.tracker.served()?.map.bound.half_width();
        let margin = self.tracker.estimator.margin().unwrap_or(0.0);
        is_fresh.then_some(half_width.max(margin as i64))
    }

    /// Cluster time through the peer, on this host's stamp clock.
    pub fn time(&self) -> Option<Relay<Local>> {
        let (tracked, relay) = (self.tracker.served()?, self.relay.as_ref()?);
        let map = (self.one_sided.as_ref()).map_or(tracked.map, |it| it.refined(tracked.map));
        let mut promise = (relay.promise).carried(&map, &map.inverse()?)?;
        promise.confirmed = promise.confirmed.min(tracked.confirmed);
        Some(Relay {
            is_in_doubt: relay.is_in_doubt || self.tracker.doubt().is_some(),
            ..relay.passed_on(relay.depth.saturating_add(1), promise)
        })
    }

    pub(super) fn add(&mut self, (way, flow, constraint, is_timed): Paired) {
        if let Some(one_sided) = &mut self.one_sided {
            one_sided.add(way, constraint, &self.tracker);
        }
        if way == Way::Acknowledged {
            return;
        }
        if self.tracker.estimator.is_rough(&constraint) {
            self.rough = self.heard;
        }
        self.tracker.estimator.add(constraint);
        self.rankings[constraint.side as usize].add(flow, &constraint);
        if std::mem::take(&mut self.is_fitted) {
            self.probes.clear();
        }
        self.probes.push((constraint, is_timed));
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
        let confirmed = |tracker: &Tracker<_, _>| tracker.served().map(|it| it.confirmed);
        let was_confirmed = confirmed(&self.tracker);
        let was_exceeded = self.tracker.estimator.exceeds_drift_limit();
        let fit = self.tracker.refresh();
        if confirmed(&self.tracker) > was_confirmed {
            self.confirmed = now;
        }
        if self.tracker.estimator.exceeds_drift_limit() && !was_exceeded {
            emit(LinkEvent::DriftExceeded);
        }
        let rate = fit.map().map(|map| map.rate);
        (self.rankings.iter_mut()).for_each(|ranking| ranking.refresh(rate));
        let calm_fits = self.calm_fits;
        self.calm_fits = calm_fits.saturating_sub(SETBACK);
        if let (Fit::Ready(_), Some(residuals)) = (fit, self.tracker.estimator.residuals()) {
            // Loss, a queue or a longer path leaves a slice with no round trip under twice the shortest.
            let is_clear = |(above, below)| above + below < 4.0 * residuals.margin;
            if residuals.fresh_room.is_some_and(is_clear) && residuals.usual_miss < CALM_MISS {
                self.calm_fits = (calm_fits + 1).min(STEADY_AFTER + 2 * SETBACK);
            }
            // If it was the peer's clock that jumped, what it said before no longer fits that clock.
            self.relay.take_if(|_| was_in_doubt);
            // The slack of a stalled host would pass for a longer path.
            let is_plain = now - self.rough > 2 * self.fresh_for;
            let change = is_plain.then(|| self.changes.observe(residuals)).flatten();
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
            .chain(self.probes.iter().map(|it| EdgeRecord::Probe(it.0)))
            .chain([EdgeRecord::Fit(fit)])
            .for_each(|record| emit(LinkEvent::Recorded(record)));
        }
        if let Some(by_ns) = fit.crossed_by() {
            emit(LinkEvent::Crossed { by_ns });
        }
        if let Some(one_sided) = &mut self.one_sided {
            one_sided.refresh(&fit);
        }
    }

    /// The compensation that would make one-sided probing agree with two-way probing.
    pub fn measured_compensation(&self) -> Option<f64> {
        self.one_sided.as_ref()?.measured_compensation()
    }
}
