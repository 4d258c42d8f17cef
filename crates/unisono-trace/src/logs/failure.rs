//! Finds the error that each log did not get over.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Match, MatchKind};
use unisono_core::time::SECOND;

use crate::history::Converted;

/// The words of a crash. They count on a line of any level, since a launcher may relay them as its own.
const CRASHES: [&str; 9] = [
    "Traceback (most recent call last)",
    "Fatal Python error",
    "Segmentation fault",
    "Bus error",
    "core dumped",
    "terminate called",
    "panicked at",
    "oom-kill",
    "oom_kill",
];
/// They count as whole words, and not on a line whose level is lower.
const ERRORS: [&str; 19] = [
    "ERROR",
    "FATAL",
    "CRITICAL",
    "[error]",
    "[crit]",
    "[alert]",
    "[emerg]",
    "error:",
    "Error:",
    "NCCL WARN",
    "Out of memory",
    "level=error",
    "level=fatal",
    "\"level\":\"error\"",
    "\"level\":\"fatal\"",
    "Check failed:",
    "panic:",
    // TensorFlow's and XLA's, after the time.
    ": E ",
    ": F ",
];
const LOWER_LEVELS: [&str; 3] = ["INFO", "DEBUG", "WARNING"];
static SEARCH: LazyLock<AhoCorasick> = LazyLock::new(|| {
    // This kind is searched with vector instructions.
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(CRASHES.iter().chain(&ERRORS).chain(&LOWER_LEVELS))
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
    /// The last that the log got over.
    pub survived: Option<Failure>,
    /// The time of the last line that has one.
    pub last: Option<Converted>,
    /// The timed lines since the last error, and the time of that.
    calm: (u64, i64),
}

impl Watch {
    #[inline]
    pub fn note(
        &mut self,
        (number, line): (u64, &[u8]),
        is_error: Option<bool>,
        time: Option<Converted>,
    ) {
        self.last = time.or(self.last);
        if is_error.unwrap_or_else(|| shows_error(line)) {
            // Ranks that share a log may write it out of order.
            self.failure.take_if(|it| {
                it.estimate_ns
                    .zip(time)
                    .is_some_and(|(ns, time)| time.latest_ns < ns)
            });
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
                self.survived = self.failure.take();
            }
        }
    }
}

/// By a crash anywhere in it, or else by the first error or level.
fn shows_error(line: &[u8]) -> bool {
    let is_in_word = |at: Option<&u8>| at.is_some_and(|it| it.is_ascii_uppercase() || *it == b'_');
    let stands_alone = |it: &Match| match (&line[..it.start()], &line[it.range()]) {
        (before, [b':', ..]) => before.last().is_some_and(u8::is_ascii_digit),
        // A variable of the environment, such as `LOG_LEVEL=ERROR`.
        ([.., b'A'..=b'Z', b'='], _) => false,
        (before, sign) => {
            (sign == b"Error:" || !is_in_word(before.last())) && !is_in_word(line.get(it.end()))
        }
    };
    let mut signs = SEARCH
        .find_iter(line)
        .filter(stands_alone)
        .map(|it| it.pattern().as_usize());
    signs
        .next()
        .is_some_and(|it| it < CRASHES.len() + ERRORS.len())
        || signs.any(|it| it < CRASHES.len())
}
