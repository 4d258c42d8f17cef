//! The notes in which `unisono exec` says where each rank ran.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Error;
use crate::history::History;

const DIRECTORY: &str = "ranks";
const VERSION: u32 = 1;
const LARGEST: u64 = 1 << 20;

#[derive(Debug, Deserialize)]
struct Note {
    version: u32,
    rank: u64,
    host: String,
    job: String,
    began_ns: i64,
    /// The state directory of a daemon that was running already.
    history: Option<PathBuf>,
}

/// The notes of each state directory, each with the places of its host's histories.
#[derive(Debug)]
pub struct Notes(Vec<Vec<(Note, Vec<usize>)>>);

impl Notes {
    /// Reads the notes beside `histories`, and adds the histories that they point to.
    pub fn read(histories: &mut Vec<History>) -> Result<Self, Error> {
        let (mut directories, mut pointed) = (Vec::new(), HashMap::new());
        for place in 0..histories.len() {
            let mut notes = Vec::new();
            for note in read_directory(&histories[place].state_dir().join(DIRECTORY))? {
                if !histories[place].is_called(&note.host) {
                    continue;
                }
                // The copy beside the note is made at the job's end. The original may be out of reach.
                let originals = note.history.iter().flat_map(|path| {
                    let add = || add_histories(histories, path, &note.host);
                    let key = (path.clone(), note.host.clone());
                    pointed.entry(key).or_insert_with(add).clone()
                });
                let places = originals.chain([place]).collect();
                notes.push((note, places));
            }
            directories.push(notes);
        }
        Ok(Self(directories))
    }

    /// The histories of the hosts on which `rank` may have been running at `system_ns`.
    pub fn histories_of(&self, rank: u64, system_ns: i64) -> Vec<usize> {
        let mut places = Vec::new();
        for notes in &self.0 {
            let begun = || notes.iter().filter(|(note, _)| note.began_ns <= system_ns);
            // An older job's note stays where the next job has no such rank.
            let latest = begun().max_by_key(|(note, _)| note.began_ns);
            let is_current = |note: &Note| latest.is_some_and(|(last, _)| last.job == note.job);
            let own = begun().filter(|(note, _)| note.rank == rank && is_current(note));
            places.extend(own.flat_map(|(_, places)| places));
        }
        places
    }
}

fn add_histories(histories: &mut Vec<History>, state_dir: &Path, host: &str) -> Vec<usize> {
    let (before, found) = (histories.len(), History::find(state_dir));
    histories.extend(found.into_iter().flatten().filter(|it| it.is_called(host)));
    (before..histories.len()).collect()
}

fn read_directory(directory: &Path) -> Result<Vec<Note>, Error> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten();
    let paths = paths.map(|entry| entry.path());
    let notes = paths.filter(|path| path.is_file() && path.extension() == Some("json".as_ref()));
    notes.map(|path| read_note(&path)).collect()
}

fn read_note(path: &Path) -> Result<Note, Error> {
    let file = File::open(path).map_err(|error| Error::about(path, error))?;
    let note: Note = serde_json::from_reader(BufReader::new(file.take(LARGEST)))
        .map_err(|error| Error::about(path, format!("it is no rank note ({error}); delete it")))?;
    if note.version != VERSION {
        let version = note.version;
        let cause = format!("it has version {version}, but this release reads version {VERSION}");
        return Err(Error::about(path, cause));
    }
    Ok(note)
}
