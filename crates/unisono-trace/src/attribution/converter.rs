//! Converts single readings of one host's clock, and reads only the history near them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use unisono_core::time::SECOND;

use super::candidates::Candidates;
use super::window::Window;
use crate::archive::{ALWAYS, Archive};
use crate::history::{Clock, Converted};
use crate::notes::Life;
use crate::progress::UNWATCHED;

/// A history may lag this far behind a log that is still being written.
const NEAR_NS: i64 = 60 * SECOND;
/// The history is read in periods of this length at first.
const FIRST_WINDOW_NS: i64 = 600 * SECOND;
/// Readings that need more periods than these get longer ones, so that a file is read only a few times.
const MOST_WINDOWS: usize = 16;
const GROWTH: i64 = 4;

/// The clocks of one host.
#[derive(Debug)]
pub struct Converter {
    archive: Archive,
    clock: Clock,
    host: Option<String>,
    boot: Option<String>,
    /// Those of all runs, if they had to be read.
    all: Option<Candidates>,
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
        let archive = Archive::open(directories, host.map(str::trim), UNWATCHED)?;
        // Only the system clock's readings tell which runs matter, and only all runs tell the one host.
        let needs_all = clock != Clock::System || host.is_none() || archive.skipped(&[]) == 0;
        let periods = if needs_all { &[ALWAYS][..] } else { &[] };
        let candidates = Candidates::new(archive.read(periods, UNWATCHED)?);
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
            archive,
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
        self.all = Some(Candidates::new(self.archive.read(&[ALWAYS], UNWATCHED)?));
        self.windows.clear();
        self.convert(reading_ns, margin_ns)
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
        let near = match self.all {
            Some(_) => Candidates::default(),
            None => Candidates::new(
                self.archive
                    .read(std::slice::from_ref(&readings), UNWATCHED)?,
            ),
        };
        let (all, named) = (
            self.all.as_ref().unwrap_or(&near),
            (self.host.as_deref(), self.boot.as_deref()),
        );
        Ok(place.insert(Window::open(&all.all, self.clock, named, readings)?))
    }

    /// The clock whose readings it converts.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// The first and the last recorded reading of the system clock.
    pub fn extent(&self) -> Option<&RangeInclusive<i64>> {
        self.extent.as_ref()
    }

    /// Whether the clock may have shown a reading while a daemon ran, or as the history grows.
    pub fn is_near(&self, reading_ns: i64) -> bool {
        let around = reading_ns.saturating_sub(NEAR_NS)..=reading_ns.saturating_add(NEAR_NS);
        (self.outline.iter().chain(self.windows.values())).any(|it| it.was_running(&around))
            || self.runs.iter().any(|run| run.meets(&around))
    }

    /// Whether a number is too small to be a date near the history, as a count in a log is.
    pub fn is_no_date(&self, reading_ns: i64) -> bool {
        self.clock == Clock::System && self.extent().is_none_or(|it| reading_ns < it.start() / 2)
    }
}
