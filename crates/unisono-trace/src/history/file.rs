//! Reads one history file.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::format::{self, Context, Decoder, VERSION};
use super::{Owner, Span};

/// Enough for a file up to its first span.
const HEAD_BYTES: u64 = 2048;
/// No daemon writes a file of even a tenth of this.
const FILE_BYTES: u64 = 16 << 20;

/// The start of a file.
#[derive(Clone, Debug)]
pub struct Head {
    pub path: PathBuf,
    pub owner: Owner,
    pub context: Option<Context>,
    pub first: Option<Span>,
}

impl Head {
    /// Gives nothing for a file that holds nothing yet, or that its daemon has just deleted.
    pub fn read(path: PathBuf) -> Result<Option<Self>> {
        let head = |(owner, context, mut spans): (_, _, Decoder)| Self {
            path: path.clone(),
            owner,
            context,
            first: spans.next(),
        };
        Ok(open(&path, HEAD_BYTES)?.map(head))
    }

    /// Orders a host's files as they were written. Those without one come first.
    pub fn elapsed_ns(&self) -> Option<i64> {
        self.context.map(|context| context.elapsed_ns)
    }

    /// Every span, up to where the file is cut off or damaged.
    pub fn spans(&self) -> impl Iterator<Item = Result<Span>> + use<> {
        let (opened, error) = match open(&self.path, FILE_BYTES) {
            Ok(opened) => (opened, None),
            Err(error) => (None, Some(Err(error))),
        };
        let spans = opened.into_iter().flat_map(|(.., decoder)| decoder);
        spans.map(Ok).chain(error)
    }
}

fn open(path: &Path, limit: u64) -> Result<Option<(Owner, Option<Context>, Decoder)>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
    if let Some(error) = read.err().filter(|it| it.kind() != ErrorKind::NotFound) {
        bail!("cannot read {}: {error}", path.display());
    }
    match format::version(&bytes) {
        Some(VERSION) => Ok(Decoder::open(bytes)),
        Some(other) => bail!(
            "{} has format {other}, but this release of unisono reads format {VERSION}; use a later one",
            path.display()
        ),
        None => Ok(None),
    }
}
