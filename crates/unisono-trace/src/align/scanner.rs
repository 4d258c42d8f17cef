//! Streams a trace's top-level fields and events through a small buffer.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use anyhow::{Error, Result, anyhow, bail, ensure};
use flate2::bufread::MultiGzDecoder;

use super::Progress;
use super::error::Abort;
use super::event::{Event, Fields};
use super::json::{self, DEEPEST, Stop};

/// The size of reads. It is small enough to stay in the CPU's cache.
const CHUNK: usize = 256 << 10;
/// The most bytes in one event or top-level field.
const LARGEST: usize = 16 << 20;
pub const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A part of a trace. A bare array has no fields.
pub enum Item<'a> {
    /// The key has no quotes.
    Field {
        key: &'a [u8],
        value: &'a [u8],
    },
    EventsBegin,
    Event(Event<'a>),
    EventsEnd,
}

/// A file whose reads are reported as progress.
struct Watched<'a> {
    file: File,
    progress: Progress<'a>,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        // This error stands for an interruption, since no read of a file gives it.
        ((self.progress)(length as u64).then_some(length))
            .ok_or(ErrorKind::ConnectionAborted.into())
    }
}

pub struct Scanner<'a> {
    source: Box<dyn Read + 'a>,
    pub is_gzip: bool,
    buffer: Vec<u8>,
    /// The buffer's bytes from `start` to `end` are yet to be scanned.
    start: usize,
    end: usize,
    /// Where in the trace the buffer begins.
    offset: u64,
}

impl<'a> Scanner<'a> {
    pub fn open(path: &Path, progress: Progress<'a>) -> Result<Self> {
        let file = File::open(path).map_err(read_failure)?;
        let mut reader = BufReader::with_capacity(CHUNK / 4, Watched { file, progress });
        let is_gzip = (reader.fill_buf().map_err(read_failure)?).starts_with(&GZIP_MAGIC);
        Ok(Self {
            source: match is_gzip {
                true => Box::new(MultiGzDecoder::new(reader)),
                false => Box::new(reader),
            },
            is_gzip,
            buffer: vec![0; CHUNK],
            start: 0,
            end: 0,
            offset: 0,
        })
    }

    /// Visits every item in order, and checks that the trace is whole.
    pub fn scan(mut self, mut visit: impl FnMut(Item) -> Result<()>) -> Result<()> {
        ensure!(self.refill()?, "it is empty");
        self.start = unisono_output::text::bom_len(&self.buffer);
        match self.peek()? {
            b'[' => self.events(&mut visit)?,
            b'{' => self.fields(&mut visit)?,
            _ => bail!("it is not a Chrome-format trace: JSON, plain or gzipped"),
        }
        // Reading to the very end also checks a gzip's checksum.
        loop {
            if let Ok((_, at)) = json::token(self.rest(), 0) {
                return Err(self.unexpected(at));
            }
            self.start = self.end;
            if !self.refill()? {
                return Ok(());
            }
        }
    }

    fn fields(&mut self, visit: &mut impl FnMut(Item) -> Result<()>) -> Result<()> {
        let mut arrays = 0;
        let mut more = self.opens(b'{', b'}')?;
        while more {
            let (key, after) = self.parse(|bytes| json::key(bytes, 0))?;
            if &self.rest()[key.clone()] == b"traceEvents" {
                self.start += after;
                self.events(visit)?;
                arrays += 1;
            } else {
                let value = self.parse(|bytes| json::value(bytes, after, 0))?;
                let (bytes, end) = (self.rest(), value.end);
                visit(Item::Field {
                    key: &bytes[key],
                    value: &bytes[value],
                })?;
                self.start += end;
            }
            more = self.continues(b'}')?;
        }
        match arrays {
            0 => bail!("it is not a Chrome-format trace: it has no `traceEvents`"),
            1 => Ok(()),
            _ => bail!("it has `traceEvents` more than once"),
        }
    }

    fn events(&mut self, visit: &mut impl FnMut(Item) -> Result<()>) -> Result<()> {
        let mut more = self.opens(b'[', b']')?;
        visit(Item::EventsBegin)?;
        while more {
            let (fields, end) = self.parse(Fields::find)?;
            visit(Item::Event(Event {
                bytes: &self.rest()[..end],
                fields,
                offset: self.offset + self.start as u64,
            }))?;
            self.start += end;
            more = self.continues(b']')?;
        }
        visit(Item::EventsEnd)
    }

    fn peek(&mut self) -> Result<u8> {
        Ok(self.parse(|bytes| json::token(bytes, 0))?.0)
    }

    /// Enters a container, and returns whether anything is in it. If not, leaves it again.
    fn opens(&mut self, opening: u8, closing: u8) -> Result<bool> {
        self.start += self.parse(|bytes| json::expect(bytes, 0, opening))?;
        Ok(self.peek()? != closing || self.continues(closing)?)
    }

    /// Passes a comma or the end of a container, and returns whether it was a comma.
    #[inline]
    fn continues(&mut self, closing: u8) -> Result<bool> {
        let (byte, at) = self.parse(|bytes| json::token(bytes, 0))?;
        if byte != b',' && byte != closing {
            return Err(self.unexpected(at));
        }
        self.start += at + 1;
        Ok(byte == b',')
    }

    #[inline]
    fn rest(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Calls `parse` on the bytes that are yet to be scanned, with more of them until it has enough.
    #[inline(always)]
    fn parse<T>(&mut self, parse: impl Fn(&[u8]) -> Result<T, Stop>) -> Result<T> {
        loop {
            match parse(self.rest()) {
                Ok(parsed) => return Ok(parsed),
                Err(stop) => self.recover(stop)?,
            }
        }
    }

    #[cold]
    fn recover(&mut self, stop: Stop) -> Result<()> {
        match stop {
            Stop::More if self.refill()? => Ok(()),
            Stop::More => bail!(
                "it is truncated: it ends after {} bytes, in the middle of its JSON; copy or record it again",
                self.offset + self.end as u64
            ),
            Stop::Unexpected(at) => Err(self.unexpected(at)),
            Stop::TooDeep(at) => bail!(
                "at byte {} it nests deeper than the limit of {DEEPEST} levels",
                self.position(at)
            ),
        }
    }

    fn unexpected(&self, at: usize) -> Error {
        let (byte, position) = (self.rest()[at].escape_ascii(), self.position(at));
        anyhow!("it is not a valid trace: `{byte}` cannot stand at byte {position}")
    }

    fn position(&self, at: usize) -> u64 {
        self.offset + (self.start + at) as u64
    }

    /// Returns whether there was more to read.
    fn refill(&mut self) -> Result<bool> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.offset += self.start as u64;
        (self.start, self.end) = (0, self.end - self.start);
        if self.end >= LARGEST {
            bail!(
                "the event or field at byte {} is larger than the limit of {} MiB",
                self.offset,
                LARGEST >> 20
            );
        }
        if self.end == self.buffer.len() {
            self.buffer.resize(2 * self.end, 0);
        }
        // Filled completely, since a value that is still incomplete is scanned all over again.
        let had = self.end;
        while self.end < self.buffer.len() {
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => break,
                Ok(length) => self.end += length,
                Err(error) => return Err(read_failure(error)),
            }
        }
        Ok(self.end > had)
    }
}

fn read_failure(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::ConnectionAborted => Abort::Interrupted.into(),
        ErrorKind::UnexpectedEof => {
            anyhow!("it is truncated: its gzip stream ends early; copy or record it again")
        }
        _ => anyhow!("cannot read it: {error}"),
    }
}
