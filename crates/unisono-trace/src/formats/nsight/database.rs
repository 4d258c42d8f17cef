//! Opens an SQLite file, compressed or not, so that its statements can be interrupted.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use rusqlite::config::DbConfig;
use rusqlite::types::FromSql;
use rusqlite::{Connection, OpenFlags};
use tempfile::NamedTempFile;
use unisono_output::TEMPORARY_PREFIX;

use crate::formats::compression::{Compression, head, open};
use crate::formats::error::{failure, read_failure};
use crate::progress::{Progress, proceed};

/// Where SQLite's header has 2, if the database has a write-ahead log.
const LOG_AT: usize = 18;
const POLL: Duration = Duration::from_millis(50);

/// A file that SQLite can open and change.
pub fn copy(path: &Path, directory: &Path, progress: Progress) -> Result<NamedTempFile> {
    let copy = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .tempfile_in(directory);
    let mut copy = copy.map_err(failure(directory))?;
    io::copy(&mut open(path, progress)?, &mut copy).map_err(|error| match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => failure(directory)(error),
        _ => read_failure(error),
    })?;
    Ok(copy)
}

/// Runs `work` on a database, and stops its statements if `progress` says so.
pub fn with_database<T>(
    path: &Path,
    flags: OpenFlags,
    progress: Progress,
    work: impl FnOnce(&Connection) -> Result<T>,
) -> Result<T> {
    let database = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    let ((working, done), handle) = (mpsc::channel::<()>(), database.get_interrupt_handle());
    let outcome = thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || {
            while done.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                if !progress(0) {
                    handle.interrupt();
                }
            }
        })?;
        let _working = working;
        work(&database)
    });
    proceed(progress)?;
    outcome
}

pub fn column<T: FromSql>(database: &Connection, query: &str) -> rusqlite::Result<Vec<T>> {
    database
        .prepare(query)?
        .query_map([], |row| row.get(0))?
        .collect()
}

/// Shows a database and its size to `look`, and leaves its file as it is.
pub fn inspect<T>(
    path: &Path,
    progress: Progress,
    look: impl FnOnce(&Connection, u64) -> Result<T>,
) -> Result<T> {
    let (compression, head) = head(File::open(path).map_err(read_failure)?);
    // Even a reader of a database with a write-ahead log leaves files beside it.
    let needs_copy = compression != Compression::None || head.get(LOG_AT) == Some(&2);
    let copied = needs_copy
        .then(|| copy(path, &std::env::temp_dir(), progress))
        .transpose()?;
    let (file, flags) = match &copied {
        Some(copied) => (copied.path(), OpenFlags::SQLITE_OPEN_READ_WRITE),
        None => (path, OpenFlags::SQLITE_OPEN_READ_ONLY),
    };
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    let read = with_database(file, flags, progress, |database| {
        let read = look(database, file.metadata()?.len())?;
        let is_whole = !Path::new(&log).metadata().is_ok_and(|it| it.len() > 0);
        ensure!(
            is_whole,
            "some of it is still in {}; close the program that has it open",
            log.display()
        );
        Ok(read)
    });
    progress(if needs_copy {
        0
    } else {
        path.metadata()?.len()
    });
    read.map_err(|cause| match cause.is::<rusqlite::Error>() {
        true => damage(cause),
        false => cause,
    })
}

pub fn damage(cause: impl std::fmt::Display) -> Error {
    anyhow!(
        "it is truncated or damaged ({cause}); copy it again, or run `nsys export --type sqlite` again"
    )
}
