//! The rule. Each piece of evidence may only strike clocks out, and something must speak for
//! what is left. docs/guides/traces.md explains it.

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

/// Why no clock is a file's. Each number is a candidate's place.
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
    /// These are left, and nothing speaks for any.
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
        &|it| it.is_on_machine(name) && !it.has_namesake(),
    ];
    let mut found = (tests.into_iter()).map(|test| Vec::from_iter(all.iter().positions(test)));
    found.find(|found| !found.is_empty()).unwrap_or_default()
}

struct Case<'a> {
    all: &'a [Candidate],
    evidence: &'a Evidence,
    readings: RangeInclusive<i64>,
}

impl Case<'_> {
    /// The user's word stands. The other evidence only chooses among the hosts of that name.
    fn narrow(&self, name: &str) -> Result<Vec<usize>, Doubt> {
        let called = Some(called(self.all, name)).filter(|found| !found.is_empty());
        let called = called.ok_or(Doubt::UnknownFlag)?;
        let running = self.running(called)?;
        let mut left = running.clone();
        left.retain(|&place| self.has_machine_name(place));
        if left.is_empty() {
            left = running;
        }
        Ok(self.strike(&left).unwrap_or(left))
    }

    fn decide(&self, incomplete: &[Incomplete]) -> Result<Vec<usize>, Doubt> {
        let named = self.running(self.named()?)?;
        let left = self.strike(&named)?;
        if let Some(run) = (incomplete.iter()).find(|run| self.may_be_missing(run, &named)) {
            return Err(Doubt::MissingHost(run.present[0]));
        }
        let speaks = |&place: &usize| self.is_noted_on(place) || self.is_named_alone(place);
        match left.iter().any(speaks) {
            true => Ok(left),
            false => Err(Doubt::NoEvidence(left)),
        }
    }

    fn those(&self, test: impl Fn(&Candidate) -> bool) -> Vec<usize> {
        self.all.iter().positions(test).collect()
    }

    fn running(&self, mut places: Vec<usize>) -> Result<Vec<usize>, Doubt> {
        places.retain(|&place| self.all[place].was_running(&self.readings));
        (Some(places).filter(|places| !places.is_empty())).ok_or(Doubt::NoneRunning)
    }

    /// Those that the file's `host_name` leaves.
    fn named(&self) -> Result<Vec<usize>, Doubt> {
        let Some(name) = &self.evidence.host_name else {
            // Nothing could speak for a daemon outside any job.
            let noted = Some(self.those(|it| it.noted.is_some()));
            return (noted.filter(|it| !it.is_empty())).ok_or(Doubt::NoEvidence(Vec::new()));
        };
        let is_machine = self.all.iter().any(|it| it.is_on_machine(name));
        let found = self.those(|it| {
            let by_host = (!is_machine || it.machines.is_empty()) && are_alike(&it.host, name);
            let mut renamed = it.processes(&self.readings).filter(|it| it.is_renamed);
            by_host
                || it.is_on_machine(name)
                || renamed.any(|process| self.evidence.pids.contains(&process.pid))
        });
        (Some(found).filter(|found| !found.is_empty())).ok_or(Doubt::UnknownName)
    }

    /// Those that the file's rank and process ids leave. Neither goes first: where they point to
    /// different clocks, none is left.
    fn strike(&self, places: &[usize]) -> Result<Vec<usize>, Doubt> {
        let by_rank = places.iter().copied().find(|&place| self.ran_rank(place));
        let seen = BTreeSet::from_iter(places.iter().flat_map(|&place| self.pids_seen(place)));
        let fits = |&place: &usize| {
            let Some(noted) = &self.all[place].noted else {
                return true;
            };
            let fits_rank = match by_rank {
                Some(other) => self.ran_rank(place) || self.may_have_started_it(place, other),
                None => !self.ran_other_ranks(place),
            };
            fits_rank && (noted.processes.is_none() || self.pids_seen(place) == seen)
        };
        let mut left = Vec::from_iter(places.iter().copied().filter(fits));
        // A job's notes say more than a daemon's history does of the same system clock.
        let is_better = |&it: &usize| self.is_noted_on(it) && self.all[it].history.is_some();
        let noted = Vec::from_iter(left.iter().copied().filter(is_better));
        left.retain(|&place| {
            let is_same = |&other: &usize| self.all[place].shares_kernel_with(&self.all[other]);
            self.all[place].noted.is_some() || !noted.iter().any(is_same)
        });
        let agrees = |&place: &usize| {
            by_rank.is_none() || self.ran_rank(place) || self.all[place].noted.is_none()
        };
        if left.iter().any(agrees) {
            return Ok(left);
        }
        let saw = |place: &usize| Some(*place) != by_rank && !self.pids_seen(*place).is_empty();
        Err(match by_rank.zip(places.iter().copied().find(saw)) {
            Some((by_rank, by_pid)) => Doubt::Contradiction(by_rank, by_pid),
            None => Doubt::OtherRanks(places.into()),
        })
    }

    /// Process ids cannot rule a missing host out, since any host may have the same.
    fn may_be_missing(&self, run: &Incomplete, named: &[usize]) -> bool {
        let (start, end) = (self.readings.start(), self.readings.end());
        let around = start.saturating_sub(SPREAD_NS)..=end.saturating_add(SPREAD_NS);
        let present = || run.present.iter().copied();
        let is_elsewhere = |place: usize| {
            let is_named = run.machines_differ && self.has_machine_name(place);
            named.contains(&place) && (is_named || self.ran_rank(place))
        };
        let is_other_world = || {
            let noted = present().flat_map(|place| &self.all[place].noted);
            let mut ranks = noted.flat_map(|noted| noted.ranks_during(&around));
            let fits = |(_, size)| (self.evidence.rank.iter()).all(|rank| rank.may_be_under(size));
            !ranks.any(fits) && named.iter().any(|&place| self.ran_rank(place))
        };
        present().any(|place| self.all[place].was_running(&around))
            && !present().any(is_elsewhere)
            && !is_other_world()
    }

    fn is_noted_on(&self, place: usize) -> bool {
        self.ran_rank(place) || !self.pids_seen(place).is_empty()
    }

    fn any_rank(&self, place: usize, test: impl Fn(&Rank, u64, Option<u64>) -> bool) -> bool {
        let both = self.all[place]
            .noted
            .as_ref()
            .zip(self.evidence.rank.as_ref());
        both.is_some_and(|(noted, own)| {
            (noted.ranks_during(&self.readings)).any(|(rank, size)| test(own, rank, size))
        })
    }

    fn ran_rank(&self, place: usize) -> bool {
        self.any_rank(place, |own, rank, size| {
            own.number == rank && own.fits(size)
        })
    }

    /// Only ranks of a world of the file's size are known to be numbered as the file's are.
    fn ran_other_ranks(&self, place: usize) -> bool {
        self.any_rank(place, |own, _, size| {
            size.is_some_and(|size| own.world_sizes == (size..=size))
        })
    }

    /// Whether a task here, in another run than `other`'s, may have started the file's process
    /// as one of several ranks.
    fn may_have_started_it(&self, place: usize, other: usize) -> bool {
        let run = |place: usize| self.all[place].noted.as_ref().map(|noted| &noted.run);
        run(place) != run(other)
            && !self.pids_seen(place).is_empty()
            && !self.ran_other_ranks(place)
            && !self.any_rank(place, |own, _, size| !own.may_be_under(size))
    }

    fn pids_seen(&self, place: usize) -> BTreeSet<u32> {
        let pids = self.all[place].processes(&self.readings).map(|it| it.pid);
        pids.filter(|pid| self.evidence.pids.contains(pid))
            .collect()
    }

    fn has_machine_name(&self, place: usize) -> bool {
        (self.evidence.host_name.iter()).any(|name| self.all[place].is_on_machine(name))
    }

    /// A name proves nothing if two hosts have ever had it at once, or if any machine may have it.
    fn is_named_alone(&self, place: usize) -> bool {
        let (own, Some(name)) = (&self.all[place], &self.evidence.host_name) else {
            return false;
        };
        if !own.is_on_machine(name) {
            return are_alike(&own.host, name);
        }
        let is_namesake = |other: &Candidate| {
            other.is_on_machine(name)
                && !are_alike(&other.host, &own.host)
                && own.extent().is_some_and(|it| other.was_running(&it))
        };
        let is_unnamed = UNNAMED.iter().any(|unnamed| are_alike(unnamed, name));
        (!is_unnamed || are_alike(&own.host, name))
            && !own.has_namesake()
            && !self.all.iter().any(is_namesake)
    }
}
