//! Converts single readings of one host's clock, and reads only the history near them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use itertools::Itertools;
use unisono_core::time::SECOND;

use super::candidates::Candidates;
use super::clocks::{Clocks, Coverage, NEAR_NS};
use super::window::Window;
use crate::history::{Clock, Converted};
use crate::notes::Life;

/// The history is read in periods of this length at first.
const FIRST_WINDOW_NS: i64 = 600 * SECOND;
/// Readings that need more periods than these get longer ones, so that a file is read only a few times.
const MOST_WINDOWS: usize = 16;
const GROWTH: i64 = 4;

/// The clocks of one host.
#[derive(Debug)]
pub struct Converter {
    clocks: Rc<Clocks>,
    clock: Clock,
    host: Option<String>,
    boot: Option<String>,
    /// Those of all runs, if they had to be read.
    all: Option<Rc<Candidates>>,
    /// For no readings. It has the extents of the histories that were read at the start.
    outline: Option<Window>,
    /// The periods of the runs that were not.
    runs: Vec<Life>,
    /// By their starts, in units of `window_ns`.
    windows: BTreeMap<i64, Window>,
    window_ns: i64,
    extent: Option<RangeInclusive<i64>>,
}

impl Converter {
    /// Finds a host's histories in `directories`.
    ///
    /// `host` may be left out if there is only one, and `boot` wherever a reading fits only one.
    pub fn open(
        directories: &[PathBuf],
        clock: Clock,
        host: Option<&str>,
        boot: Option<&str>,
    ) -> Result<Self> {
        Self::new(
            Clocks::open(directories, host.map(str::trim))?,
            clock,
            host,
            boot,
        )
    }

    pub(crate) fn new(
        clocks: Rc<Clocks>,
        clock: Clock,
        host: Option<&str>,
        boot: Option<&str>,
    ) -> Result<Self> {
        let archive = &clocks.archive;
        // Only the system clock's readings tell which runs matter, and only all runs tell the one host.
        let needs_all = clock != Clock::System || host.is_none() || archive.skipped(&[]) == 0;
        let candidates = if needs_all {
            clocks.all()
        } else {
            clocks.near(None)
        }?;
        let outline = match Window::open(&candidates.all, clock, (host, boot), i64::MIN..=i64::MIN)
        {
            Err(error) if needs_all => return Err(error),
            outline => outline.ok(),
        };
        let runs = archive
            .periods()
            .filter(|it| !needs_all && it.to_ns.is_some());
        let runs = Vec::from_iter(runs.copied());
        let ends = runs
            .iter()
            .flat_map(|it| [Some(it.from_ns), it.to_ns])
            .flatten();
        let ends = ends.chain(outline.iter().flat_map(Window::ends)).minmax();
        Ok(Self {
            clocks,
            clock,
            host: host.map(Into::into),
            boot: boot.map(Into::into),
            all: needs_all.then_some(candidates),
            outline,
            runs,
            windows: BTreeMap::new(),
            window_ns: FIRST_WINDOW_NS,
            extent: ends.into_option().map(|(first, last)| first..=last),
        })
    }

    /// Cluster time at a reading, with a bound for all within `margin_ns` of it.
    pub fn convert(&mut self, reading_ns: i64, margin_ns: i64) -> Result<Converted> {
        let time = self
            .window(reading_ns)
            .and_then(|it| it.convert(reading_ns, margin_ns));
        if time.is_ok() || self.all.is_some() {
            return time;
        }
        // The host's clock may have been far from the others of its run.
        self.all = Some(self.clocks.all()?);
        self.windows.clear();
        self.convert(reading_ns, margin_ns)
    }

    /// Frees the history of the readings well before this one. They can still be converted.
    pub(crate) fn forget_before(&mut self, reading_ns: i64) {
        let first = reading_ns
            .saturating_sub(NEAR_NS)
            .div_euclid(self.window_ns);
        while self
            .windows
            .first_entry()
            .filter(|it| *it.key() < first)
            .map(|it| it.remove())
            .is_some()
        {}
    }

    fn window(&mut self, reading_ns: i64) -> Result<&mut Window> {
        if self.windows.len() == MOST_WINDOWS
            && !self
                .windows
                .contains_key(&reading_ns.div_euclid(self.window_ns))
        {
            self.windows.clear();
            self.window_ns = self.window_ns.saturating_mul(GROWTH);
        }
        let place = match self.windows.entry(reading_ns.div_euclid(self.window_ns)) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(place) => place,
        };
        let from_ns = place.key().saturating_mul(self.window_ns);
        let to_ns = from_ns.saturating_add(self.window_ns);
        let readings = from_ns.saturating_sub(NEAR_NS)..=to_ns.saturating_add(NEAR_NS);
        let candidates =
            (self.all.clone()).map_or_else(|| self.clocks.near(Some(readings.clone())), Ok)?;
        let named = (self.host.as_deref(), self.boot.as_deref());
        Ok(place.insert(Window::open(&candidates.all, self.clock, named, readings)?))
    }

    /// The clock whose readings it converts.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// Whether a number is too small to be a date near the history, as a count in a log is.
    pub fn is_no_date(&self, reading_ns: i64) -> bool {
        self.clock == Clock::System && self.extent().is_none_or(|it| reading_ns < it.start() / 2)
    }
}

impl Coverage for Converter {
    fn extent(&self) -> Option<RangeInclusive<i64>> {
        self.extent.clone()
    }

    fn is_near(&self, reading_ns: i64) -> bool {
        let around = reading_ns.saturating_sub(NEAR_NS)..=reading_ns.saturating_add(NEAR_NS);
        (self.outline.iter().chain(self.windows.values())).any(|it| it.was_running(&around))
            || self.runs.iter().any(|run| run.meets(&around))
    }
}
