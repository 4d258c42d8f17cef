//! The lines of one log, each with the time that it states.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use unisono_output::text::bom_len;

use crate::attribution::Coverage;
use crate::convert::Calendar;
use crate::convert::date::Parser;
use crate::convert::labels::{self, Labels};
use crate::convert::line::Lines;
use crate::decimal::{self, Number};
use crate::formats::{about, open, read_failure};
use crate::progress::Progress;

pub struct Log<'a> {
    pub path: PathBuf,
    lines: Lines<Box<dyn Read + 'a>>,
    /// The last line, and its number.
    pub line: Vec<u8>,
    pub number: u64,
    pub labels: Labels,
    parser: Parser,
    calendar: Calendar,
}

impl<'a> Log<'a> {
    pub fn open(path: &Path, calendar: Calendar, progress: Progress<'a>) -> Result<Self> {
        Ok(Self {
            lines: Lines::new(open(path, progress).map_err(|cause| about(path, cause))?),
            path: path.into(),
            line: Vec::new(),
            number: 0,
            labels: Labels::default(),
            parser: Parser::default(),
            calendar,
        })
    }

    /// Returns whether there was another line.
    pub fn advance(&mut self) -> Result<bool> {
        self.number += 1;
        let read = self.lines.read(&mut self.line, || Ok(()));
        let has_line = read.map_err(|error| self.fault(read_failure(error)))?;
        if self.number == 1 {
            self.line.drain(..bom_len(&self.line));
            if self.line.starts_with(b"\xff\xfe") || self.line.starts_with(b"\xfe\xff") {
                return Err(about(&self.path, "it is UTF-16; save it as UTF-8"));
            }
        }
        self.labels = labels::read(&self.line);
        Ok(has_line)
    }

    /// The system clock's reading that the line states, if it does.
    pub fn reading(&mut self, clocks: &impl Coverage) -> Result<Option<Number>> {
        let text = &self.line[self.labels.length..];
        match self.parser.parse(text) {
            Some((date, _)) => self
                .calendar
                .reading(date, clocks)
                .map(Some)
                .map_err(|cause| self.fault(cause)),
            None => Ok(since_epoch(text).filter(|it| clocks.is_near(it.ns))),
        }
    }

    pub fn fault(&self, cause: impl std::fmt::Display) -> anyhow::Error {
        about(&self.path, format_args!("line {}: {cause}", self.number))
    }
}

/// Its digits tell seconds from smaller units.
fn since_epoch(text: &[u8]) -> Option<Number> {
    let digits = |text: &[u8]| text.iter().take_while(|it| it.is_ascii_digit()).count();
    let whole = Some(digits(text)).filter(|it| [10, 13, 16, 19].contains(it))?;
    let fraction = text[whole..]
        .strip_prefix(b".")
        .map_or(0, |it| 1 + digits(it));
    decimal::parse(&text[..whole + fraction], 19 - whole as u32)
}
