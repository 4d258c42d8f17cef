//! The clocks in some directories, read once for all the hosts whose readings are converted.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use itertools::Itertools;
use unisono_core::time::SECOND;

use super::candidate::Candidate;
use super::candidates::Candidates;
use super::evidence::Evidence;
use super::{refusal, rule};
use crate::archive::{ALWAYS, Archive};
use crate::history::are_alike;
use crate::progress::UNWATCHED;

/// A history may lag this far behind a log that is still being written.
pub const NEAR_NS: i64 = 60 * SECOND;
/// Logs that are merged ask for the same few periods in turn.
const MOST_KEPT: usize = 4;

/// When some clocks ran, which supplies the year and the zone of a date.
pub trait Coverage {
    /// The first and the last recorded reading of the system clock.
    fn extent(&self) -> Option<RangeInclusive<i64>>;

    /// Whether a clock may have shown a reading while a daemon ran, or as the history grows.
    fn is_near(&self, reading_ns: i64) -> bool;
}

/// Some readings, or none.
type Wanted = Option<RangeInclusive<i64>>;

#[derive(Debug)]
pub struct Clocks {
    pub(super) archive: Archive,
    all: OnceCell<Rc<Candidates>>,
    recent: RefCell<VecDeque<(Wanted, Rc<Candidates>)>>,
}

impl Clocks {
    /// `host` is the only one that matters, if there is one.
    pub fn open(directories: &[PathBuf], host: Option<&str>) -> Result<Rc<Self>> {
        Ok(Rc::new(Self {
            archive: Archive::open(directories, host, UNWATCHED)?,
            all: OnceCell::new(),
            recent: RefCell::default(),
        }))
    }

    fn read(&self, periods: &[RangeInclusive<i64>]) -> Result<Rc<Candidates>> {
        Ok(Rc::new(Candidates::new(
            self.archive.read(periods, UNWATCHED)?,
        )))
    }

    /// Those of all runs.
    pub fn all(&self) -> Result<Rc<Candidates>> {
        if let Some(all) = self.all.get() {
            return Ok(all.clone());
        }
        let all = self.read(&[ALWAYS])?;
        Ok(self.all.get_or_init(|| all).clone())
    }

    /// The other hosts of the run in which the first of `hosts` had its reading.
    pub fn others_of_run(&self, hosts: &[(&str, i64)]) -> Result<Vec<String>> {
        let Some(&(host, ns)) = hosts.first() else {
            return Ok(Vec::new());
        };
        let near = self.near(Some(ns..=ns))?;
        let noted = || {
            near.all
                .iter()
                .filter_map(|it| Some((it, &it.noted.as_ref()?.run)))
        };
        let is_named = |it: &Candidate, name| are_alike(&it.host, name) || it.is_on_machine(name);
        let own = noted().filter(|it| is_named(it.0, host) && it.0.was_running(&(ns..=ns)));
        let run = own.map(|it| it.1).all_equal_value().ok();
        let others = noted()
            .filter(|it| Some(it.1) == run && !hosts.iter().any(|given| is_named(it.0, given.0)));
        Ok(others
            .map(|it| it.0.host.clone())
            .sorted()
            .dedup()
            .collect())
    }

    /// Those outside the runs, and those of the runs near `readings`.
    pub(super) fn near(&self, readings: Wanted) -> Result<Rc<Candidates>> {
        let mut recent = self.recent.borrow_mut();
        if let Some((_, known)) = recent.iter().find(|it| it.0 == readings) {
            return Ok(known.clone());
        }
        let found = self.read(readings.as_slice())?;
        recent.truncate(MOST_KEPT - 1);
        recent.push_front((readings, found.clone()));
        Ok(found)
    }
}

impl Coverage for Candidates {
    fn extent(&self) -> Option<RangeInclusive<i64>> {
        let extents = self.all.iter().flat_map(|it| &it.outline().system);
        let (first, last) = extents
            .flat_map(|it| [*it.start(), *it.end()])
            .minmax()
            .into_option()?;
        Some(first..=last)
    }

    fn is_near(&self, reading_ns: i64) -> bool {
        let around = reading_ns.saturating_sub(NEAR_NS)..=reading_ns.saturating_add(NEAR_NS);
        self.all
            .iter()
            .any(|it| it.history.is_some() && it.was_running(&around))
    }
}

/// The one host that the rule leaves for a file.
pub fn host_of(candidates: &Candidates, evidence: &Evidence) -> Result<String> {
    let all = &candidates.all;
    match rule::apply(candidates, evidence, evidence.readings.clone()) {
        Ok(left) => match left.iter().map(|&it| &all[it].host).all_equal_value() {
            Ok(host) => Ok(host.clone()),
            Err(_) => evidence.refuse(refusal::several(all, evidence, &left)),
        },
        Err(doubt) => evidence.refuse(refusal::describe(all, evidence, &doubt)),
    }
}
