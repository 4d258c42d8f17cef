//! Decides whose clock stamped a file, from all the evidence, or refuses.

mod boots;
mod candidate;
mod candidates;
mod converter;
mod refusal;
mod rule;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use unisono_core::time::SECOND;

use crate::history::{self, Clock, Map, Run, are_alike};
use crate::notes;
use candidates::Candidates;
pub use converter::Converter;
use rule::Doubt;

/// So much more of a history is kept, since a host's ranks have much the same extent.
const MARGIN_NS: i64 = 60 * SECOND;

/// What is known of a file.
#[derive(Clone, Debug)]
pub struct Evidence {
    /// Its first time and its last.
    pub readings: RangeInclusive<i64>,
    /// The host, as the user says.
    pub given_host: Option<String>,
    /// How the user could say so, such as `--host 3=NAME`.
    pub host_flag: String,
    /// Its machine's name, as the file says.
    pub host_name: Option<String>,
    /// Its rank.
    pub rank: Option<Rank>,
    /// The ids of its processes.
    pub pids: BTreeSet<u32>,
}

/// A file's place in its job.
#[derive(Clone, Debug)]
pub struct Rank {
    /// The rank.
    pub number: u64,
    /// How many ranks the job may have.
    pub world_sizes: RangeInclusive<u64>,
}

impl Rank {
    fn fits(&self, world_size: Option<u64>) -> bool {
        world_size.is_none_or(|size| self.world_sizes.contains(&size))
    }

    /// Whether so many tasks could make up its world, if each started as many ranks.
    fn may_be_under(&self, tasks: Option<u64>) -> bool {
        let (least, most) = (*self.world_sizes.start(), *self.world_sizes.end());
        tasks.is_none_or(|tasks| {
            least
                .checked_next_multiple_of(tasks)
                .is_some_and(|it| it <= most)
        })
    }
}

/// A clock that may have stamped a file.
#[derive(Clone, Debug)]
pub struct Attribution {
    /// Its host.
    pub host: String,
    /// The part of its history that covers the file.
    pub run: Run,
    place: usize,
}

