//! The rule. Each piece of evidence may only rule clocks out, and some evidence must point to
//! the clock that is left. docs/guides/traces.md explains it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use itertools::Itertools;
use unisono_core::time::SECOND;

use super::candidate::Candidate;
use super::candidates::{Candidates, Incomplete};
use super::{Evidence, Rank};
use crate::history::are_alike;

/// How far the clock of a host whose notes are missing is taken to be from the others of its run.
const SPREAD_NS: i64 = 2 * SECOND;
/// What machines are called until somebody names them.
const UNNAMED: [&str; 6] = [
    "localhost",
    "ubuntu",
    "debian",
    "fedora",
    "raspberrypi",
    "(none)",
];

/// Why no clock is a file's. Each number is a candidate's index.
#[derive(Debug)]
pub enum Doubt {
    /// No host has the name that the user gave.
    UnknownFlag,
    /// No machine and no host has the file's `host_name`.
    UnknownName,
    /// No clock that it could be was running.
    NoneRunning,
    /// Its rank ran on the first, and its processes on the second.
    Contradiction(usize, usize),
    /// These fit, but for its rank.
    OtherRanks(Vec<usize>),
    /// It may be of a missing host of this one's run.
    MissingHost(usize),
    /// These are left, and no evidence points to any.
    NoEvidence(Vec<usize>),
}

/// The candidates that are left: at least one, of those that ran at some time of `readings`.
pub fn apply(
    candidates: &Candidates,
    evidence: &Evidence,
    readings: RangeInclusive<i64>,
) -> Result<Vec<usize>, Doubt> {
    let case = Case {
        all: &candidates.all,
        evidence,
        readings,
    };
    match &evidence.given_host {
        Some(name) => case.narrow(name),
        None => case.decide(&candidates.incomplete),
    }
}

/// Those that a user means by `name`: by the name in the configuration, or else by the machine's,
/// if no other machine is known to have that.
pub fn called(all: &[Candidate], name: &str) -> Vec<usize> {
    let tests: [&dyn Fn(&Candidate) -> bool; 3] = [
        &|it| it.host.eq_ignore_ascii_case(name.trim()),
        &|it| are_alike(&it.host, name),
        &|it| it.is_on_machine(name) && !it.outline().has_namesake,
    ];
    let mut found = (tests.into_iter()).map(|test| Vec::from_iter(all.iter().positions(test)));
    found.find(|found| !found.is_empty()).unwrap_or_default()
}

fn at_least_one(left: impl IntoIterator<Item = usize>, none: Doubt) -> Result<Vec<usize>, Doubt> {
    let left = Vec::from_iter(left);
    if left.is_empty() { Err(none) } else { Ok(left) }
}

struct Case<'a> {
    all: &'a [Candidate],
    evidence: &'a Evidence,
    readings: RangeInclusive<i64>,
}

