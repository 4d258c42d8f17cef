//! Decides whose clock stamped a file, from all the evidence, or refuses.

mod boots;
mod candidate;
mod candidates;
mod clocks;
mod converter;
mod evidence;
mod refusal;
mod rule;
mod window;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use itertools::Itertools;
use unisono_core::time::SECOND;

use crate::archive::{ALWAYS, Archive};
use crate::history::{Clock, History, Map, Run, are_alike};
use crate::progress::{Progress, proceed};
pub(crate) use candidates::Candidates;
pub(crate) use clocks::{Clocks, Coverage, host_of};
pub use converter::Converter;
pub(crate) use evidence::{Evidence, Rank};
use rule::Doubt;
use window::Window;
pub(crate) use window::explain;

/// A history is read this far past each end of a file. A host's other files cover nearly the same
/// time, and then need no second read.
const MARGIN_NS: i64 = 60 * SECOND;

/// A clock that may have stamped a file.
#[derive(Clone, Debug)]
pub(crate) struct Attribution {
    pub host: String,
    /// The part of its history that covers the file.
    pub run: Run,
    /// Its place in the catalog.
    pub index: usize,
}

/// The clocks that may have stamped some files.
pub(crate) struct Catalog<'a> {
    archive: Archive,
    progress: Progress<'a>,
    candidates: Candidates,
    /// Those of the runs that were read.
    periods: Vec<RangeInclusive<i64>>,
    /// The boot of files whose clock counts from one, as the user says.
    boot: Option<String>,
    /// The last map that was read of each, and the readings that it is for.
    maps: HashMap<usize, (RangeInclusive<i64>, Map)>,
}

impl<'a> Catalog<'a> {
    /// Reads the runs that are near any of the files' `readings`.
    pub fn open(
        archive: Archive,
        readings: impl Iterator<Item = (Clock, RangeInclusive<i64>)>,
        boot: Option<String>,
        progress: Progress<'a>,
    ) -> Result<Self> {
        let period = |(clock, readings)| {
            if clock == Clock::System {
                readings
            } else {
                ALWAYS
            }
        };
        let periods = Vec::from_iter(readings.map(period));
        Ok(Self {
            candidates: Candidates::new(archive.read(&periods, progress)?),
            archive,
            progress,
            periods,
            boot,
            maps: HashMap::new(),
        })
    }

    /// Whether any host or machine has this name.
    pub fn knows(&self, name: &str) -> bool {
        let mut all = self.candidates.all.iter();
        all.any(|it| are_alike(&it.host, name) || it.is_on_machine(name))
    }

    /// The one clock of each file. All are on one timeline.
    pub fn attribute(&mut self, files: &[Evidence]) -> Result<Vec<Attribution>> {
        let (found, skipped) = (
            self.attribute_among_read(files),
            self.archive.skipped(&self.periods),
        );
        // A host's clock may have been far from the others of its run.
        match &found {
            Ok(clocks) => self.archive.include(&clocks[0].host, self.progress)?,
            Err(_) => self.periods = vec![ALWAYS],
        }
        if self.archive.skipped(&self.periods) == skipped {
            return found;
        }
        self.candidates = Candidates::new(self.archive.read(&self.periods, self.progress)?);
        self.maps.clear();
        self.attribute_among_read(files)
    }

    fn attribute_among_read(&mut self, files: &[Evidence]) -> Result<Vec<Attribution>> {
        let choices: Vec<_> = files.iter().map(|file| self.choices(file)).try_collect()?;
        let all = &self.candidates.all;
        let timelines = |own: &Vec<Attribution>| {
            BTreeSet::from_iter(own.iter().map(|choice| choice.run.timeline()))
        };
        let mut shared = choices.first().map(timelines).unwrap_or_default();
        for (file, own) in files.iter().zip(&choices) {
            let so_far = shared.clone();
            shared = &shared & &timelines(own);
            if shared.is_empty() {
                let mut firsts = choices[0].iter();
                let first = firsts.find(|it| so_far.contains(&it.run.timeline()));
                let clocks = [&own[0], first.unwrap_or(&own[0])];
                let clocks = clocks.map(|it| (&all[it.index], it.run.timeline()));
                return file.refuse(refusal::different_timelines(clocks));
            }
        }
        let choose = |(file, own): (&Evidence, &Vec<Attribution>)| {
            let mut common = own.iter().filter(|it| shared.contains(&it.run.timeline()));
            // Of two jobs on one system clock, the one that has the other files too counts.
            let is_same = |one: usize, other: usize| all[one].shares_kernel_with(&all[other]);
            match (common.next(), common.next()) {
                (Some(only), None)
                    if own.len() == 1 || own.iter().all(|it| is_same(only.index, it.index)) =>
                {
                    Ok(only.clone())
                }
                _ => {
                    let indexes = Vec::from_iter(own.iter().map(|choice| choice.index));
                    file.refuse(refusal::several(all, file, &indexes))
                }
            }
        };
        files.iter().zip(&choices).map(choose).collect()
    }

    /// The clock of the one job that ran `rank` on `host` during `readings`.
    pub fn clock_of_rank(
        &self,
        host: &str,
        rank: u64,
        readings: &RangeInclusive<i64>,
    ) -> Option<usize> {
        let ran = |noted: &candidate::Noted| noted.ranks_during(readings).any(|it| it.0 == rank);
        let found = (self.candidates.all.iter())
            .positions(|it| it.host == host && it.noted.iter().any(ran));
        found.exactly_one().ok()
    }

    /// All that were read.
    pub fn histories(&self) -> impl Iterator<Item = &History> {
        self.candidates.all.iter().flat_map(|it| &it.history)
    }

