//! Streams a trace's top-level fields and events through a small buffer.

use std::io::Read;
use std::path::Path;

use anyhow::{Error, Result, anyhow, bail, ensure};

use super::event::{Event, Fields};
use super::json::{self, DEEPEST, Stop};
use crate::formats::compression::open;
use crate::formats::error::{Truncated, read_failure};
use crate::progress::Progress;

/// The size of reads. It is small enough to stay in the CPU's cache.
const CHUNK: usize = 256 << 10;
/// The most bytes in one event or top-level field.
const LARGEST: usize = 16 << 20;
/// The most flaws that are mended in one of those, since each has it scanned again.
const MOST_MENDED: usize = 64;
/// What stands for a value that the profiler left out.
const NULL: &[u8] = b"null";
/// A refusal shows so many bytes on each side of a flaw.
const SHOWN: usize = 40;

/// A part of a trace. A bare array has no fields.
pub enum Item<'a> {
    /// The key has no quotes.
    Field {
        key: &'a [u8],
        value: &'a [u8],
    },
    EventsBegin {
        is_bare: bool,
    },
    Event(Event<'a>),
    EventsEnd,
}

pub struct Scanner<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    /// The buffer's bytes from `start` to `end` are yet to be scanned.
    start: usize,
    end: usize,
    /// Where in the trace the buffer begins.
    offset: u64,
}

impl<'a> Scanner<'a> {
    pub fn open(path: &Path, progress: Progress<'a>) -> Result<Self> {
        Ok(Self {
            source: open(path, progress)?,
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
            b'[' => self.events(true, &mut visit)?,
            b'{' => self.fields(&mut visit)?,
            _ => bail!(
                "it is not a Chrome-format trace: JSON, plain or compressed with gzip or zstd"
            ),
        }
        // Reading to the very end also checks a compressed file's checksum.
        match self.is_at_end()? {
            true => Ok(()),
            false => Err(self.unexpected(json::token(self.rest(), 0).map_or(0, |it| it.1))),
        }
    }

    /// Whether only white space is left.
    #[inline]
    fn is_at_end(&mut self) -> Result<bool> {
        while json::token(self.rest(), 0).is_err() {
            self.start = self.end;
            if !self.refill()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn fields(&mut self, visit: &mut impl FnMut(Item) -> Result<()>) -> Result<()> {
        let mut arrays = 0;
        let mut more = self.opens(b'{', b'}')?;
        while more {
            let (key, after) = self.parse(|bytes| json::key(bytes, 0))?;
            if &self.rest()[key.clone()] == b"traceEvents" {
                self.start += after;
                self.events(false, visit)?;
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
            more = self.continues(b'}')? && self.has_member(b'}')?;
        }
        match arrays {
            0 => bail!("it is not a Chrome-format trace: it has no `traceEvents`"),
            1 => Ok(()),
            _ => bail!("it has `traceEvents` more than once"),
        }
    }

    /// A bare array may end after any event, for the sake of programs that never get to close it.
    fn events(&mut self, is_bare: bool, visit: &mut impl FnMut(Item) -> Result<()>) -> Result<()> {
        visit(Item::EventsBegin { is_bare })?;
        let mut more = self.opens(b'[', b']')?;
        while more {
            let (fields, end) = self.parse(Fields::find)?;
            visit(Item::Event(Event {
                bytes: &self.rest()[..end],
                fields,
                offset: self.position(0),
            }))?;
            self.start += end;
            more = !(is_bare && self.is_at_end()?)
                && self.continues(b']')?
                && !(is_bare && self.is_at_end()?)
                && self.has_member(b']')?;
        }
        visit(Item::EventsEnd)
    }

    #[inline]
    fn peek(&mut self) -> Result<u8> {
        Ok(self.parse(|bytes| json::token(bytes, 0))?.0)
    }

    /// Enters a container, and returns whether anything is in it. If not, leaves it again.
    fn opens(&mut self, opening: u8, closing: u8) -> Result<bool> {
        self.start += self.parse(|bytes| json::expect(bytes, 0, opening))?;
        self.has_member(closing)
    }

    /// Whether a container goes on. If not, leaves it.
    #[inline]
    fn has_member(&mut self, closing: u8) -> Result<bool> {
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
        let mut mended = 0;
        loop {
            match parse(self.rest()) {
                Ok(parsed) => return Ok(parsed),
                Err(Stop::Unexpected(at)) if mended < MOST_MENDED && self.mend(at) => mended += 1,
                Err(stop) => self.recover(stop)?,
            }
        }
    }

    /// Mends a missing value or a spare comma, which PyTorch writes. Returns whether it was one.
    #[cold]
    fn mend(&mut self, at: usize) -> bool {
        let before = self.rest()[..at].trim_ascii_end();
        let (last, length) = (before.last().copied(), before.len());
        match (last, self.rest()[at]) {
            (Some(b','), b',' | b'}' | b']') => self.buffer[self.start + length - 1] = b' ',
            (Some(b'{' | b'['), b',') => self.buffer[self.start + at] = b' ',
            (Some(b':'), b',' | b'}') => {
                if self.start < NULL.len() {
                    self.buffer.splice(..0, NULL.iter().copied());
                    (self.start, self.end) = (self.start + NULL.len(), self.end + NULL.len());
                    self.offset = self.offset.wrapping_sub(NULL.len() as u64);
                }
                // What comes before makes room, since that is short.
                let moved = self.start..self.start + at;
                self.start -= NULL.len();
                self.buffer.copy_within(moved, self.start);
                self.buffer[self.start + at..][..NULL.len()].copy_from_slice(NULL);
            }
            _ => return false,
        }
        true
    }

    #[cold]
    fn recover(&mut self, stop: Stop) -> Result<()> {
        match stop {
            Stop::More if self.refill()? => Ok(()),
            Stop::More => bail!(Truncated(format!(
                "it ends after {} bytes, in the middle of its JSON",
                self.position(self.end - self.start)
            ))),
            Stop::Unexpected(at) => Err(self.unexpected(at)),
            Stop::TooDeep(at) => bail!(
                "at byte {} it nests deeper than the limit of {DEEPEST} levels",
                self.position(at)
            ),
        }
    }

    fn unexpected(&self, at: usize) -> Error {
        let (rest, position) = (self.rest(), self.position(at));
        let around = &rest[at.saturating_sub(SHOWN)..rest.len().min(at + SHOWN)];
        let advice = match rest[..at].trim_ascii_end().last() {
            Some(b'"') => "a string there may hold a quote with no backslash, so add one",
            _ => "mend it there, or copy or record it again",
        };
        anyhow!(
            "it is not a valid trace: `{}` cannot stand at byte {position}, in `{}`; {advice}",
            rest[at].escape_ascii(),
            String::from_utf8_lossy(around)
        )
    }

    fn position(&self, at: usize) -> u64 {
        self.offset.wrapping_add((self.start + at) as u64)
    }

    /// Returns whether there was more to read.
    fn refill(&mut self) -> Result<bool> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.offset = self.position(0);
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
