//! The writing thread's end: whole lines only, within a size limit.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use serde::Serialize;

use super::format::{End, Header, NewLine, Step};

/// Room under the limit that is kept for the last line.
const END_ROOM: u64 = 128;

/// Counts the steps that never reached the file.
#[derive(Debug, Default)]
pub struct Losses(AtomicU64);

impl Losses {
    pub fn add(&self, cause: impl std::fmt::Display) {
        if self.0.fetch_add(1, Ordering::Relaxed) == 0 {
            tracing::warn!("the record has a gap: {cause}; the clock is unaffected");
        }
    }
}

#[derive(Debug)]
pub struct RecordFile {
    file: File,
    path: PathBuf,
    length: u64,
    limit: ByteSize,
}

impl RecordFile {
    pub fn create(path: &Path, limit: ByteSize, header: &Header) -> Result<Self> {
        let shown = path.display();
        let advice = || format!("cannot write {shown}; pass another --record");
        let file = match File::create_new(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("{shown} exists; move it away, or pass another --record")
            }
            file => file.with_context(advice)?,
        };
        let mut record = Self {
            file,
            path: path.into(),
            length: 0,
            limit,
        };
        if let Err(error) = record.append(header, u64::MAX) {
            // An empty file would only block the next try.
            let _ = std::fs::remove_file(path);
            return Err(error).with_context(advice);
        }
        Ok(record)
    }

    /// Writes until the steps end or the limit is reached, and closes the record.
    pub fn fill(mut self, steps: impl IntoIterator<Item = Step>, losses: &Losses) {
        let (path, limit) = (self.path.display().to_string(), self.limit);
        let (mut cause, room) = ("stopped", limit.as_u64().saturating_sub(END_ROOM));
        for step in steps {
            match self.append(&NewLine::Step(step), room) {
                Ok(true) => {}
                Ok(false) => {
                    tracing::warn!(
                        "{path} reached its --record-limit of {limit}; recording has stopped"
                    );
                    cause = "limit";
                    break;
                }
                Err(error) => losses.add(format_args!("cannot write {path}: {error}")),
            }
        }
        let end = End {
            cause: cause.into(),
            lost_steps: losses.0.load(Ordering::Relaxed),
        };
        // Without this line the record reads as cut off, which it then is.
        let _ = self.append(&NewLine::End(end), u64::MAX);
    }

    /// Returns whether the line fitted within `limit`.
    fn append(&mut self, line: &impl Serialize, limit: u64) -> io::Result<bool> {
        let mut bytes = serde_json::to_vec(line)?;
        bytes.push(b'\n');
        let length = self.length + bytes.len() as u64;
        if length > limit {
            return Ok(false);
        }
        if let Err(error) = self.file.write_all_at(&bytes, self.length) {
            self.file.set_len(self.length)?;
            return Err(error);
        }
        self.length = length;
        Ok(true)
    }
}
