//! When a candidate stands for election.

use crate::base::host::HostId;
use crate::base::time::{Cpu, SECOND, Time};
use crate::membership::roster::Roster;

/// Other candidates leave the preferred root this long to start.
const HEAD_START: i64 = 2 * SECOND;
/// A daemon that has restarted may well die again, so for this long it stands last.
const PROBATION: i64 = 60 * SECOND;

/// What a host knows of itself at a tick. Seconds are the low 32 bits of Unix time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Health {
    pub has_time: bool,
    pub is_starved: bool,
    /// The term in which it is the root, if it is.
    pub root_in: Option<u64>,
    /// Whether its last promise as the root left the allowance of its own configuration.
    pub keeps_own_rules: bool,
    /// The cluster that it has fresh time from, and the second of that time.
    pub synced: Option<(u32, u32)>,
    /// The second of any time that it serves, or else of its system clock.
    pub second: Option<u32>,
}

/// What to do at a tick.
pub(super) enum Move {
    Wait,
    Tick,
    Stand,
}

#[derive(Debug)]
pub(super) struct Turn {
    /// The ticks for which it has left others their turns.
    waited: usize,
    has_restarted: bool,
    began: Time<Cpu>,
}

impl Turn {
    pub fn new(has_restarted: bool, now: Time<Cpu>) -> Self {
        Self {
            waited: 0,
            has_restarted,
            began: now,
        }
    }

    /// `silent` counts the ticks since it last heard a root or stood. It is None at the root.
    pub fn next(
        &mut self,
        (silent, knows_root): (Option<usize>, bool),
        health: Health,
        (roster, host): (&Roster, HostId),
        now: Time<Cpu>,
    ) -> Move {
        let (age, count) = (now - self.began, roster.candidates().len());
        let rank = roster
            .candidates()
            .position(|it| it == host)
            .unwrap_or(count);
        let stands_last = count > 1 && (health.is_starved || self.has_restarted && age < PROBATION);
        if age < HEAD_START && !knows_root {
            // If it still has time, it was probably the root, and the others are about to elect one.
            let holds_back = stands_last && health.has_time && age < HEAD_START * 3 / 4;
            return match rank == 0 && !holds_back {
                true => Move::Stand,
                false => Move::Wait,
            };
        }
        // One turn each, in the roster's order: no split votes, and nothing left to chance.
        // It is usually the preferred root that has failed, so its turn comes last.
        let turn = (rank + count - 1) % count + if stands_last { count } else { 0 };
        let is_due = silent.is_some_and(|silent| silent >= roster.settings().election_ticks());
        self.waited = if is_due { self.waited + 1 } else { 0 };
        match (1..=turn).contains(&self.waited) {
            true => Move::Wait,
            false => Move::Tick,
        }
    }
}
