//! The estimate that readers return: a curve that never decreases.

use crate::fit::Line;

/// A line that applies from `start` until the next segment's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Segment {
    pub start: u64,
    pub line: Line,
}

impl Segment {
    #[inline]
    pub fn at(self, ticks: u64) -> i64 {
        self.line.floor(ticks.saturating_sub(self.start))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Curve {
    /// What the previous publication promised.
    pub committed: Segment,
    /// Leads from there to the newest estimate.
    pub slew: Segment,
    /// Runs slow, so that the next publication can rise above it however late it comes.
    pub tail: Segment,
}

impl Curve {
    pub fn segment_at(&self, ticks: u64) -> Segment {
        if ticks >= self.tail.start {
            self.tail
        } else if ticks >= self.slew.start {
            self.slew
        } else {
            self.committed
        }
    }

    pub fn at(&self, ticks: u64) -> i64 {
        self.segment_at(ticks).at(ticks)
    }
}
