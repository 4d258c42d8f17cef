//! Finds the files that daemons and jobs left below a directory, and opens none.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use walkdir::WalkDir;

/// Where in a state directory the history lies.
pub const HISTORY: &str = "history";
/// That of a history's files.
pub const EXTENSION: &str = "history";
/// The directory of a host's rank notes, each called `RANK.json`.
pub const RANKS: &str = "ranks";
/// The file of a host's run note.
pub const RUN: &str = "run.json";
/// A state directory lies up to three levels down, and its files two more.
const DEPTH: usize = 5;

#[derive(Debug, Default)]
pub struct Listing {
    /// The names of the files in each state directory's history. A directory may come more than once.
    pub histories: Vec<(PathBuf, Vec<OsString>)>,
    pub notes: Vec<PathBuf>,
    /// The directories of jobs' runs, which were not entered.
    pub runs: Vec<PathBuf>,
}

impl Listing {
    pub fn add(&mut self, directory: &Path) -> Result<()> {
        let walk = WalkDir::new(directory).max_depth(DEPTH).follow_links(true);
        let mut entries = walk.into_iter();
        while let Some(entry) = entries.next() {
            match entry {
                Ok(entry) if entry.file_type().is_file() => self.add_file(entry.into_path()),
                Ok(entry)
                    if entry.depth() > 0 && entry.file_type().is_dir() && is_run(entry.path()) =>
                {
                    entries.skip_current_dir();
                    self.runs.push(entry.into_path());
                }
                Err(error) if error.depth() == 0 => {
                    let cause = error.into_io_error().unwrap_or(ErrorKind::Other.into());
                    bail!("cannot read {}: {cause}", directory.display());
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: PathBuf) {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else {
            return;
        };
        let is_in = |directory: &str, extension: &str| {
            parent.file_name() == Some(directory.as_ref())
                && path.extension() == Some(extension.as_ref())
        };
        if is_in(HISTORY, EXTENSION) {
            let state_dir = parent.parent().unwrap_or(parent);
            match self
                .histories
                .last_mut()
                .filter(|it| it.0.as_os_str() == state_dir.as_os_str())
            {
                Some((_, names)) => names.push(name.into()),
                None => self.histories.push((state_dir.into(), vec![name.into()])),
            }
        } else if name == RUN || is_in(RANKS, "json") {
            self.notes.push(path);
        }
    }
}

/// The refusal of a directory in which nothing was found.
pub fn holds_nothing(directory: &Path) -> String {
    format!(
        "{} holds no history; give a daemon's state directory, or a directory of them",
        directory.display()
    )
}

/// `unisono exec` ends a run's name in a time and eight random digits.
fn is_run(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut parts = name.rsplit('-');
    let is_salt = |it: &str| it.len() == 8 && u32::from_str_radix(it, 16).is_ok();
    let is_time = |it: &str| it.len() == 16 && it.ends_with('Z') && it.find('T') == Some(8);
    parts.next().is_some_and(is_salt) && parts.next().is_some_and(is_time)
}
