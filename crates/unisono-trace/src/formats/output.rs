//! One output, which gets its name only once it is whole.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::Result;
use unisono_output::{Draft, Target, Whole};

use super::compression::{Compression, Encoder};
use super::error::failure;
use crate::progress::{Progress, proceed};

const CHUNK: usize = 256 << 10;

/// A file that is being written. Dropping it deletes it.
pub struct Output {
    /// What is yet to be written.
    pub pending: Vec<u8>,
    sink: Encoder,
    pub path: PathBuf,
}

impl Output {
    pub fn open(target: &Target, compression: Compression) -> Result<Self> {
        let path = target.path().to_owned();
        let draft = target.create().map_err(failure(&path))?;
        Ok(Self {
            pending: Vec::with_capacity(2 * CHUNK),
            sink: Encoder::new(draft, compression).map_err(failure(&path))?,
            path,
        })
    }

    pub fn push(&mut self, text: impl AsRef<[u8]>) {
        self.pending.extend_from_slice(text.as_ref());
    }

    /// Writes what is pending, if it is much.
    #[inline]
    pub fn spill(&mut self) -> Result<()> {
        if self.pending.len() < CHUNK {
            return Ok(());
        }
        self.write_pending().map_err(failure(&self.path))
    }

    /// Adds the rest of a file.
    pub fn append(&mut self, mut file: impl Read, progress: Progress) -> Result<()> {
        let mut read = Ok(1);
        while read.map_err(failure(&self.path))? > 0 {
            proceed(progress)?;
            self.spill()?;
            read = (file.by_ref().take(CHUNK as u64)).read_to_end(&mut self.pending);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Whole> {
        let draft = self.write_pending().and_then(|()| self.sink.finish());
        draft.and_then(Draft::finish).map_err(failure(&self.path))
    }

    fn write_pending(&mut self) -> io::Result<()> {
        self.sink.write_all(&self.pending)?;
        self.pending.clear();
        Ok(())
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.len() >= CHUNK {
            self.write_pending()?;
        }
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write_pending()
    }
}
