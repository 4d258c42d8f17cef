//! Appends spans to files, and deletes old files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use unisono_core::time::{SECOND, nanos};

use super::file::{FILE_NS, Head};
use super::format::{self, Context};
use super::links::Pending;
use super::retention::expired;
use super::{DIRECTORY, LinkPeriod, Owner, Span, kernel};
use crate::listing::EXTENSION;

/// Readers skip files that are an hour long. So one in which the system clock was stepped this far,
/// or which differs from its start in another way, is kept open for `OVERRUN_NS` more.
const LARGE_STEP_NS: i64 = 10 * SECOND;
const OVERRUN_NS: i64 = 60 * SECOND;
/// Other hosts of a network file system see a file only as far as it is synced.
const SYNC_EVERY_NS: i64 = 10 * SECOND;
/// After a failure, the disk is left alone for this long.
const RETRY_NS: i64 = 5 * SECOND;
/// A token bucket keeps a day's history under 10 MB: one byte per `BYTE_NS`, in bursts of up to
/// `BYTES_IN_RESERVE`. While it is empty, spans are joined and wait.
const BYTE_NS: i64 = SECOND / 112;
const BYTES_IN_RESERVE: i64 = 250_000;
/// A span waits at most this long, so that the last promise on the disk still covers it if the
/// daemon is killed.
const LONGEST_DEBT_NS: i64 = SECOND;
/// Leaves room for the rest of a file's name.
const LONGEST_PREFIX: usize = 200;
const USUAL_WRITE: usize = 256;

/// Writes one host's history. It blocks on the disk.
#[derive(Debug)]
pub struct Writer {
    directory: PathBuf,
    owner: Owner,
    retention_ns: i64,
    open: Option<OpenFile>,
    /// What has been joined while the token bucket is empty.
    waiting: Option<Span>,
    links: Pending,
    deleted: Vec<PathBuf>,
    /// These are on the monotonic clock.
    paid_until_ns: i64,
    retry_at_ns: i64,
}

#[derive(Debug)]
struct OpenFile {
    file: File,
    last: Option<Span>,
    first: Span,
    is_irregular: bool,
    synced_ns: i64,
}

impl Writer {
    /// Touches no file until the first span.
    pub fn new(state_dir: &Path, owner: Owner, retention: Duration) -> Self {
        Self {
            directory: state_dir.join(DIRECTORY),
            owner,
            retention_ns: nanos(retention),
            open: None,
            waiting: None,
            links: Pending::default(),
            deleted: Vec::new(),
            paid_until_ns: i64::MIN,
            retry_at_ns: i64::MIN,
        }
    }

    /// Takes a span, and returns whether it did. For a while after a failure it does not.
    /// Spans that come faster than the token bucket allows are joined.
    pub fn append(&mut self, span: &Span) -> io::Result<bool> {
        let now_ns = span.end.monotonic_ns;
        if now_ns < self.retry_at_ns {
            return Ok(false);
        }
        let is_deleted = |open: &mut OpenFile| open.file.metadata().is_ok_and(|it| it.nlink() == 0);
        if self.open.take_if(is_deleted).is_some() {
            return Err(io::Error::other(
                "the file that was being written was deleted",
            ));
        }
        // After a failure the file may end in half a record, so the next span starts another.
        self.join_or_write(span)
            .inspect_err(|_| self.retry_at_ns = now_ns + RETRY_NS)
            .map(|()| true)
    }

    /// Takes a second of a link. It is written with a later span.
    pub fn note_link(&mut self, second: LinkPeriod) {
        self.links.add(second);
    }

