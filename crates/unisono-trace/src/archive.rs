//! What lies in the directories that a user gives. A job's run is read only if it is near the period in question.

use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;
use unisono_core::time::SECOND;

use crate::history::History;
use crate::listing::{Listing, RUN};
use crate::notes::{self, Life, NotesByHost};
use crate::progress::{Progress, proceed};

/// How far beyond a run's known times its hosts' clocks may have read.
const MARGIN_NS: i64 = 600 * SECOND;
/// Every time.
pub const ALWAYS: RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// The histories and the notes in some directories.
#[derive(Debug)]
pub struct Archive {
    /// What lies outside the runs, or in a run that was given by itself.
    rest: Contents,
    /// Each run's directory, and the times that it has, on its hosts' system clocks and in cluster time.
    runs: Vec<(PathBuf, Life)>,
}

/// A part of an [`Archive`].
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// By directory and host.
    pub histories: Vec<History>,
    pub(crate) notes: NotesByHost,
}

impl Archive {
    /// A directory with no history and no note is an error.
    pub fn open(directories: &[PathBuf], progress: Progress) -> Result<Self> {
        let (mut rest, mut runs) = (Contents::default(), Vec::new());
        for directory in directories {
            let mut listing = Listing::default();
            listing.add(directory)?;
            let own = std::mem::take(&mut listing.runs);
            ensure!(
                rest.add(listing, progress)? || !own.is_empty(),
                "{} holds no history; give a daemon's state directory, or a directory of them",
                directory.display()
            );
            for run in own.into_iter().sorted() {
                proceed(progress)?;
                let period = period_of(&run).unwrap_or(Life {
                    from_ns: i64::MIN,
                    to_ns: None,
                });
                runs.push((run, period));
            }
        }
        Ok(Self { rest, runs })
    }

    /// All but the runs that have no time in any of `periods`.
    pub fn read(&self, periods: &[RangeInclusive<i64>], progress: Progress) -> Result<Contents> {
        let mut contents = self.rest.clone();
        for (run, _) in self.runs.iter().filter(|(_, own)| is_near(own, periods)) {
            let mut listing = Listing::default();
            listing.add(run)?;
            contents.add(listing, progress)?;
        }
        Ok(contents)
    }

    /// Whether [`Self::read`] leaves out any run.
    pub(crate) fn skips(&self, periods: &[RangeInclusive<i64>]) -> bool {
        self.periods().any(|own| !is_near(own, periods))
    }

    /// Those of the runs.
    pub(crate) fn periods(&self) -> impl Iterator<Item = &Life> {
        self.runs.iter().map(|(_, period)| period)
    }
}

impl Contents {
    /// Returns whether there was anything.
    fn add(&mut self, listing: Listing, progress: Progress) -> Result<bool> {
        let histories = History::of(listing.histories, progress)?;
        let notes = notes::read_all(listing.notes, progress)?;
        let has_any = !histories.is_empty() || !notes.is_empty();
        self.histories.extend(histories);
        self.notes.extend(notes);
        Ok(has_any)
    }
}

fn is_near(own: &Life, periods: &[RangeInclusive<i64>]) -> bool {
    periods.iter().any(|it| {
        own.meets(&(it.start().saturating_sub(MARGIN_NS)..=it.end().saturating_add(MARGIN_NS)))
    })
}

/// The first host's note speaks for all, if it saw the run end. Release 0.1.0 wrote no such notes,
/// so for its runs one host's history does.
fn period_of(run: &Path) -> Option<Life> {
    let entries = fs::read_dir(run).ok()?.flatten();
    let is_host = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|it| !it.is_file());
    let names = entries.filter(is_host).map(|it| it.file_name()).sorted();
    let mut times = Vec::new();
    for host in names.map(|name| run.join(name)) {
        if times.is_empty() {
            let histories = History::in_state_dir(&host).ok()?;
            let outlines = histories.iter().map(History::outline);
            let extents = outlines.flat_map(|it| [it.system, it.cluster]).flatten();
            times.extend(extents.flat_map(|it| [*it.start(), *it.end()]));
        }
        match notes::read_run(&host.join(RUN)).ok()? {
            Some(note) => {
                times.extend([note.began_ns, note.ended_ns]);
                if let Some(whole) = note.whole {
                    times.extend([whole.from_ns, whole.to_ns?]);
                    break;
                }
            }
            None if times.is_empty() => {}
            None => break,
        }
    }
    let (from_ns, to_ns) = times.into_iter().minmax().into_option()?;
    Some(Life {
        from_ns,
        to_ns: Some(to_ns),
    })
}
