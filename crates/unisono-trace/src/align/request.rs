//! What the caller asks for.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::error::about;

/// What to align, and with what.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    /// The traces, plain or gzipped.
    pub traces: Vec<PathBuf>,
    /// State directories, or directories of them.
    pub histories: Vec<PathBuf>,
    /// The hosts of ranks and of traces.
    pub hosts: Vec<(Subject, String)>,
    /// The ranks of traces that state none.
    pub ranks: Vec<(PathBuf, u64)>,
    /// The directory to write in.
    pub out: PathBuf,
    /// Whether to write one file for all traces.
    pub merge: bool,
    /// Whether to write the traces even if their collectives prove the result wrong.
    pub ignore_collectives: bool,
    /// How many traces to work on at once. The default is one to a CPU, and at most 16.
    pub jobs: Option<NonZeroUsize>,
}

impl Request {
    /// Refuses traces that cannot be told apart by their files' names, and ranks of unknown files.
    pub(super) fn check(&self) -> Result<()> {
        let mut names = HashMap::new();
        for path in &self.traces {
            let metadata = path.metadata().map_err(|error| about(path, error))?;
            let Some(name) = path.file_name().filter(|_| metadata.is_file()) else {
                let cause = "it is not a regular file; name each trace's file";
                return Err(about(path, cause));
            };
            if let Some(other) = names.insert(name, path.display()) {
                let cause = format!("{other} has the same file name; rename one of them");
                return Err(about(path, cause));
            }
        }
        for (file, _) in &self.ranks {
            self.check_is_trace(file, "--rank")?;
        }
        ensure!(!names.is_empty(), "there is no trace to align");
        Ok(())
    }

    pub(super) fn check_is_trace(&self, file: &Path, flag: &str) -> Result<()> {
        if (self.traces.iter()).any(|path| path.file_name() == file.file_name()) {
            return Ok(());
        }
        let cause = format!("{flag} names it, but it is not among the traces");
        Err(about(file, cause))
    }
}

/// What a host is given for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// The traces of a rank.
    Rank(u64),
    /// A trace, by its path or its file's name.
    File(PathBuf),
}

/// Is told of each number of bytes read from a trace's file, and returns whether to go on.
/// Each file is read twice.
pub type Progress<'a> = &'a (dyn Fn(u64) -> bool + Sync);
