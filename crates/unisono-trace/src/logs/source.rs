//! One log as entries in the order of their times. An entry is a line with a time, and those without one after it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Error, Result};

use super::failure::Watch;
use super::hosts::Claim;
use super::lines::Log;
use crate::attribution::{Converter, explain};
use crate::history::Converted;

/// A longer entry goes on in another.
const LONGEST_ENTRY: usize = 16 << 10;
/// What an entry costs besides its text.
const ENTRY_BYTES: usize = size_of::<Entry>();

const OTHER_TIMELINE: &str = "it is on another timeline than the lines before it; pass the logs and the histories of one cluster";

/// What an entry's first line says of its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stated {
    Time,
    Nothing,
    /// A time that the history does not have.
    Uncovered,
}

#[derive(Debug)]
pub struct Entry {
    /// Its place in the order.
    pub key_ns: i64,
    /// Its own, or that of the line before it.
    pub time: Option<Converted>,
    pub stated: Stated,
    /// Where its lines are in its source's text. Each ends in LF.
    text: Range<usize>,
}

pub struct Source<'a> {
    pub log: Log<'a>,
    /// None for a log with no times.
    converter: Option<Rc<RefCell<Converter>>>,
    claim: Option<Claim>,
    /// Threads and ranks write a log slightly out of order, so half to all of this many bytes are read ahead, and sorted.
    ahead: usize,
    held: usize,
    entries: VecDeque<Entry>,
    open: Option<Entry>,
    /// That of the last entry that was begun.
    key_ns: i64,
    /// That of the entries, and maybe of some that are gone.
    text: Vec<u8>,
    is_over: bool,
    pub watch: Watch,
    /// The last reading of its host's clock that was converted.
    pub reading_ns: Option<i64>,
    /// How many lines have a time that cannot be converted, and why the first cannot.
    pub uncovered: Option<(u64, Error)>,
}

impl<'a> Source<'a> {
    pub fn new(
        log: Log<'a>,
        converter: Option<Rc<RefCell<Converter>>>,
        claim: Option<Claim>,
        ahead: usize,
    ) -> Self {
        Self {
            log,
            converter,
            claim,
            ahead,
            held: 0,
            entries: VecDeque::new(),
            open: None,
            key_ns: i64::MIN,
            text: Vec::new(),
            is_over: false,
            watch: Watch::default(),
            reading_ns: None,
            uncovered: None,
        }
    }

    /// Reads ahead for the first time. `timeline` is that of all logs, once one has a time.
    pub fn start(&mut self, timeline: &mut Option<u64>) -> Result<()> {
        self.fill(timeline)?;
        let first = self
            .entries
            .iter()
            .chain(&self.open)
            .find(|it| it.stated == Stated::Time);
        let key_ns = match (
            first,
            self.uncovered.take_if(|_| first.is_none() && self.is_over),
        ) {
            (_, Some((_, cause))) => return Err(cause),
            (Some(first), _) => first.key_ns,
            (None, _) if self.is_over => i64::MAX,
            (None, _) => i64::MIN,
        };
        // The lines before the first time stay just before it.
        let leading = self
            .entries
            .iter_mut()
            .take_while(|it| it.key_ns == i64::MIN);
        leading.for_each(|it| it.key_ns = key_ns);
        Ok(())
    }

    pub fn peek(&self) -> Option<&Entry> {
        self.entries.front()
    }

    /// Shows the first entry and its lines to `take`, and drops it.
    pub fn pop(
        &mut self,
        timeline: &mut Option<u64>,
        take: impl FnOnce(&Entry, &[u8]) -> io::Result<()>,
    ) -> Result<()> {
        if let Some(entry) = self.entries.pop_front() {
            self.held -= entry.text.len() + ENTRY_BYTES;
            take(&entry, &self.text[entry.text.clone()])?;
        }
        // Many lines of one log at a time are several times as quick as one of each in turn.
        if self.held <= self.ahead / 2 && !self.is_over {
            self.compact();
            self.fill(timeline)?;
        }
        Ok(())
    }

