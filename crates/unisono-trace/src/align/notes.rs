//! The notes in which `unisono exec` says where each rank ran.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Error;
use crate::history::{History, files_in_state_dirs};

const DIRECTORY: &str = "ranks";
const VERSION: u32 = 1;
const LARGEST: u64 = 1 << 16;

#[derive(Debug, Deserialize)]
pub struct Note {
    version: u32,
    rank: u64,
    /// Given if `rank` is only the launcher's number for a task: how many ranks that assumes.
    pub world_size: Option<u64>,
    pub host: String,
    job: String,
    began_ns: i64,
    /// The state directory of a daemon that was running already.
    history: Option<PathBuf>,
    /// The places of its host's histories.
    #[serde(skip)]
    pub places: Vec<usize>,
}

/// The notes of each state directory.
#[derive(Debug, Default)]
pub struct Notes(BTreeMap<PathBuf, Vec<Note>>);

impl Notes {
    /// Adds the notes below `directory`, and returns whether there were any.
    pub fn read(&mut self, directory: &Path) -> Result<bool, Error> {
        let mut found = false;
        let files = files_in_state_dirs(directory, DIRECTORY, "json").map_err(Error::new)?;
        for (state_dir, path) in files {
            if let Some(note) = read_note(&path)? {
                self.0.entry(state_dir).or_default().push(note);
                found = true;
            }
        }
        Ok(found)
    }

    /// Ties each note to the history beside it. Where a job has not ended and left its copy, the
    /// running daemon's own is added.
    pub fn link(&mut self, histories: &mut Vec<History>) {
        for (state_dir, notes) in &mut self.0 {
            for note in notes {
                let places_in = |histories: &[History], directory: &Path| {
                    let is_own =
                        |it: &History| it.state_dir() == directory && it.is_called(&note.host);
                    Vec::from_iter((0..histories.len()).filter(|at| is_own(&histories[*at])))
                };
                let mut places = places_in(histories, state_dir);
                if let Some(original) = note.history.as_ref().filter(|_| places.is_empty()) {
                    if places_in(histories, original).is_empty() {
                        // The same path may be another host's on this machine, or nobody's.
                        let found = History::find(original).into_iter().flatten();
                        histories.extend(found.filter(|it| it.is_called(&note.host)));
                    }
                    places = places_in(histories, original);
                }
                note.places = places;
            }
        }
    }

    /// The notes by which `rank` may have been running at `system_ns`, the oldest first.
    pub fn of(&self, rank: u64, system_ns: i64) -> Vec<&Note> {
        let mut found = Vec::new();
        for notes in self.0.values() {
            let begun = || notes.iter().filter(|note| note.began_ns <= system_ns);
            // An older job's note stays where the next job has no such rank.
            let job = begun().max_by_key(|note| note.began_ns).map(|it| &it.job);
            found.extend(begun().filter(|note| note.rank == rank && Some(&note.job) == job));
        }
        found.sort_by_key(|note| note.began_ns);
        found
    }
}

/// Gives nothing for some other program's file.
fn read_note(path: &Path) -> Result<Option<Note>, Error> {
    let file = File::open(path).map_err(|error| Error::about(path, error))?;
    match serde_json::from_reader(BufReader::new(file.take(LARGEST))).ok() {
        Some(Note { version, .. }) if version != VERSION => Err(Error::about(
            path,
            format!("it has version {version}, but this release reads version {VERSION}"),
        )),
        note => Ok(note),
    }
}
