//! Appends spans to files, and deletes old files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use unisono_core::time::{SECOND, nanos};

use super::format::{EXTENSION, Encoder};
use super::{DIRECTORY, Owner, Span};

/// A file is closed after this long, or after a quarter of the retention if that is shorter.
const FILE_NS: i64 = 3600 * SECOND;
/// Other hosts of a network file system see a file only as far as it is synced.
const SYNC_EVERY_NS: i64 = 10 * SECOND;
/// After a failure, the disk is left alone for this long.
const RETRY_NS: i64 = 5 * SECOND;
/// Each byte is paid for with this much time. With the reserve, a day buys less than 10 MB.
const BYTE_NS: i64 = SECOND / 112;
const BYTES_IN_RESERVE: i64 = 250_000;
/// Leaves room for the rest of a file's name.
const LONGEST_PREFIX: usize = 200;

/// Writes one host's history. It blocks on the disk.
#[derive(Debug)]
pub struct Writer {
    directory: PathBuf,
    owner: Owner,
    retention: Duration,
    open: Option<OpenFile>,
    /// These are on the monotonic clock.
    paid_until_ns: i64,
    retry_at_ns: i64,
}

#[derive(Debug)]
struct OpenFile {
    file: File,
    encoder: Encoder,
    opened_ns: i64,
    synced_ns: i64,
}

impl Writer {
    /// Touches no file until the first span.
    pub fn new(state_dir: &Path, owner: Owner, retention: Duration) -> Self {
        Self {
            directory: state_dir.join(DIRECTORY),
            owner,
            retention,
            open: None,
            paid_until_ns: i64::MIN,
            retry_at_ns: i64::MIN,
        }
    }

    /// Appends a span, and returns whether it did. A span that is left out leaves a gap.
    pub fn append(&mut self, span: &Span) -> io::Result<bool> {
        let now_ns = span.end.monotonic_ns;
        if now_ns < self.retry_at_ns || now_ns < self.paid_until_ns {
            return Ok(false);
        }
        // After a failure the file may end in half a record, so the next span starts another.
        self.write(span, now_ns)
            .inspect_err(|_| self.retry_at_ns = now_ns + RETRY_NS)
            .map(|()| true)
    }

    /// Waits until all spans are on the disk.
    pub fn close(self) -> io::Result<()> {
        self.open.map_or(Ok(()), |open| open.file.sync_data())
    }

    fn write(&mut self, span: &Span, now_ns: i64) -> io::Result<()> {
        let file_ns = (nanos(self.retention) / 4).min(FILE_NS);
        let kept = (self.open.take()).filter(|open| now_ns - open.opened_ns < file_ns);
        let is_new = kept.is_none();
        let path = || {
            let name = format!("{}{:020}.{EXTENSION}", self.prefix(), span.start.cluster_ns);
            self.directory.join(name)
        };
        let mut open = match kept {
            Some(open) => open,
            None => {
                fs::create_dir_all(&self.directory)?;
                self.delete_old_files()?;
                OpenFile {
                    file: File::create_new(path())?,
                    encoder: Encoder::default(),
                    opened_ns: now_ns,
                    synced_ns: now_ns,
                }
            }
        };
        let bytes = open.encoder.encode(&self.owner, span);
        open.file.write_all(&bytes).inspect_err(|_| {
            // A full disk must not collect an empty file at each try.
            if is_new {
                let _ = fs::remove_file(path());
            }
        })?;
        open.encoder.appended(span);
        let reserve_ns = now_ns - BYTES_IN_RESERVE * BYTE_NS;
        self.paid_until_ns = self.paid_until_ns.max(reserve_ns) + bytes.len() as i64 * BYTE_NS;
        if now_ns - open.synced_ns >= SYNC_EVERY_NS {
            open.file.sync_data()?;
            open.synced_ns = now_ns;
        }
        self.open = Some(open);
        Ok(())
    }

    /// Hosts may share a state directory. No host's name has an `@`.
    fn prefix(&self) -> String {
        format!("{:.LONGEST_PREFIX$}@", self.owner.host)
    }

    fn delete_old_files(&self) -> io::Result<()> {
        let prefix = self.prefix();
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            let is_own = (entry.file_name().to_str())
                .is_some_and(|name| name.starts_with(&prefix) && name.ends_with(EXTENSION));
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if is_own && age().is_some_and(|age| age > self.retention) {
                // One that cannot be deleted is no reason to stop recording.
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(())
    }
}
