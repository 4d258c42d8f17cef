//! Which candidates this one does not want as the root.

use super::grades::{Grades, is_much_worse};
use crate::base::host::HostId;
use crate::base::promise::State;
use crate::base::settings::HoldoverSettings;
use crate::base::time::{Cpu, MILLISECOND, SECOND, Time, nanos};
use crate::clocks::View;
use crate::context::Context;

/// A shorter path is never held against a candidate at once, since the first probes may be slow by chance.
const LONG_PATH: i64 = MILLISECOND;

#[derive(Debug, Default)]
pub(crate) struct Candidates {
    grades: Grades,
    /// The root and its term, and until when it is not judged.
    root: Option<(HostId, u64)>,
    spared_until: Option<Time<Cpu>>,
    /// Whether the time that this host holds would get too wide in a handover.
    needs_root: bool,
    /// While this host has no time: those whose first probes already show a much longer path.
    distant: Vec<HostId>,
}

impl Candidates {
    /// Call once a slice, with the time that this host holds.
    pub fn judge(&mut self, view: Option<&View>, context: &Context, now: Time<Cpu>) {
        let roster = &context.roster;
        let is_voter = roster.is_candidate(context.id);
        let others = (roster.candidates()).filter(|&peer| is_voter && peer != context.id);
        // The standard is the worst link within the nearest majority, so a better root can be elected.
        let rank = (roster.candidates().len() / 2).saturating_sub(1);
        let cost = |peer| context.links.edge(peer)?.cost(now);
        self.grades.update(others.clone(), cost, rank);

        // A timeline that a distant root founds is hard to take over, so that is not waited for.
        self.distant.clear();
        if view.is_none() {
            let margin = |peer| Some((context.links.get(peer)?.margin()? as i64, peer));
            let mut margins = Vec::from_iter(others.filter_map(margin));
            margins.sort_unstable();
            let is_distant = |&&(margin, _): &&(i64, HostId)| {
                let standard = margins.get(rank);
                margin > LONG_PATH && standard.is_some_and(|it| is_much_worse(Some(margin), it.0))
            };
            self.distant
                .extend(margins.iter().filter(is_distant).map(|it| it.1));
        }

        // A slow root is better than a handover that would fail reads.
        let holdover = &roster.settings().holdover;
        self.needs_root = view.is_some_and(|view| {
            let end = view
                .cpu
                .map
                .bound_at(now + longest_handover(view, holdover));
            view.cpu.state(now, holdover) == State::Synced
                && end.is_none_or(|bound| bound.half_width() > nanos(holdover.max_bound))
        });

        // Being the root may be what makes a host slow. Each successor would then be deposed in
        // turn, and inherit an unfinished handover.
        let root = view.map(|view| (view.origin.root, view.origin.term));
        if std::mem::replace(&mut self.root, root).is_some_and(|last| Some(last) != root) {
            self.spared_until = Some(now + nanos(holdover.max_age) / 4);
        }
        self.spared_until.take_if(|until| *until <= now);
    }

    /// Whether this candidate gives `peer` neither its vote nor its confirmation.
    pub fn refuses(&self, peer: HostId) -> bool {
        let is_root = self.root.is_some_and(|(root, _)| root == peer);
        let is_spared = is_root && (self.needs_root || self.spared_until.is_some());
        self.distant.contains(&peer) || self.grades.is_poor(peer) && !is_spared
    }
}

/// Twice as long as the allowance's ramp takes to cover the view's bound and its rate, and at most
/// a little longer than a promise lives.
fn longest_handover(view: &View, holdover: &HoldoverSettings) -> i64 {
    let (map, ramp) = (view.cpu.map, view.cpu.allowance.ramp.ratio());
    let width = map.bound.half_width() as f64 / SECOND as f64;
    let seconds = (map.fastest - map.slowest).ratio() / ramp + (2.0 * width / ramp).sqrt();
    ((2.0 * seconds * SECOND as f64) as i64).min(nanos(holdover.max_age) / 4 * 5)
}