    /// The files that were deleted for their age since the last call.
    pub fn take_deleted(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.deleted)
    }

    /// Waits until all spans are on the disk.
    pub fn close(mut self) -> io::Result<()> {
        self.write_waiting()?;
        let Some(OpenFile {
            mut file,
            last: Some(last),
            ..
        }) = self.open
        else {
            return Ok(());
        };
        let mut bytes = Vec::new();
        for link in self.links.take_all() {
            format::push_link(&mut bytes, link, &last);
        }
        file.write_all(&bytes)?;
        file.sync_data()
    }

    fn join_or_write(&mut self, span: &Span) -> io::Result<()> {
        let joined = self.waiting.as_ref().and_then(|it| it.joined(span));
        if joined.is_none() {
            self.write_waiting()?;
        }
        self.waiting = Some(joined.unwrap_or_else(|| span.clone()));
        if span.end.monotonic_ns >= self.paid_until_ns {
            self.write_waiting()?;
        }
        Ok(())
    }

    fn write_waiting(&mut self) -> io::Result<()> {
        let waiting = self.waiting.take();
        waiting.map_or(Ok(()), |span| self.write(&span))
    }

    fn write(&mut self, span: &Span) -> io::Result<()> {
        let now_ns = span.end.monotonic_ns;
        let file_ns = (self.retention_ns / 4).min(FILE_NS);
        let kept = self.open.take().filter(|open| {
            let overruns = open.is_irregular && file_ns > FILE_NS - OVERRUN_NS / 2;
            now_ns - open.first.end.monotonic_ns < file_ns + if overruns { OVERRUN_NS } else { 0 }
        });
        let mut bytes = Vec::with_capacity(USUAL_WRITE);
        let mut open = match kept {
            Some(open) => open,
            None => {
                fs::create_dir_all(&self.directory)?;
                let (elapsed_ns, mut old) = expired(self.own_files()?, span, self.retention_ns);
                // One that cannot be deleted is no reason to stop recording.
                old.retain(|path| fs::remove_file(path).is_ok());
                self.deleted.extend(old);
                let context = Context {
                    elapsed_ns,
                    monotonic_offset_ns: kernel::monotonic_offset_ns(),
                };
                bytes = format::header(&self.owner, context);
                OpenFile {
                    file: File::create_new(self.path(span))?,
                    last: None,
                    first: span.clone(),
                    is_irregular: false,
                    synced_ns: now_ns,
                }
            }
        };
        let kind = |it: &Span| (it.provenance.timeline, it.provenance.has_namesake);
        open.is_irregular |= kind(span) != kind(&open.first)
            || (span.end.lead_ns() - open.first.start.lead_ns()).abs() >= LARGE_STEP_NS;
        let last = open.last.replace(span.clone());
        format::push_span(&mut bytes, span, last.as_ref());
        // Links leave half of the reserve to the spans.
        let has_room = self.paid_until_ns < now_ns - BYTES_IN_RESERVE / 2 * BYTE_NS;
        for link in self.links.take(span.end.cluster_ns, has_room) {
            format::push_link(&mut bytes, link, span);
        }
        open.file.write_all(&bytes).inspect_err(|_| {
            // A full disk must not collect an empty file at each try.
            if last.is_none() {
                let _ = fs::remove_file(self.path(span));
            }
        })?;
        let reserve_ns = now_ns - BYTES_IN_RESERVE * BYTE_NS;
        let paid_until_ns = self.paid_until_ns.max(reserve_ns) + bytes.len() as i64 * BYTE_NS;
        self.paid_until_ns = paid_until_ns.min(now_ns + LONGEST_DEBT_NS);
        if now_ns - open.synced_ns >= SYNC_EVERY_NS {
            open.file.sync_data()?;
            open.synced_ns = now_ns;
        }
        self.open = Some(open);
        Ok(())
    }

    /// That of a file which begins with `span`.
    fn path(&self, span: &Span) -> PathBuf {
        let name = format!("{}{:020}.{EXTENSION}", self.prefix(), span.start.cluster_ns);
        self.directory.join(name)
    }

    /// Hosts may share a state directory. No host's name has an `@`.
    fn prefix(&self) -> String {
        format!("{:.LONGEST_PREFIX$}@", self.owner.host)
    }

    /// A file that cannot be read has no known age, and is left out.
    fn own_files(&self) -> io::Result<Vec<Head>> {
        let (prefix, mut heads) = (self.prefix(), Vec::new());
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            let is_own = (entry.file_name().to_str())
                .is_some_and(|name| name.starts_with(&prefix) && name.ends_with(EXTENSION));
            if is_own {
                heads.extend(Head::read(entry.path()).unwrap_or_default());
            }
        }
        Ok(heads)
    }
}