    /// The host of each rank that ran during `readings`, in the run of this clock and in a world
    /// of this size.
    pub fn ranks_of_run(
        &self,
        clock: usize,
        readings: &RangeInclusive<i64>,
        world_size: Option<u64>,
    ) -> BTreeMap<u64, &str> {
        let own = self.candidates.all[clock].noted.as_ref();
        let mut ranks = BTreeMap::new();
        for candidate in &self.candidates.all {
            let is_of_run = |noted: &&candidate::Noted| own.is_some_and(|it| it.run == noted.run);
            if let Some(noted) = candidate.noted.as_ref().filter(is_of_run) {
                let fits = |size: Option<u64>| size.zip(world_size).is_none_or(|(a, b)| a == b);
                let during = noted.ranks_during(readings).filter(|(_, size)| fits(*size));
                ranks.extend(during.map(|(rank, _)| (rank, &*candidate.host)));
            }
        }
        ranks
    }

    /// The clocks that the rule leaves, if all of them cover the file.
    fn choices(&mut self, evidence: &Evidence) -> Result<Vec<Attribution>> {
        proceed(self.progress)?;
        if evidence.clock != Clock::System {
            let only = self.by_boot(evidence);
            return only.map_or_else(|it| evidence.refuse(it.to_string()), |it| Ok(vec![it]));
        }
        let left = self.apply(evidence)?;
        let (mut choices, mut uncovered) = (Vec::<Attribution>::new(), Vec::new());
        for &index in &left {
            let host = self.candidates.all[index].host.clone();
            let has_name = |it: &&Attribution| it.host.eq_ignore_ascii_case(&host);
            let mut same_name = choices.iter().filter(has_name);
            match self.cover(index, evidence)? {
                // On one timeline a name is one daemon's, so this is a copy of its history.
                Ok(run) if same_name.any(|it| it.run.timeline() == run.timeline()) => {}
                Ok(run) => choices.push(Attribution { host, run, index }),
                Err(cause) => uncovered.push((index, cause)),
            }
        }
        let all = &self.candidates.all;
        // A daemon outside any job and a job may each lack what the other recorded of one clock.
        let is_rival = |(index, _): &(usize, String)| {
            !choices.iter().any(|choice| {
                let (one, other) = (&all[*index], &all[choice.index]);
                let is_permanent = one.noted.is_none() || other.noted.is_none();
                one.host == other.host && one.shares_kernel_with(other) && is_permanent
            })
        };
        match uncovered.into_iter().rfind(is_rival) {
            None => Ok(choices),
            Some((_, cause)) if choices.is_empty() => evidence.refuse(cause),
            Some(_) => evidence.refuse(refusal::several(all, evidence, &left)),
        }
    }

    /// Times that count from a boot do not say when the file was written, so ranks and process ids say
    /// nothing of its host.
    fn by_boot(&self, evidence: &Evidence) -> Result<Attribution> {
        let (all, flag) = (&self.candidates.all, &evidence.host_flag);
        let host = evidence.given_host.as_deref().with_context(|| {
            format!("its host is unknown: its times count from a boot; pass {flag}")
        })?;
        let (readings, boot) = (evidence.readings.clone(), self.boot.as_deref());
        let mut window = Window::open(all, evidence.clock, (Some(host), boot), around(&readings))?;
        let (index, run) = window.run(readings)?;
        Ok(Attribution {
            host: all[index].host.clone(),
            run: run.clone(),
            index,
        })
    }

    /// The clocks that the rule leaves.
    fn apply(&mut self, evidence: &Evidence) -> Result<Vec<usize>> {
        let mut outcome = rule::apply(&self.candidates, evidence, evidence.readings.clone());
        // If only the file's times rule a clock out, its history can say why. Or its daemon has
        // just recorded those times, and the rule now finds it.
        if let Err(Doubt::NoneRunning) = outcome
            && let Ok(left) = rule::apply(&self.candidates, evidence, i64::MIN..=i64::MAX)
            && let Some(&last) = left.last()
        {
            if let Err(cause) = self.cover(last, evidence)? {
                let is_guess = evidence.given_host.is_none() && evidence.host_name.is_none();
                let flag = &evidence.host_flag;
                return evidence.refuse(match is_guess {
                    true => format!("{cause}; if it is of another job or host, pass {flag}"),
                    false => cause,
                });
            }
            outcome = rule::apply(&self.candidates, evidence, evidence.readings.clone());
        }
        let all = &self.candidates.all;
        outcome.or_else(|doubt| evidence.refuse(refusal::describe(all, evidence, &doubt)))
    }

    fn cover(&mut self, index: usize, evidence: &Evidence) -> Result<Result<Run, String>> {
        let readings = &evidence.readings;
        let serves = self.maps.get(&index).is_some_and(|(read, map)| {
            read.contains(readings.start()) && map.run(readings.clone()).is_ok()
        });
        let candidate = &mut self.candidates.all[index];
        if !serves {
            candidate.catch_up(Clock::System, *readings.end())?;
            let Some(history) = &candidate.history else {
                return Ok(Err(candidate.no_history()));
            };
            let wanted = around(readings);
            let map = history.map(Clock::System, wanted.clone())?;
            self.maps.insert(index, (wanted, map));
        }
        let run = self.maps[&index].1.run(readings.clone()).cloned();
        Ok(run.map_err(|cause| refusal::uncovered(candidate, evidence, &cause)))
    }
}

fn around(readings: &RangeInclusive<i64>) -> RangeInclusive<i64> {
    readings.start().saturating_sub(MARGIN_NS)..=readings.end().saturating_add(MARGIN_NS)
}
