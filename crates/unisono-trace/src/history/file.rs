//! Reads one history file.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use unisono_core::time::SECOND;

use super::format::{self, Context, Decoder, VERSION};
use super::{LinkPeriod, Owner, Span};
use crate::listing::EXTENSION;

/// How long a file is, unless it is cut short or the writer marks it by an overrun.
pub const FILE_NS: i64 = 3600 * SECOND;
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
        Ok(decode(&path, read(&path, 0, HEAD_BYTES)?)?.map(head))
    }

    /// Orders a host's files as they were written. Those without one come first.
    pub fn elapsed_ns(&self) -> Option<i64> {
        self.context.map(|context| context.elapsed_ns)
    }
}

/// The spans of a file that may still grow, up to where it is cut off or damaged.
#[derive(Clone, Debug)]
pub struct Spans {
    pub path: PathBuf,
    /// With how many of the file's bytes it has had.
    decoder: Option<(Decoder, u64)>,
}

impl Spans {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            decoder: None,
        }
    }

    /// Visits those that no earlier call did.
    pub fn read(&mut self, visit: impl FnMut(Span)) -> Result<()> {
        let offset = self.decoder.as_ref().map_or(0, |it| it.1);
        let bytes = read(&self.path, offset, FILE_BYTES - offset)?;
        let length = bytes.len() as u64;
        match &mut self.decoder {
            Some((decoder, _)) => decoder.append(&bytes),
            None => self.decoder = decode(&self.path, bytes)?.map(|it| (it.2, 0)),
        }
        if let Some((decoder, offset)) = &mut self.decoder {
            *offset += length;
            decoder.by_ref().for_each(visit);
            decoder.append(&[]);
        }
        Ok(())
    }
}

/// The links' periods in a file.
pub fn links(path: &Path) -> Result<Vec<LinkPeriod>> {
    let decoded = decode(path, read(path, 0, FILE_BYTES)?)?;
    Ok(decoded.map(|it| it.2.links()).unwrap_or_default())
}

/// The host's part of a file's name, and cluster time at the file's start.
pub fn parse_name(name: &OsStr) -> Option<(&str, i64)> {
    let stem = name.to_str()?.strip_suffix(EXTENSION)?.strip_suffix('.')?;
    let (host, start) = stem.rsplit_once('@')?;
    Some((host, start.parse().ok().filter(|&ns| ns >= 0)?))
}

fn read(path: &Path, offset: u64, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(HEAD_BYTES as usize);
    let read = File::open(path).and_then(|mut file| {
        if offset > 0 {
            file.seek(SeekFrom::Start(offset))?;
        }
        file.take(limit).read_to_end(&mut bytes)
    });
    match read {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            bail!("cannot read {}: {error}", path.display())
        }
        _ => Ok(bytes),
    }
}

fn decode(path: &Path, bytes: Vec<u8>) -> Result<Option<(Owner, Option<Context>, Decoder)>> {
    match format::version(&bytes) {
        Some(VERSION) => Ok(Decoder::open(bytes)),
        Some(other) => bail!(
            "{} has format {other}, but this release of unisono reads format {VERSION}; use a later one",
            path.display()
        ),
        None => Ok(None),
    }
}
