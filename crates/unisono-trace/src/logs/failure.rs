//! Finds the error that each log did not get over.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use itertools::Itertools;
use unisono_core::time::SECOND;

use crate::history::Converted;

const SIGNS: [&str; 13] = [
    "Traceback (most recent call last)",
    "ERROR",
    "FATAL",
    "CRITICAL",
    "Error:",
    "NCCL WARN",
    "Fatal Python error",
    "Segmentation fault",
    "terminate called",
    "panicked at",
    "Out of memory",
    "level=error",
    "\"level\":\"error\"",
];
static SEARCH: LazyLock<AhoCorasick> = LazyLock::new(|| {
    // This kind is searched with vector instructions.
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(SIGNS)
        .expect("the signs are few")
});
/// A log has got over an error once it goes on without one for this many timed lines, and this long.
const CALM: (u64, i64) = (20, 10 * SECOND);
const LONGEST_TEXT: usize = 200;

/// The first of the errors with which a log ends.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The line's number.
    pub line: u64,
    /// Its start.
    pub text: String,
    /// Its time, if it states one.
    pub estimate_ns: Option<i64>,
    /// It was written no earlier, if any line before it has a time.
    pub earliest_ns: Option<i64>,
    /// It was written no later, if any line from there on has a time.
    pub latest_ns: Option<i64>,
}

#[derive(Debug, Default)]
pub struct Watch {
    pub failure: Option<Failure>,
    /// The time of the last line that has one.
    pub last: Option<Converted>,
    /// The timed lines since the last error, and the time of that.
    calm: (u64, i64),
}

impl Watch {
    #[inline]
    pub fn note(&mut self, (number, line): (u64, &[u8]), is_error: bool, time: Option<Converted>) {
        self.last = time.or(self.last);
        if is_error || SEARCH.is_match(line) {
            self.calm = (0, self.last.map_or(i64::MIN, |it| it.estimate_ns));
            self.failure.get_or_insert_with(|| Failure {
                line: number,
                text: String::from_utf8_lossy(&line[..line.len().min(LONGEST_TEXT)]).into(),
                estimate_ns: time.map(|it| it.estimate_ns),
                earliest_ns: self.last.map(|it| it.earliest_ns),
                latest_ns: None,
            });
        }
        if let Some((failure, time)) = self.failure.as_mut().zip(time) {
            failure.latest_ns.get_or_insert(time.latest_ns);
            self.calm.0 += 1;
            if self.calm.0 > CALM.0 && time.estimate_ns.saturating_sub(self.calm.1) > CALM.1 {
                self.failure = None;
            }
        }
    }
}

/// Those that may have come first, the likeliest first.
pub fn first_failures<'a, T>(all: impl Iterator<Item = (T, &'a Failure)>) -> Vec<(T, &'a Failure)> {
    let mut all = Vec::from_iter(
        all.sorted_by_key(|(_, it)| it.estimate_ns.or(it.earliest_ns).unwrap_or(i64::MAX)),
    );
    let by_ns = all
        .iter()
        .flat_map(|it| it.1.latest_ns)
        .fold(i64::MAX, i64::min);
    all.retain(|it| it.1.earliest_ns <= Some(by_ns));
    all
}
