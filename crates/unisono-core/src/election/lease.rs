//! The lease of an elected root.

use crate::base::time::{Cpu, SECOND, Time};

/// A root's promises give this much notice before any host stops being a candidate.
pub(crate) const NOTICE: i64 = 20 * SECOND;

/// An elected root's right to make promises. Each confirmation by a majority renews it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lease {
    pub term: u64,
    pub elected: Time<Cpu>,
    /// A majority followed it at some time after this. The lease runs from here.
    pub(super) confirmed: Option<Time<Cpu>>,
    /// For how long the majority confirmed it then.
    pub length: i64,
    /// When its first confirmation came. Every earlier lease was over by then.
    pub(super) first_answer: Time<Cpu>,
    /// No majority had confirmed another root since this.
    pub unrivaled_since: Time<Cpu>,
    /// Whether its promises must give [`NOTICE`].
    pub gives_notice: bool,
    /// How many candidates have ever taken their place in this cluster.
    pub present: usize,
}

impl Lease {
    pub(super) fn new(term: u64, elected: Time<Cpu>) -> Self {
        Self {
            term,
            elected,
            confirmed: None,
            length: 0,
            first_answer: Time::MAX,
            unrivaled_since: Time::MAX,
            gives_notice: false,
            present: 0,
        }
    }

    /// When it was last renewed, if it still runs at `now`.
    pub fn start(&self, now: Time<Cpu>) -> Option<Time<Cpu>> {
        self.confirmed
            .filter(|&confirmed| now < confirmed + self.length)
    }

    /// Whether the root asked for its last renewal after every earlier lease was over. Taking over
    /// only then leaves a majority that can tell later roots that this one came between.
    pub fn may_take_over(&self, now: Time<Cpu>) -> bool {
        self.start(now)
            .is_some_and(|asked| asked > self.first_answer)
    }
}
