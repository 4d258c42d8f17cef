//! When a candidate stands for election.

use crate::base::host::HostId;
use crate::base::time::{Cpu, SECOND, Time};
use crate::membership::roster::Roster;

/// Other candidates leave the preferred root this long to start.
const HEAD_START: i64 = 2 * SECOND;
/// A daemon that has restarted may well die again, so for this long it stands last.
const PROBATION: i64 = 60 * SECOND;

/// What a host knows of itself at a tick.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Health {
    pub has_time: bool,
    pub is_starved: bool,
}

/// What to do at a tick.
pub(super) enum Move {
    Wait,
    Tick,
    Stand,
}

#[derive(Debug)]
pub(super) struct Turn {
    /// The ticks without a root after which it votes for another, and after which it stands itself.
    pub least: usize,
    pub timeout: usize,
    /// How many more it waits if it stands last, and how many of those have passed.
    handicap: usize,
    waited: usize,
    is_preferred: bool,
    has_restarted: bool,
    began: Time<Cpu>,
}

impl Turn {
    /// None unless `host` is a candidate.
    pub fn new(roster: &Roster, host: HostId, has_restarted: bool, now: Time<Cpu>) -> Option<Self> {
        let (settings, count) = (roster.settings(), roster.candidates().len());
        let rank = roster.candidates().position(|it| it == host)?;
        let least = (settings.election_timeout() / settings.estimator.slice()) as usize;
        Some(Self {
            least,
            // One timeout each, in the roster's order: no split votes, and nothing left to chance.
            // It is usually the preferred root that has failed, so its turn comes last.
            timeout: least + if rank == 0 { count } else { rank },
            handicap: if count > 1 { count } else { 0 },
            waited: 0,
            is_preferred: rank == 0,
            has_restarted,
            began: now,
        })
    }

    /// `silent` counts the ticks since it last heard a root or stood. It is None at the root.
    pub fn next(
        &mut self,
        silent: Option<usize>,
        knows_root: bool,
        health: Health,
        now: Time<Cpu>,
    ) -> Move {
        let age = now - self.began;
        let stands_last =
            self.handicap > 0 && (health.is_starved || self.has_restarted && age < PROBATION);
        if age < HEAD_START && !knows_root {
            // If it still has time, it was probably the root, and the others are about to elect one.
            let holds_back = stands_last && health.has_time && age < HEAD_START * 3 / 4;
            return match self.is_preferred && !holds_back {
                true => Move::Stand,
                false => Move::Wait,
            };
        }
        let is_due = silent.is_some_and(|silent| silent >= self.least);
        self.waited = if is_due { self.waited + 1 } else { 0 };
        match stands_last && (1..=self.handicap).contains(&self.waited) {
            true => Move::Wait,
            false => Move::Tick,
        }
    }
}
