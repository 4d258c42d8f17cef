//! What a host can tell an operator about its bound and its links.

use std::collections::BTreeMap;

use super::meter::Meter;
use super::rows::{BoundParts, Delay, HostRow};
use super::store::Held;
use super::table;
use crate::base::host::HostId;
use crate::base::promise::{Promise, State};
use crate::base::reference::is_wrong;
use crate::base::stamp::ClockId;
use crate::base::time::{Cpu, SECOND, System, Time, Utc};
use crate::context::{Context, Standing};
use crate::wire::{Amount, HostFigures, Summary};

/// What a host knows beyond its lower layers.
#[derive(Debug, Default)]
pub(super) struct Measurements {
    pub meters: BTreeMap<HostId, Meter>,
    /// Each follower's last summary of its link to this host.
    pub told: BTreeMap<HostId, Held>,
    /// Whether the driver refuses to serve this host's time.
    pub is_withheld: bool,
    pub utc: Option<Promise<Cpu, Utc>>,
    /// The last read of the system clock.
    pub system: (Time<Cpu>, Time<System>),
}

/// One host's figures at one instant.
#[derive(Clone, Copy, Debug)]
pub struct Diagnosis<'a> {
    pub(super) context: &'a Context,
    pub(super) standing: Standing<'a>,
    pub(super) measured: &'a Measurements,
    pub(super) now: Time<Cpu>,
}

