//! What lies in the directories that a user gives. A job's run is read only if it is near the period in question.

use std::ffi::OsString;
use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;
use unisono_core::time::SECOND;

use crate::history::History;
use crate::listing::{Listing, RUN, holds_nothing};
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
    runs: Vec<Run>,
}

#[derive(Debug)]
struct Run {
    directory: PathBuf,
    /// The times that it has, on its hosts' system clocks and in cluster time.
    period: Life,
    /// The host that stands for all, if the run has no notes that do.
    sample: Option<OsString>,
}

/// A part of an [`Archive`].
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// By directory and host.
    pub histories: Vec<History>,
    pub(crate) notes: NotesByHost,
}

impl Archive {
    /// A directory with no history and no note is an error. If only one `host` matters, its times judge the runs that need a sample.
    pub fn open(directories: &[PathBuf], host: Option<&str>, progress: Progress) -> Result<Self> {
        let (mut rest, mut runs) = (Contents::default(), Vec::new());
        for directory in directories {
            let mut listing = Listing::default();
            listing.add(directory)?;
            let own = std::mem::take(&mut listing.runs);
            ensure!(
                rest.add(listing, progress)? || !own.is_empty(),
                holds_nothing(directory)
            );
            for run in own.into_iter().sorted() {
                proceed(progress)?;
                let (period, sample) = period_of(&run, host).unwrap_or((
                    Life {
                        from_ns: i64::MIN,
                        to_ns: None,
                    },
                    None,
                ));
                runs.push(Run {
                    directory: run,
                    period,
                    sample,
                });
            }
        }
        Ok(Self { rest, runs })
    }

    /// All but the runs that have no time in any of `periods`.
    pub fn read(&self, periods: &[RangeInclusive<i64>], progress: Progress) -> Result<Contents> {
        let mut contents = self.rest.clone();
        for run in self.runs.iter().filter(|it| is_near(&it.period, periods)) {
            let mut listing = Listing::default();
            listing.add(&run.directory)?;
            contents.add(listing, progress)?;
        }
        Ok(contents)
    }

    /// Has this host's times count too, in the runs that are judged by one host. Its clock may have been far from that one's.
    pub(crate) fn include(&mut self, host: &str, progress: Progress) -> Result<()> {
        for run in self
            .runs
            .iter_mut()
            .filter(|it| it.sample.as_ref().is_some_and(|it| it != host))
        {
            proceed(progress)?;
            for ns in times_of(&run.directory.join(host))? {
                run.period = Life {
                    from_ns: run.period.from_ns.min(ns),
                    to_ns: run.period.to_ns.max(Some(ns)),
                };
            }
        }
        Ok(())
    }

    /// How many runs [`Self::read`] leaves out.
    pub(crate) fn skipped(&self, periods: &[RangeInclusive<i64>]) -> usize {
        self.periods().filter(|own| !is_near(own, periods)).count()
    }

    /// Those of the runs.
    pub(crate) fn periods(&self) -> impl Iterator<Item = &Life> {
        self.runs.iter().map(|it| &it.period)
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
fn period_of(run: &Path, preferred: Option<&str>) -> Option<(Life, Option<OsString>)> {
    let entries = fs::read_dir(run).ok()?.flatten();
    let is_host = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|it| !it.is_file());
    let names = entries.filter(is_host).map(|it| it.file_name());
    let names = names
        .sorted()
        .sorted_by_key(|name| preferred.is_none_or(|it| name != it));
    let (mut times, mut sample) = (Vec::new(), None);
    for name in names {
        let host = run.join(&name);
        if times.is_empty() {
            times = times_of(&host).ok()?;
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
            None => {
                sample = Some(name);
                break;
            }
        }
    }
    let (from_ns, to_ns) = times.into_iter().minmax().into_option()?;
    Some((
        Life {
            from_ns,
            to_ns: Some(to_ns),
        },
        sample,
    ))
}

/// The ends of a host's histories.
fn times_of(state_dir: &Path) -> Result<Vec<i64>> {
    let outlines = History::in_state_dir(state_dir)?
        .into_iter()
        .map(|it| it.outline());
    let extents = outlines.flat_map(|it| [it.system, it.cluster]).flatten();
    Ok(extents.flat_map(|it| [*it.start(), *it.end()]).collect())
}
