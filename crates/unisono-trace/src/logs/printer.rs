//! Prints entries after their prefixes. None is written until the next has shown whether their order is certain.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use unisono_core::time::SECOND;

use super::source::{Entry, Stated};
use crate::history::Converted;
use crate::latest::Latest;

const WRITE_BYTES: usize = 256 << 10;
const NO_TIME: &[u8; 30] = b"-                             ";

/// A time of the cluster, as RFC 3339 writes it.
pub fn moment(ns: i64) -> String {
    humantime::format_rfc3339_nanos(UNIX_EPOCH + Duration::from_nanos(ns.max(0) as u64)).to_string()
}

pub struct Printer<W> {
    out: W,
    text: Vec<u8>,
    /// What follows the mark, for each log.
    labels: Vec<String>,
    /// Of the last entry, if it has a time and no mark: where in `text` its mark is, its log, and its latest time.
    unmarked: Option<(usize, usize, i64)>,
    /// Of the upper ends of the times so far, with the logs as parties.
    latest: Latest,
    highest_key_ns: i64,
    /// The last time that was written, and its second.
    time: (Vec<u8>, i64),
    /// The entries that stood too far down in their logs to be put in order.
    pub out_of_order: u64,
}

impl<W: Write> Printer<W> {
    pub fn new(out: W, labels: Vec<String>) -> Self {
        Self {
            out,
            text: Vec::new(),
            labels,
            unmarked: None,
            latest: Latest::default(),
            highest_key_ns: i64::MIN,
            time: (Vec::new(), i64::MIN),
            out_of_order: 0,
        }
    }

    pub fn push(&mut self, entry: &Entry, lines: &[u8], log: usize) -> io::Result<()> {
        let mut mark = match (entry.stated, entry.time) {
            (Stated::Time, Some(time)) => self.mark(entry.key_ns, time, log),
            (Stated::Uncovered, _) => b'?',
            _ => b'+',
        };
        if self.text.len() >= WRITE_BYTES {
            self.finish()?;
        }
        let place = self.text.len() + NO_TIME.len() + 1;
        self.unmarked = entry
            .time
            .filter(|_| mark == b' ')
            .map(|it| (place, log, it.latest_ns));
        if let Some(time) = entry.time {
            self.set_time(time.estimate_ns);
        }
        let mut from = 0;
        for end in memchr::memchr_iter(b'\n', lines) {
            let time = if entry.time.is_some() {
                &self.time.0[..]
            } else {
                NO_TIME
            };
            for part in [
                time,
                &[b' ', mark, b' '],
                self.labels[log].as_bytes(),
                &lines[from..=end],
            ] {
                self.text.extend_from_slice(part);
            }
            (from, mark) = (end + 1, b'+');
        }
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.out.write_all(&self.text)?;
        self.text.clear();
        self.out.flush()
    }

    /// Also marks the last entry, if this one may have come before it.
    fn mark(&mut self, key_ns: i64, time: Converted, log: usize) -> u8 {
        if let Some((place, ..)) = self
            .unmarked
            .filter(|it| it.1 != log && time.earliest_ns <= it.2)
        {
            self.text[place] = b'~';
        }
        self.latest.push(time.latest_ns, log);
        self.highest_key_ns = self.highest_key_ns.max(key_ns);
        if key_ns < self.highest_key_ns {
            self.out_of_order += 1;
            return b'<';
        }
        if Some(time.earliest_ns) <= self.latest.except(log) {
            b'~'
        } else {
            b' '
        }
    }

    fn set_time(&mut self, ns: i64) {
        let (text, second) = &mut self.time;
        if std::mem::replace(second, ns / SECOND) != ns / SECOND {
            *text = moment(ns).into_bytes();
        }
        let mut rest = ns.rem_euclid(SECOND) as u32;
        for digit in text.iter_mut().rev().skip(1).take(9) {
            (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
        }
    }
}
