//! Flows: the ways in which a sender can vary the header fields that switches hash.

use fastrand::Rng;

/// A number that a port turns into a UDP source port, a RoCE flow label or an InfiniBand LID.
/// Switches keep each flow on one path, and may put another flow on another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow(u8);

impl Flow {
    /// The most flows of a link. They miss the shortest of 12 paths once in 70,000 links.
    pub const COUNT: u8 = 128;
    /// On UDP it leaves from the daemon's own port, so it passes a firewall that blocks all others.
    pub const FIRST: Self = Self(0);

    /// The flow with this number, modulo [`COUNT`](Self::COUNT).
    pub const fn new(number: u8) -> Self {
        Self(number % Self::COUNT)
    }

    /// Its number.
    pub const fn number(self) -> u8 {
        self.0
    }

    /// Its number, as an index.
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// The flow for a request that has gone `unanswered` so many times. The first flow's path may
    /// be dead, and the others may be blocked, so after a few tries they take turns.
    pub(crate) fn for_request(unanswered: u32, rng: &mut Rng) -> Self {
        match unanswered {
            4.. if unanswered.is_multiple_of(2) => Self(rng.u8(1..Self::COUNT)),
            _ => Self::FIRST,
        }
    }
}
