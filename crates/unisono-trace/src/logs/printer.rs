//! Prints entries after their prefixes. Each is held until the next shows whether their order is certain.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use unisono_core::time::SECOND;

use super::source::{Entry, Stated};

const NO_TIME: &[u8; 30] = b"-                             ";

/// A time of the cluster, as RFC 3339 writes it.
pub fn moment(ns: i64) -> String {
    humantime::format_rfc3339_nanos(UNIX_EPOCH + Duration::from_nanos(ns.max(0) as u64)).to_string()
}

pub struct Printer<W> {
    out: W,
    /// What follows the mark, for each log.
    labels: Vec<String>,
    /// An entry, its log, and whether it may have come before an earlier one.
    held: Option<(Entry, usize, bool)>,
    /// The highest of the latest times so far with its log, and the highest of any other log.
    latest: [(i64, usize); 2],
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
            labels,
            held: None,
            latest: [(i64::MIN, usize::MAX); 2],
            highest_key_ns: i64::MIN,
            time: (Vec::new(), i64::MIN),
            out_of_order: 0,
        }
    }

    /// Gives the buffer of the entry that it printed.
    pub fn push(&mut self, entry: Entry, log: usize) -> io::Result<Option<Vec<u8>>> {
        let time = entry.time.filter(|_| entry.stated == Stated::Time);
        let mut is_doubtful = false;
        if let Some(time) = time {
            let [first, second] = self.latest;
            is_doubtful = time.earliest_ns <= if first.1 == log { second.0 } else { first.0 };
            let own = (time.latest_ns, log);
            self.latest = if first.1 == log {
                [first.max(own), second]
            } else {
                [first.max(own), second.max(first.min(own))]
            };
            if let Some((held, _, mark)) = self.held.as_mut().filter(|it| it.1 != log) {
                *mark |= held.time.is_some_and(|it| time.earliest_ns <= it.latest_ns);
            }
        }
        self.held
            .replace((entry, log, is_doubtful))
            .map(|it| self.print(it))
            .transpose()
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.held.take().map(|it| self.print(it)).transpose()?;
        self.out.flush()
    }

    fn print(&mut self, (entry, log, is_doubtful): (Entry, usize, bool)) -> io::Result<Vec<u8>> {
        let mut mark = match entry.stated {
            Stated::Time if entry.key_ns < self.highest_key_ns => b" < ",
            Stated::Time if is_doubtful => b" ~ ",
            Stated::Time => b"   ",
            Stated::Nothing => b" + ",
            Stated::Uncovered => b" ? ",
        };
        self.out_of_order += u64::from(mark == b" < ");
        self.highest_key_ns = self.highest_key_ns.max(entry.key_ns);
        if let Some(time) = entry.time {
            self.set_time(time.estimate_ns);
        }
        let mut from = 0;
        for end in memchr::memchr_iter(b'\n', &entry.text) {
            self.out.write_all(if entry.time.is_some() {
                &self.time.0
            } else {
                NO_TIME
            })?;
            self.out.write_all(mark)?;
            self.out.write_all(self.labels[log].as_bytes())?;
            self.out.write_all(&entry.text[from..=end])?;
            (from, mark) = (end + 1, b" + ");
        }
        Ok(entry.text)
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