    fn compact(&mut self) {
        let mut text = Vec::with_capacity(self.ahead);
        for entry in self.entries.iter_mut().chain(&mut self.open) {
            let start = text.len();
            text.extend_from_slice(&self.text[entry.text.clone()]);
            entry.text = start..text.len();
        }
        self.text = text;
    }

    fn fill(&mut self, timeline: &mut Option<u64>) -> Result<()> {
        while (self.held < self.ahead || self.entries.is_empty()) && !self.is_over {
            self.is_over = !self.log.advance()?;
            if self.is_over {
                self.close();
                break;
            }
            let (stated, time, digit_ns) = self.time(timeline)?;
            let log = &self.log;
            self.watch
                .note((log.number, &log.line), log.labels.is_error, time);
            if stated != Stated::Nothing
                || self
                    .open
                    .as_ref()
                    .is_none_or(|it| it.text.len() > LONGEST_ENTRY)
            {
                let inherited = self
                    .open
                    .as_ref()
                    .and_then(|it| it.time)
                    .filter(|_| stated == Stated::Nothing);
                self.close();
                // A time that was cut to fewer digits does not put its line before the one above.
                let is_cut = |it: &Converted| {
                    (0..digit_ns - digit_ns / 100)
                        .contains(&self.key_ns.saturating_sub(it.estimate_ns))
                };
                self.key_ns = time
                    .filter(|it| !is_cut(it))
                    .map_or(self.key_ns, |it| it.estimate_ns);
                self.open = Some(Entry {
                    key_ns: self.key_ns,
                    time: time.or(inherited),
                    stated,
                    text: self.text.len()..self.text.len(),
                });
            }
            if let Some(open) = &mut self.open {
                self.text.extend_from_slice(&self.log.line);
                self.text.push(b'\n');
                open.text.end = self.text.len();
            }
        }
        Ok(())
    }

    fn close(&mut self) {
        let Some(entry) = self.open.take() else {
            return;
        };
        self.held += entry.text.len() + ENTRY_BYTES;
        if self
            .entries
            .back()
            .is_none_or(|it| it.key_ns <= entry.key_ns)
        {
            return self.entries.push_back(entry);
        }
        // The rest of an entry whose start has been printed stays in front.
        let begun = self
            .entries
            .iter()
            .take_while(|it| it.stated == Stated::Nothing)
            .count();
        let place = self.entries.partition_point(|it| it.key_ns <= entry.key_ns);
        let is_rest = entry.stated == Stated::Nothing;
        self.entries
            .insert(if is_rest { place } else { place.max(begun) }, entry);
    }

    /// With one unit of its last digit.
    fn time(&mut self, timeline: &mut Option<u64>) -> Result<(Stated, Option<Converted>, i64)> {
        if let Some((claim, rank)) = self.claim.as_mut().zip(self.log.labels.rank) {
            claim.check(rank)?;
        }
        let Some(mut converter) = self.converter.as_ref().map(|it| it.borrow_mut()) else {
            return Ok((Stated::Nothing, None, 0));
        };
        let time = match self.log.reading(&*converter) {
            Ok(None) => return Ok((Stated::Nothing, None, 0)),
            Ok(Some(reading)) => {
                converter.forget_before(reading.ns);
                let time = converter.convert(reading.ns, reading.digit_ns);
                self.reading_ns = time.as_ref().map_or(self.reading_ns, |_| Some(reading.ns));
                time.map(|it| (it, reading.digit_ns))
                    .map_err(|it| self.log.fault(explain(it, "check its host and --zone")))
            }
            // A zone that is missing at the start is missing throughout.
            Err(cause) if self.watch.last.is_none() => return Err(cause),
            Err(cause) => Err(cause),
        };
        match time {
            Ok((time, digit_ns)) if *timeline.get_or_insert(time.timeline) == time.timeline => {
                Ok((Stated::Time, Some(time), digit_ns))
            }
            Ok(_) => Err(self.log.fault(OTHER_TIMELINE)),
            Err(cause) => {
                self.uncovered.get_or_insert((0, cause)).0 += 1;
                Ok((Stated::Uncovered, None, 0))
            }
        }
    }
}
