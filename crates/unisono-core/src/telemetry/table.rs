//! Turns summaries into what a reader is told.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::rows::{BoundParts, Delay, HostRow, HostState, LinkRow, PathChange, RailRow, Telemetry};
use crate::base::host::HostId;
use crate::base::promise::State;
use crate::base::time::SECOND;
use crate::membership::roster::Roster;
use crate::wire::{HostFigures, LinkFigures, RailFigures, Summary};

/// By their codes on the wire.
const STATES: [State; 4] = [
    State::Starting,
    State::Synced,
    State::Holdover,
    State::Stale,
];

/// The summaries of one host and all below it. Reading them takes a while in a large cluster, so it is
/// left to whichever thread has the time.
#[derive(Debug)]
pub struct Table {
    pub(super) roster: Arc<Roster>,
    pub(super) source: HostId,
    /// The root, if the source had to answer in its place.
    pub(super) silent_root: Option<HostId>,
    /// Whether the source has not been the root for long enough to have heard from every host.
    pub(super) is_filling: bool,
    pub(super) summaries: Vec<Summary>,
}

impl Table {
    /// The answer, with hosts' names.
    pub fn telemetry(&self) -> Telemetry {
        let (roster, members) = (&*self.roster, self.roster.members());
        let mut hosts = Vec::from_iter(members.iter().map(|it| HostRow::silent(&it.name)));
        let (mut pairs, mut rails) = (BTreeMap::new(), BTreeMap::new());
        for summary in &self.summaries {
            let (host, peer, rail) = summary.subject();
            let Some((host, peer)) = roster.position(host).zip(roster.position(peer)) else {
                continue;
            };
            if host == peer {
                hosts[host] = host_row(summary, roster);
                continue;
            }
            if rail != 0 {
                // After a change of parent, the newest counts.
                let known = rails.entry((host, rail)).or_insert((summary, peer));
                *known = std::cmp::min_by_key(*known, (summary, peer), |it| it.0.age());
                continue;
            }
            let known = pairs.entry((host.min(peer), host.max(peer)));
            let best = known.or_insert((summary, host, peer));
            if rank(summary, roster) > rank(best.0, roster) {
                *best = (summary, host, peer);
            }
        }
        let may_miss_hosts = self.is_filling || self.silent_root.is_some();
        for (host, member) in hosts.iter_mut().zip(members).filter(|_| may_miss_hosts) {
            if host.state == HostState::Silent && self.silent_root != Some(member.id) {
                host.state = HostState::Unknown;
            }
        }
        let mut directions = Vec::new();
        for (summary, host, peer) in pairs.into_values() {
            let delays = delays(summary).into_iter().flatten();
            directions.extend([(host, peer), (peer, host)].into_iter().zip(delays));
        }
        directions.sort_unstable_by_key(|&(positions, _)| positions);
        let link = |((from, to), delay): ((usize, usize), Delay)| LinkRow {
            from: members[from].name.clone(),
            to: members[to].name.clone(),
            delay,
        };
        let of_rail = |((host, _), (summary, peer)): ((usize, u8), (&Summary, usize))| {
            let figures: RailFigures = summary.figures()?;
            let rail = format!("{}/{}", members[host].name, figures.name());
            let ways = [(host, peer), (peer, host)].into_iter();
            Some(
                ways.zip(delays_of(&figures.of_link(), summary))
                    .map(move |way| RailRow {
                        rail: rail.clone(),
                        link: link(way),
                    }),
            )
        };
        Telemetry {
            rails: rails.into_iter().filter_map(of_rail).flatten().collect(),
            source: roster.name(self.source).into(),
            complete: self.silent_root.is_none(),
            hosts,
            links: directions.into_iter().map(link).collect(),
        }
    }
}

/// Where both ends measure a link, the summary that ranks higher is shown.
pub(super) fn rank(summary: &Summary, roster: &Roster) -> impl Ord + use<> {
    let is_fresh = summary.age() <= roster.schedule().silence();
    let timed = summary
        .figures()
        .map(|it: LinkFigures| it.directions[0].timed);
    let quality = is_fresh.then(|| (summary.is(Summary::SYNCHRONIZES), timed));
    (quality, -summary.age())
}

/// From the summary's host to its peer, and back.
pub(super) fn delays(summary: &Summary) -> Option<[Delay; 2]> {
    Some(delays_of(&summary.figures()?, summary))
}

fn delays_of(link: &LinkFigures, summary: &Summary) -> [Delay; 2] {
    let [from_ns, to_ns] = link.round_trips.map(|nanos| nanos.get().into());
    let path_change = link.path_change_age_s.get().map(|seconds| PathChange {
        from_ns,
        to_ns,
        age_ns: seconds * SECOND + summary.age(),
    });
    link.directions.map(|direction| {
        let (count, loss) = (u64::from(direction.timed.get()), direction.loss.get());
        let [min_ns, p50_ns, p99_ns, max_ns] =
            (direction.delays).map(|nanos| (count > 0).then_some(nanos.get().into()));
        // The worst flow loses no less than all do together, which is known sooner.
        let worst = direction.worst_loss.get().unwrap_or(0.0);
        Delay {
            min_ns,
            p50_ns,
            p99_ns,
            max_ns,
            loss,
            paths: direction.flows.into(),
            path_spread_ns: (direction.spread.get())
                .map(|spread| spread * i64::from(direction.flows > 1)),
            worst_path_loss: loss.map(|loss| loss.max(worst)),
            count,
            bound_ns: link.bound.get().filter(|_| count > 0),
            path_change,
            age_ns: summary.age(),
        }
    })
}

pub(super) fn host_row(summary: &Summary, roster: &Roster) -> HostRow {
    let (host, ..) = summary.subject();
    let mut row = HostRow::silent(roster.name(host));
    let Some(figures) = summary.figures::<HostFigures>() else {
        return row;
    };
    let name = |id| roster.name(HostId(id)).to_owned();
    let state = STATES.get(usize::from(figures.state)).copied();
    let has_view = state.is_some_and(|state| state != State::Starting);
    row.age_ns = Some(summary.age());
    row.parent = (figures.parent != host.0).then(|| name(figures.parent.get()));
    row.depth = has_view.then_some(figures.depth.get());
    let Some(state) = state.filter(|_| summary.age() <= roster.schedule().silence()) else {
        return row;
    };
    row.state = state.into();
    if !has_view {
        return row;
    }
    let parts = || {
        let [upstream, edge, adapter, aging] = figures.parts.map(|part| part.get());
        Some(BoundParts {
            upstream_ns: upstream?,
            edge_ns: edge?,
            adapter_ns: adapter?,
            aging_ns: aging?,
        })
    };
    HostRow {
        root: Some(name(figures.root.get())),
        term: Some(figures.term.get()),
        timeline: Some(figures.timeline.get()),
        bound_ns: Some(figures.bound.get()).filter(|&bound| bound >= 0),
        bound_parts: parts(),
        utc_bound_ns: figures.utc_bound.get(),
        system_error_ns: Some(figures.system_error.get()),
        estimated_error_ns: figures.estimated_error.get(),
        drift_ppm: Some(figures.drift_ppm.get().into()).filter(|it: &f64| it.is_finite()),
        ..row
    }
}
