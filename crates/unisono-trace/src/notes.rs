//! The notes in which `unisono exec` says what ran on a host. docs/guides/exec.md has the format.
//!
//! Every time in them is a reading of that host's system clock.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use unisono_core::time::MILLISECOND;

pub use crate::listing::{RANKS, RUN};
use crate::progress::{Progress, proceed};

/// The version of both kinds of note.
pub const VERSION: u32 = 1;
/// How well `exec` knows the system clock that the daemon sees, on a busy host.
const SLACK_NS: i64 = 100 * MILLISECOND;
const LARGEST: u64 = 64 << 20;

/// That a rank ran on a host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankNote {
    /// [`VERSION`].
    pub version: u32,
    /// The rank.
    pub rank: u64,
    /// Given if `rank` is only the launcher's number for a task: how many ranks that assumes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<u64>,
    /// The host's name in its daemon's configuration.
    pub host: String,
    /// The name of the run.
    pub job: String,
    /// When the host's tasks were started.
    pub began_ns: i64,
    /// The state directory of a daemon that was running already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<PathBuf>,
    /// When the rank ran. With none, it may have at any time of the run.
    #[serde(default)]
    pub periods: Vec<Period>,
}

/// A time in which a rank ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    /// When.
    #[serde(flatten)]
    pub life: Life,
    /// How many ranks there were then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<u64>,
}

/// An interval that holds the whole life of something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Life {
    /// It began no earlier.
    pub from_ns: i64,
    /// It ended no later. There is none while it lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_ns: Option<i64>,
}

impl Life {
    /// Whether it has an instant in common with `readings`, or nearly.
    pub fn meets(&self, readings: &RangeInclusive<i64>) -> bool {
        self.from_ns <= readings.end().saturating_add(SLACK_NS)
            && (self.to_ns).is_none_or(|ns| readings.start().saturating_sub(SLACK_NS) <= ns)
    }
}

/// That a host took part in a run, with a clock or without.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunNote {
    /// [`VERSION`].
    pub version: u32,
    /// As in the rank notes.
    pub host: String,
    /// As in the rank notes.
    pub job: String,
    /// The hosts of the run.
    pub members: Members,
    /// The kernel's names for the machine. Each task in a container may have its own.
    pub machines: BTreeSet<String>,
    /// The kernel's boot id.
    pub boot: String,
    /// As in the rank notes.
    pub began_ns: i64,
    /// When its tasks ended or, while they run, the time by which this note will be written again.
    pub ended_ns: i64,
    /// Whether they have ended.
    pub is_over: bool,
    /// As in the rank notes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<PathBuf>,
    /// Why it had no clock, or lost it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// When any host of the run had tasks, on any of their clocks. Only the first host knows that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<Life>,
    /// The commands, and their descendants.
    pub processes: Vec<Process>,
}

/// What tells whether some hosts of a run are missing, and what they could be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    /// The same on each of them.
    pub id: String,
    /// How many they are.
    pub count: usize,
    /// Whether it is known that no two of their machines have one name.
    pub machines_differ: bool,
}

/// A process of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// Its id, as it sees that itself.
    pub pid: u32,
    /// When it ran.
    #[serde(flatten)]
    pub life: Life,
    /// Whether it ran in a container that has a name of its own for the machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_renamed: bool,
}

/// The notes of one host and one run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notes {
    pub run: Option<RunNote>,
    pub ranks: Vec<RankNote>,
}

/// By their host's directory and their run's name.
pub(crate) type NotesByHost = BTreeMap<(PathBuf, String), Notes>;

pub(crate) fn read_all(mut paths: Vec<PathBuf>, progress: Progress) -> Result<NotesByHost> {
    paths.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
    let mut found = NotesByHost::new();
    for path in &paths {
        proceed(progress)?;
        let parent = path.parent().unwrap_or(path);
        if path.ends_with(RUN) {
            if let Some(note) = read_run(path)? {
                let notes = found.entry((parent.into(), note.job.clone()));
                notes.or_default().run = Some(note);
            }
        } else if let Some(note) = read(path, |note: &RankNote| note.version)? {
            let notes = found.entry((parent.parent().unwrap_or(parent).into(), note.job.clone()));
            notes.or_default().ranks.push(note);
        }
    }
    Ok(found)
}

pub(crate) fn read_run(path: &Path) -> Result<Option<RunNote>> {
    read(path, |note: &RunNote| note.version)
}

/// Gives nothing for some other program's file.
fn read<T: DeserializeOwned>(path: &Path, version: fn(&T) -> u32) -> Result<Option<T>> {
    let file = match File::open(path) {
        // A running job has withdrawn it.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?,
    };
    match serde_json::from_reader(BufReader::new(file.take(LARGEST))).ok() {
        Some(note) if version(&note) != VERSION => bail!(
            "{} has version {}, but this release of unisono reads version {VERSION}; use a later one",
            path.display(),
            version(&note)
        ),
        note => Ok(note),
    }
}
