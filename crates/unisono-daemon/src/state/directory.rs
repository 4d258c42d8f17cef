//! Which state directory a daemon uses. It belongs to one cluster, and one daemon of a host at a time.
//!
//! A cluster's name does not identify it, since most keep the default. Its keys are rotated and its
//! configuration may move, so a match of any key or of that path is enough. Each is recorded as the
//! name of an empty file, a mark, which needs no room on a full disk and cannot be left half written.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf, absolute};
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FlockOperation, flock};
use unisono_api::config::Config;
use unisono_api::state::{default_state_dirs, state_home};

use super::file;
use crate::options::Options;

const MARK: &str = ".cluster";

/// A state directory in use.
#[derive(Debug)]
pub struct StateDir {
    /// It is absolute.
    pub path: PathBuf,
    _lock: Option<File>,
}

type Marks = BTreeSet<String>;

impl StateDir {
    pub fn open(options: &Options, config: &Config, host: &str) -> Result<Self> {
        let file = blake3::hash(absolute(&options.config)?.as_os_str().as_bytes());
        let mut marks = key_marks(config);
        marks.insert(format!("file-{:.16}{MARK}", file.to_hex()));

        let path = match &options.state_dir {
            Some(path) => absolute(path)?,
            None => return take_default(host, &marks),
        };
        take(create(path)?, host, &marks)
    }

    /// Marks it for the keys of a reloaded configuration too, without waiting for the disk.
    pub fn add_keys(&self, config: &Config) {
        let (directory, marks) = (self.path.clone(), key_marks(config));
        let create = move |mark| File::create(directory.join(mark)).map(drop);
        let _ = thread::Builder::new().spawn(move || marks.into_iter().try_for_each(create));
    }
}

fn key_marks(config: &Config) -> Marks {
    let keys = config.roster.key().fingerprints();
    keys.map(|key| format!("key-{key:016x}{MARK}")).collect()
}

/// The directory that this cluster had before, else the first of `HOST`, `HOST@2` and so on that is free.
fn take_default(host: &str, marks: &Marks) -> Result<StateDir> {
    let home = state_home().context("this user has no home directory; pass --state-dir")?;
    let home = absolute(home)?;
    let is_own = |path: &PathBuf| !marks_in(path).is_disjoint(marks);
    if let Some(own) = default_state_dirs(&home, host).into_iter().find(is_own) {
        return take(create(own)?, host, marks);
    }
    let (mut path, mut number) = (home.join(host), 1);
    loop {
        if let Ok(taken) = take(create(path)?, host, marks) {
            return Ok(taken);
        }
        number += 1;
        path = home.join(format!("{host}@{number}"));
    }
}

fn marks_in(directory: &Path) -> Marks {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    Marks::from_iter(names.filter(|name| name.ends_with(MARK)))
}

/// A full disk is no error: the directory is tried again when there is something to store.
fn create(path: PathBuf) -> Result<PathBuf> {
    let full = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded];
    match fs::create_dir_all(&path) {
        Err(error) if !full.contains(&error.kind()) => Err(error)
            .with_context(|| format!("cannot create {}; pass another --state-dir", path.display())),
        _ => Ok(path),
    }
}

/// Locks and marks the directory, unless it is another daemon's or another cluster's. Time is kept
/// without a disk, so one that takes no file or no lock is used as it is.
fn take(path: PathBuf, host: &str, marks: &Marks) -> Result<StateDir> {
    let (found, shown) = (marks_in(&path), path.display());
    ensure!(
        found.is_empty() || !found.is_disjoint(marks),
        "{shown} belongs to a cluster with another key and another configuration file; \
         pass another --state-dir, or delete its *{MARK} files if that cluster is gone"
    );
    // Hosts of one cluster may share a directory, since each has files of its own.
    let lock = File::create(file::path(&path, host, "lock"));
    let lock = lock.and_then(|file| {
        flock(&file, FlockOperation::NonBlockingLockExclusive)?;
        Ok(file)
    });
    let lock = match lock {
        Ok(file) => Some(file),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            bail!("another daemon of {host} is using {shown}; stop it, or pass another --state-dir")
        }
        Err(error) => {
            tracing::warn!("cannot lock {shown}: {error}");
            None
        }
    };
    let create = |mark| File::create(path.join(mark)).map(drop);
    let remove = |mark| fs::remove_file(path.join(mark));
    // The old marks stay until the new ones are there. A disk that fails here fails the history too,
    // which reports it.
    let _ = (marks.difference(&found).try_for_each(create))
        .and_then(|()| found.difference(marks).try_for_each(remove));
    Ok(StateDir { path, _lock: lock })
}