/// Why a file has no clock.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A history cannot be read.
    #[error(transparent)]
    History(#[from] history::Error),
    /// A note cannot be read.
    #[error(transparent)]
    Notes(#[from] notes::Error),
    /// The evidence leaves no clock, or several. The number is the file's place among those given.
    #[error("{1}")]
    Refused(usize, String),
}

/// The clocks in some directories.
#[derive(Debug)]
pub struct Catalog {
    candidates: Candidates,
    /// The last map that was read of each, and the readings that it is for.
    maps: HashMap<usize, (RangeInclusive<i64>, Map)>,
}

impl Catalog {
    /// Finds the histories and the notes. A directory with neither is an error.
    pub fn open(directories: &[PathBuf]) -> Result<Self, Error> {
        Ok(Self {
            candidates: Candidates::read(directories)?,
            maps: HashMap::new(),
        })
    }

    /// Whether any host or machine has this name.
    pub fn knows(&self, name: &str) -> bool {
        let mut all = self.candidates.all.iter();
        all.any(|it| are_alike(&it.host, name) || it.is_on_machine(name))
    }

    /// The one clock of each file. All are on one timeline.
    pub fn attribute(&mut self, files: &[Evidence]) -> Result<Vec<Attribution>, Error> {
        let mut choices = Vec::new();
        for (file, evidence) in files.iter().enumerate() {
            choices.push((self.choices(evidence)?).map_err(|it| Error::Refused(file, it))?);
        }
        let timelines = |own: &Vec<Attribution>| {
            BTreeSet::from_iter(own.iter().map(|choice| choice.run.timeline()))
        };
        let mut shared = choices.first().map(timelines).unwrap_or_default();
        for (file, own) in choices.iter().enumerate() {
            let so_far = shared.clone();
            shared = &shared & &timelines(own);
            if shared.is_empty() {
                let mut firsts = choices[0].iter();
                let first = firsts.find(|it| so_far.contains(&it.run.timeline()));
                let cause = self.different_timelines(&own[0], first.unwrap_or(&own[0]));
                return Err(Error::Refused(file, cause));
            }
        }
        let choose = |(file, own): (usize, &Vec<Attribution>)| {
            let candidate = |choice: &Attribution| &self.candidates.all[choice.place];
            let mut common = own.iter().filter(|it| shared.contains(&it.run.timeline()));
            // Of two jobs on one system clock, the one that has the other files too counts.
            let is_same = |one, other| candidate(one).shares_kernel_with(candidate(other));
            match (common.next(), common.next()) {
                (Some(only), None) if own.len() == 1 || own.iter().all(|it| is_same(only, it)) => {
                    Ok(only.clone())
                }
                _ => {
                    let places = Vec::from_iter(own.iter().map(|choice| choice.place));
                    Err(Error::Refused(file, self.several(&files[file], &places)))
                }
            }
        };
        choices.iter().enumerate().map(choose).collect()
    }

    /// The host of each rank that ran during `readings`, in the run of this clock and in a world
    /// of this size.
    pub fn ranks_beside(
        &self,
        clock: &Attribution,
        readings: &RangeInclusive<i64>,
        world_size: Option<u64>,
    ) -> BTreeMap<u64, &str> {
        let own = self.candidates.all[clock.place].noted.as_ref();
        let mut ranks = BTreeMap::new();
        for candidate in &self.candidates.all {
            let is_beside = |noted: &&candidate::Noted| own.is_some_and(|it| it.run == noted.run);
            if let Some(noted) = candidate.noted.as_ref().filter(is_beside) {
                let fits = |size: Option<u64>| size.zip(world_size).is_none_or(|(a, b)| a == b);
                let during = noted.ranks_during(readings).filter(|(_, size)| fits(*size));
                ranks.extend(during.map(|(rank, _)| (rank, &*candidate.host)));
            }
        }
        ranks
    }

    /// The clocks that the rule leaves, if all of them cover the file, and otherwise the refusal.
    fn choices(&mut self, evidence: &Evidence) -> Result<Result<Vec<Attribution>, String>, Error> {
        let left = match self.apply(evidence)? {
            Ok(left) => left,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let (mut choices, mut uncovered) = (Vec::<Attribution>::new(), Vec::new());
        for &place in &left {
            let host = self.candidates.all[place].host.clone();
            match self.cover(place, evidence)? {
                // On one timeline a name is one daemon's, so this is a copy of its history.
                Ok(run) if choices.iter().any(|it| it.is_copy(&host, &run)) => {}
                Ok(run) => choices.push(Attribution { host, run, place }),
                Err(cause) => uncovered.push((place, cause)),
            }
        }
        let all = &self.candidates.all;
        // A standing daemon and a job may each lack what the other recorded of one clock.
        let is_rival = |(place, _): &(usize, String)| {
            !choices.iter().any(|choice| {
                let (one, other) = (&all[*place], &all[choice.place]);
                let is_standing = one.noted.is_none() || other.noted.is_none();
                one.host == other.host && one.shares_kernel_with(other) && is_standing
            })
        };
        Ok(match uncovered.into_iter().rfind(is_rival) {
            None => Ok(choices),
            Some((_, cause)) if choices.is_empty() => Err(cause),
            Some(_) => Err(self.several(evidence, &left)),
        })
    }

    /// The clocks that the rule leaves, or the refusal.
    fn apply(&mut self, evidence: &Evidence) -> Result<Result<Vec<usize>, String>, Error> {
        let mut outcome = rule::apply(&self.candidates, evidence, evidence.readings.clone());
        // Where only the time rules its clock out, that says how, or has just recorded more.
        if let Err(Doubt::NoneRunning) = outcome
            && let Ok(left) = rule::apply(&self.candidates, evidence, i64::MIN..=i64::MAX)
            && let Some(&last) = left.last()
        {
            if let Err(cause) = self.cover(last, evidence)? {
                let is_guess = evidence.given_host.is_none() && evidence.host_name.is_none();
                let flag = &evidence.host_flag;
                return Ok(Err(match is_guess {
                    true => format!("{cause}; if it is of another job or host, pass {flag}"),
                    false => cause,
                }));
            }
            outcome = rule::apply(&self.candidates, evidence, evidence.readings.clone());
        }
        Ok(outcome.map_err(|doubt| self.describe(evidence, &doubt)))
    }

    fn cover(&mut self, place: usize, evidence: &Evidence) -> Result<Result<Run, String>, Error> {
        let readings = &evidence.readings;
        let serves = self.maps.get(&place).is_some_and(|(read, map)| {
            read.contains(readings.start()) && map.run(readings.clone()).is_ok()
        });
        if !serves {
            self.candidates.all[place].catch_up(Clock::System, *readings.end())?;
            let Some(history) = &self.candidates.all[place].history else {
                return Ok(Err(self.candidates.all[place].no_history()));
            };
            let wanted = readings.start().saturating_sub(MARGIN_NS)
                ..=readings.end().saturating_add(MARGIN_NS);
            let map = history.map(Clock::System, wanted.clone())?;
            self.maps.insert(place, (wanted, map));
        }
        let run = self.maps[&place].1.run(readings.clone()).cloned();
        Ok(run.map_err(|cause| self.uncovered(place, evidence, &cause)))
    }
}

impl Attribution {
    fn is_copy(&self, host: &str, run: &Run) -> bool {
        self.run.timeline() == run.timeline() && self.host.eq_ignore_ascii_case(host)
    }
}
