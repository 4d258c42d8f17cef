//! Which candidates this one does not want as the root.

use super::grades::Grades;
use crate::base::host::HostId;
use crate::base::time::{Cpu, Time, nanos};
use crate::clocks::View;
use crate::context::Context;

#[derive(Debug, Default)]
pub(crate) struct Candidates {
    grades: Grades,
    /// The root and its term, and until when it is not judged.
    root: Option<(HostId, u64)>,
    spared_until: Option<Time<Cpu>>,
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
        self.grades.update(others, cost, rank);

        // Being the root may be what makes a host slow. Each successor would then be deposed in
        // turn, and inherit an unfinished handover.
        let root = view.map(|view| (view.origin.root, view.origin.term));
        if std::mem::replace(&mut self.root, root).is_some_and(|last| Some(last) != root) {
            self.spared_until = Some(now + nanos(roster.settings().holdover.max_age) / 4);
        }
        self.spared_until.take_if(|until| *until <= now);
    }

    /// Whether this candidate gives `peer` neither its vote nor its confirmation.
    pub fn refuses(&self, peer: HostId) -> bool {
        let is_root = self.root.is_some_and(|(root, _)| root == peer);
        self.grades.is_poor(peer) && !(is_root && self.spared_until.is_some())
    }
}