impl Diagnosis<'_> {
    /// What the bound is made of.
    pub fn bound_parts(&self) -> Option<BoundParts> {
        let view = self.standing.view?;
        let (upstream, edge_ns, clock) = match view.parent {
            Some(parent) => {
                let edge = self.context.links.edge(parent)?;
                let own = edge.tracker.served()?.map.bound.half_width();
                (edge.relay?.promise.map.bound, own, edge.ends.clock)
            }
            None => {
                let clock = view
                    .adapter
                    .map_or(ClockId::Cpu, |(port, _)| ClockId::Adapter(port));
                (view.on(clock, &self.context.clocks)?.map.bound, 0, clock)
            }
        };
        let upstream_ns = upstream.half_width();
        let maps = self.context.clocks.maps(clock);
        let adapter_ns = maps.map_or(0, |(map, _)| map.bound.half_width());
        let whole = view.cpu.bound_at(self.now)?.half_width();
        let parts = [upstream_ns, edge_ns, adapter_ns].into_iter();
        Some(BoundParts {
            upstream_ns,
            edge_ns,
            adapter_ns,
            aging_ns: parts.fold(whole, i64::saturating_sub).max(0),
        })
    }

    /// The likely size of the estimate's error on the stamp clock, in nanoseconds. It sums, in
    /// quadrature, how well each edge from the root predicts its next probes. Fixed asymmetry is not in it.
    pub fn estimated_error(&self) -> Option<i64> {
        let view = self
            .standing
            .view
            .filter(|_| self.state() == State::Synced)?;
        let Some(parent) = view.parent else {
            return self.standing.is_root.then_some(0);
        };
        let estimator = &self.context.links.edge(parent)?.tracker.estimator;
        let upstream = self.meter(parent)?.upstream_error? as f64;
        let error = estimator.residuals()?.usual_miss.hypot(upstream).ceil();
        let bound = view.cpu.bound_at(self.now)?.half_width();
        error.is_finite().then_some(bound.min(error as i64))
    }

    /// The estimate through `peer` less the one through the parent: the sum of the offsets round
    /// the loop that the two paths make, in nanoseconds.
    pub fn loop_error(&self, peer: HostId) -> Option<f64> {
        self.standing.source().filter(|&source| source != peer)?;
        let (own, other) = (self.standing.view?, self.context.view_through(peer)?);
        let clock = self.context.links.edge(peer)?.ends.clock;
        let clocks = &self.context.clocks;
        let (near, far) = (own.on(clock, clocks)?.map, other.on(clock, clocks)?.map);
        let is_current = other.origin == own.origin && self.now - other.cpu.confirmed < SECOND;
        is_current.then(|| far.estimate.since(near.estimate_at(far.at)))
    }

    /// The delays to `peer` and from it, whichever end measures them.
    pub fn delays(&self, peer: HostId) -> Option<[Delay; 2]> {
        let roster = &self.context.roster;
        let told = self.measured.told.get(&peer).map(|held| held.at(self.now));
        let told = told.filter(|told| told.age() <= roster.schedule().link_life());
        let summaries = told.into_iter().chain(self.link_summary(peer, 0));
        let best = summaries.max_by_key(|summary| table::rank(summary, roster))?;
        let mut delays = table::delays(&best)?;
        if best.subject().0 == peer {
            delays.reverse();
        }
        Some(delays)
    }

    /// This host as telemetry would show it, were its summary sent now.
    pub fn host_row(&self) -> HostRow {
        table::host_row(&self.host_summary(0), &self.context.roster)
    }

    /// How far the system clock is ahead of UTC, or else of cluster time, if that makes it wrong.
    pub fn wrong_clock_ns(&self) -> Option<i64> {
        let own = || Some(self.standing.view?.cpu.bound_at(self.now)?.half_width());
        let bound = self.utc_bound().or_else(own)?;
        self.system_error().filter(|&error| is_wrong(error, bound))
    }

    fn utc_bound(&self) -> Option<i64> {
        Some(self.measured.utc?.bound_at(self.now)?.half_width())
    }

    fn system_error(&self) -> Option<i64> {
        let (read, system) = self.measured.system;
        Some(match self.measured.utc {
            Some(utc) => system.rename() - utc.map.estimate_at(read).whole,
            None => system.rename() - self.standing.view?.cpu.map.estimate_at(read).whole,
        })
    }

    fn state(&self) -> State {
        self.standing.state(&self.context.roster, self.now)
    }

    pub(super) fn shown_state(&self) -> State {
        match self.state() {
            State::Synced | State::Holdover if self.measured.is_withheld => State::Stale,
            state => state,
        }
    }

    /// The meter of the present edge to `peer`.
    fn meter(&self, peer: HostId) -> Option<&Meter> {
        let began = self.context.links.edge(peer)?.began;
        self.measured
            .meters
            .get(&peer)
            .filter(|it| it.began == began)
    }

    pub(super) fn host_summary(&self, serial: u32) -> Summary {
        let id = self.context.id;
        let mut figures = HostFigures {
            state: self.shown_state() as u8,
            parent: self.standing.parent.unwrap_or(id).0.into(),
            ..HostFigures::default()
        };
        if let Some(view) = self.standing.view {
            let bound = view.cpu.bound_at(self.now);
            let parts = self.bound_parts().map_or([None; 4], |it| {
                [it.upstream_ns, it.edge_ns, it.adapter_ns, it.aging_ns].map(Some)
            });
            figures = HostFigures {
                utc_bound: Amount::new(self.utc_bound()),
                system_error: self.system_error().unwrap_or(0).into(),
                root: view.origin.root.0.into(),
                term: view.origin.term.into(),
                timeline: view.origin.timeline.into(),
                depth: view.depth.into(),
                bound: bound.map_or(-1, |bound| bound.half_width()).into(),
                parts: parts.map(Amount::new),
                estimated_error: Amount::new(self.estimated_error()),
                drift_ppm: (view.drift_ppm() as f32).into(),
                ..figures
            };
        }
        Summary::new((id, id, 0), serial, 0, &figures)
    }

    pub(super) fn link_summary(&self, peer: HostId, serial: u32) -> Option<Summary> {
        let (figures, taken) = self.meter(peer)?.figures?;
        let is_source = self.standing.source() == Some(peer);
        let flags = if is_source { Summary::SYNCHRONIZES } else { 0 };
        let summary = Summary::new((self.context.id, peer, 0), serial, flags, &figures);
        Some(summary.aged(self.now - taken))
    }
}