impl Case<'_> {
    /// `--host` decides. The other evidence only chooses among the hosts of that name.
    fn narrow(&self, name: &str) -> Result<Vec<usize>, Doubt> {
        let running = self.running(at_least_one(called(self.all, name), Doubt::UnknownFlag)?)?;
        let mut left = running.clone();
        left.retain(|&index| self.has_machine_name(index));
        if left.is_empty() {
            left = running;
        }
        Ok(self.eliminate(&left).unwrap_or(left))
    }

    fn decide(&self, incomplete: &[Incomplete]) -> Result<Vec<usize>, Doubt> {
        let named = self.running(self.named()?)?;
        let left = self.eliminate(&named)?;
        if let Some(run) = (incomplete.iter()).find(|run| self.may_be_missing(run, &named)) {
            return Err(Doubt::MissingHost(run.present[0]));
        }
        let has_evidence = |&index: &usize| self.is_noted_on(index) || self.is_named_alone(index);
        match left.iter().any(has_evidence) {
            true => Ok(left),
            false => Err(Doubt::NoEvidence(left)),
        }
    }

    fn running(&self, indexes: Vec<usize>) -> Result<Vec<usize>, Doubt> {
        let was_running = |&index: &usize| self.all[index].was_running(&self.readings);
        at_least_one(indexes.into_iter().filter(was_running), Doubt::NoneRunning)
    }

    /// Those that the file's `host_name` leaves.
    fn named(&self) -> Result<Vec<usize>, Doubt> {
        let Some(name) = &self.evidence.host_name else {
            // Only a name could point to a daemon outside any job.
            let noted = self.all.iter().positions(|it| it.noted.is_some());
            return at_least_one(noted, Doubt::NoEvidence(Vec::new()));
        };
        let is_machine = self.all.iter().any(|it| it.is_on_machine(name));
        let found = self.all.iter().positions(|it| {
            let by_host = (!is_machine || it.machines.is_empty()) && are_alike(&it.host, name);
            let mut renamed = it.processes(&self.readings).filter(|it| it.is_renamed);
            by_host
                || it.is_on_machine(name)
                || renamed.any(|process| self.evidence.pids.contains(&process.pid))
        });
        at_least_one(found, Doubt::UnknownName)
    }

    /// Those that the file's rank and process ids leave. Neither goes first: where they point to
    /// different clocks, none is left.
    fn eliminate(&self, indexes: &[usize]) -> Result<Vec<usize>, Doubt> {
        let by_rank = indexes.iter().copied().find(|&index| self.ran_rank(index));
        let seen = BTreeSet::from_iter(indexes.iter().flat_map(|&index| self.pids_seen(index)));
        let fits = |&index: &usize| {
            let Some(noted) = &self.all[index].noted else {
                return true;
            };
            let fits_rank = match by_rank {
                Some(other) => self.ran_rank(index) || self.may_have_started_it(index, other),
                None => !self.ran_other_ranks(index),
            };
            fits_rank && (noted.processes.is_none() || self.pids_seen(index) == seen)
        };
        let mut left = Vec::from_iter(indexes.iter().copied().filter(fits));
        // A job's notes say more than a daemon's history does of the same system clock.
        let is_better = |&it: &usize| self.is_noted_on(it) && self.all[it].history.is_some();
        let noted = Vec::from_iter(left.iter().copied().filter(is_better));
        left.retain(|&index| {
            let is_same = |&other: &usize| self.all[index].shares_kernel_with(&self.all[other]);
            self.all[index].noted.is_some() || !noted.iter().any(is_same)
        });
        let agrees = |&index: &usize| {
            by_rank.is_none() || self.ran_rank(index) || self.all[index].noted.is_none()
        };
        if left.iter().any(agrees) {
            return Ok(left);
        }
        let saw = |index: &usize| Some(*index) != by_rank && !self.pids_seen(*index).is_empty();
        Err(match by_rank.zip(indexes.iter().copied().find(saw)) {
            Some((by_rank, by_pid)) => Doubt::Contradiction(by_rank, by_pid),
            None => Doubt::OtherRanks(indexes.into()),
        })
    }

    /// Process ids cannot rule a missing host out, since any host may have the same.
    fn may_be_missing(&self, run: &Incomplete, named: &[usize]) -> bool {
        let (start, end) = (self.readings.start(), self.readings.end());
        let around = start.saturating_sub(SPREAD_NS)..=end.saturating_add(SPREAD_NS);
        let present = || run.present.iter().copied();
        let is_elsewhere = |index: usize| {
            let is_named = run.machines_differ && self.has_machine_name(index);
            named.contains(&index) && (is_named || self.ran_rank(index))
        };
        let is_other_world = || {
            let noted = present().flat_map(|index| &self.all[index].noted);
            let mut ranks = noted.flat_map(|noted| noted.ranks_during(&around));
            let fits = |(_, size)| (self.evidence.rank.iter()).all(|rank| rank.may_be_under(size));
            !ranks.any(fits) && named.iter().any(|&index| self.ran_rank(index))
        };
        present().any(|index| self.all[index].was_running(&around))
            && !present().any(is_elsewhere)
            && !is_other_world()
    }

    fn is_noted_on(&self, index: usize) -> bool {
        self.ran_rank(index) || !self.pids_seen(index).is_empty()
    }

    fn any_rank(&self, index: usize, test: impl Fn(&Rank, u64, Option<u64>) -> bool) -> bool {
        let noted = self.all[index].noted.iter();
        let mut ranks = noted.flat_map(|noted| noted.ranks_during(&self.readings));
        (self.evidence.rank.iter()).any(|own| ranks.any(|(rank, size)| test(own, rank, size)))
    }

    fn ran_rank(&self, index: usize) -> bool {
        self.any_rank(index, |own, rank, size| {
            own.number == rank && own.fits(size)
        })
    }

    /// Only ranks of a world of the file's size are known to be numbered as the file's are.
    fn ran_other_ranks(&self, index: usize) -> bool {
        self.any_rank(index, |own, _, size| {
            size.is_some_and(|size| own.world_sizes == (size..=size))
        })
    }

    /// Whether a task here, in another run than `other`'s, may have started the file's process
    /// as one of several ranks.
    fn may_have_started_it(&self, index: usize, other: usize) -> bool {
        let run = |index: usize| self.all[index].noted.as_ref().map(|noted| &noted.run);
        run(index) != run(other)
            && !self.pids_seen(index).is_empty()
            && !self.ran_other_ranks(index)
            && !self.any_rank(index, |own, _, size| !own.may_be_under(size))
    }

    fn pids_seen(&self, index: usize) -> BTreeSet<u32> {
        let pids = self.all[index].processes(&self.readings).map(|it| it.pid);
        pids.filter(|pid| self.evidence.pids.contains(pid))
            .collect()
    }

    fn has_machine_name(&self, index: usize) -> bool {
        (self.evidence.host_name.iter()).any(|name| self.all[index].is_on_machine(name))
    }

    /// A name proves nothing if two hosts have ever had it at once, or if any machine may have it.
    fn is_named_alone(&self, index: usize) -> bool {
        let (own, Some(name)) = (&self.all[index], &self.evidence.host_name) else {
            return false;
        };
        if !own.is_on_machine(name) {
            return are_alike(&own.host, name);
        }
        let is_namesake = |other: &Candidate| {
            other.is_on_machine(name)
                && !are_alike(&other.host, &own.host)
                && own.outline().system.iter().any(|it| other.was_running(it))
        };
        let is_unnamed = UNNAMED.iter().any(|unnamed| are_alike(unnamed, name));
        (!is_unnamed || are_alike(&own.host, name))
            && !own.outline().has_namesake
            && !self.all.iter().any(is_namesake)
    }
}
