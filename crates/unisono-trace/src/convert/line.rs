//! Splits the input into lines, and a line into its timestamp and the rest.

use std::io::{self, BufRead, BufReader, Read};
use std::time::UNIX_EPOCH;

use crate::decimal::{self, Number};

pub const LONGEST_LINE: usize = 1 << 20;

/// Lines that end in LF, CRLF or CR.
pub struct Lines<R> {
    input: BufReader<R>,
    follows_cr: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R) -> Self {
        Self {
            input: BufReader::new(input),
            follows_cr: false,
        }
    }

    /// Reads a line without its end, and returns whether there was one. `idle` is called before
    /// each wait for more input.
    pub fn read(
        &mut self,
        line: &mut Vec<u8>,
        mut idle: impl FnMut() -> io::Result<()>,
    ) -> io::Result<bool> {
        line.clear();
        loop {
            if self.input.buffer().is_empty() {
                idle()?;
            }
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() {
                return Ok(!line.is_empty());
            }
            let from = usize::from(std::mem::take(&mut self.follows_cr) && buffer[0] == b'\n');
            let end = buffer[from..].iter().position(|it| b"\r\n".contains(it));
            let to = end.map_or(buffer.len(), |end| from + end);
            line.extend(&buffer[from..to]);
            if line.len() > LONGEST_LINE {
                return Err(io::Error::other("it is longer than the limit of 1 MiB"));
            }
            self.follows_cr = buffer.get(to) == Some(&b'\r');
            self.input.consume(to + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}

/// The unit of numbers. Each is ten to the power of its value, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Nanoseconds.
    Ns = 0,
    /// Microseconds.
    Us = 3,
    /// Milliseconds.
    Ms = 6,
    /// Seconds.
    S = 9,
}

/// What a comma after a whole number is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comma {
    /// A decimal comma.
    Decimal,
    /// The end of a column.
    Column,
}

/// The timestamp that a line starts with, if any, and all that follows it.
pub fn split(
    line: &[u8],
    unit: Unit,
    comma: Option<Comma>,
) -> Result<Option<(Number, &[u8])>, String> {
    let line = line.trim_ascii_start();
    let (mut word, mut rest) = first_word(line);
    let joined;
    if let Some((fraction, after)) = rest.strip_prefix(b",").map(first_word)
        && is_fraction(word, fraction, after, unit, comma)?
    {
        joined = [word, b".", fraction].concat();
        (word, rest) = (&joined, after);
    }
    match decimal::parse(word, unit as u32).or_else(|| date(word)) {
        Some(stamp) => Ok(Some((stamp, rest))),
        // If a time in an unknown form were passed on as text, it would be taken for cluster time.
        None if word.get(..4).is_some_and(are_digits) => Err(no_timestamp(line)),
        None => Ok(None),
    }
}

/// The message for a line that should start with a timestamp.
pub fn no_timestamp(line: &[u8]) -> String {
    let (word, _) = first_word(line.trim_ascii_start());
    format!(
        "{:?} is no timestamp; give a number in the --unit, or a date such as 2026-03-01T12:00:00.25Z",
        String::from_utf8_lossy(word)
    )
}

fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    let end = (text.iter()).position(|byte| byte.is_ascii_whitespace() || b",;".contains(byte));
    text.split_at(end.unwrap_or(text.len()))
}

fn are_digits(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}

/// Whether the comma between `whole` and `fraction` is a decimal one.
fn is_fraction(
    whole: &[u8],
    fraction: &[u8],
    after: &[u8],
    unit: Unit,
    comma: Option<Comma>,
) -> Result<bool, &'static str> {
    if whole.contains(&b':') {
        return Ok(whole.last().is_some_and(u8::is_ascii_digit));
    }
    if !are_digits(whole) || !are_digits(fraction) {
        return Ok(false);
    }
    // Fractions are common only of seconds, so in other units two columns alone are a table.
    let is_table = after.starts_with(b",") || (after.trim_ascii().is_empty() && unit != Unit::S);
    if comma.is_none() && unit != Unit::Ns && !is_table {
        return Err(
            "the comma after the timestamp may be a decimal comma, or may start a column; pass --comma decimal or --comma column",
        );
    }
    Ok(comma == Some(Comma::Decimal))
}

fn date(word: &[u8]) -> Option<Number> {
    let text = str::from_utf8(word).ok()?.to_uppercase();
    let date = humantime::parse_rfc3339(&text).ok()?;
    let since_epoch = date.duration_since(UNIX_EPOCH).ok()?;
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    let decimals = fraction.bytes().take_while(u8::is_ascii_digit).count();
    Some(Number {
        ns: since_epoch.as_nanos().try_into().ok()?,
        digit_ns: 10_i64.pow(9_usize.saturating_sub(decimals) as u32),
    })
}
