//! Finds the timestamp at the start of a line, or in a field.

use std::cell::RefCell;

use super::date::{Date, Parser};
use super::labels;
use crate::decimal::{self, Number};

const LONGEST_QUOTED: usize = 36;
const AMBIGUOUS_COMMA: &str = "the comma after the timestamp may be a decimal comma, or may start a column; pass --comma decimal or --comma column";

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

#[derive(Clone, Copy, Debug)]
pub enum Stamp {
    Number(Number),
    Date(Date),
}

/// A line without its timestamp. Quotes or brackets that held only that are gone too.
#[derive(Clone, Copy, Debug)]
pub struct Split<'a> {
    pub before: &'a [u8],
    pub stamp: Stamp,
    pub after: &'a [u8],
}

/// How timestamps are written.
#[derive(Clone, Copy, Debug)]
pub struct Syntax<'a> {
    pub unit: Unit,
    pub comma: Option<Comma>,
    /// Only the system clock gives dates.
    pub dates: Option<&'a RefCell<Parser>>,
}

impl Syntax<'_> {
    pub fn line(self, line: &[u8]) -> Result<Option<Split<'_>>, String> {
        let line = line.trim_ascii_start();
        let found = self.bare(line)?.or_else(|| self.enclosed(line));
        let found = found.map_or_else(|| self.after_prefix(line), |it| Ok(Some(it)))?;
        // If a time in an unknown form were passed on as text, it would be taken for cluster time.
        let is_suspect = match line {
            [b'"' | b'[', rest @ ..] => starts_with_year(rest) && rest.get(4) == Some(&b'-'),
            _ => starts_with_year(line),
        };
        match found.is_none() && is_suspect {
            true => Err(no_timestamp(line)),
            false => Ok(found),
        }
    }

    /// The timestamp that is all of a field. A comma in it can only be a decimal one.
    pub fn field(self, text: &[u8]) -> Result<Stamp, String> {
        let comma = self
            .comma
            .or((self.unit == Unit::S).then_some(Comma::Decimal));
        let decimal = Self {
            comma: Some(Comma::Decimal),
            ..self
        };
        if let Ok(Some((date, []))) = decimal.date(text) {
            return Ok(date);
        }
        let split = Self { comma, ..self }.bare(text).ok().flatten();
        let whole = split.filter(|it| it.after.is_empty());
        whole.map(|it| it.stamp).ok_or_else(|| refusal(text))
    }

    fn date(self, text: &[u8]) -> Result<Option<(Stamp, &[u8])>, &'static str> {
        let parse = |text| self.dates?.borrow_mut().parse(text);
        let mut found = parse(text);
        if let Some((_, length)) = found
            && let Some(comma) = memchr::memchr(b',', &text[..length])
        {
            // Python's logs have a decimal comma, and then a space.
            let may_be_column = text[comma + 1..length].iter().all(u8::is_ascii_digit)
                && matches!(text[length..].trim_ascii_end(), [] | [b',', ..]);
            match self.comma {
                None if may_be_column => return Err(AMBIGUOUS_COMMA),
                Some(Comma::Column) => found = parse(&text[..comma]),
                _ => {}
            }
        }
        Ok(found.map(|(date, length)| (Stamp::Date(date), &text[length..])))
    }

    fn bare(self, text: &[u8]) -> Result<Option<Split<'_>>, &'static str> {
        let (mut word, mut rest) = first_word(text);
        let joined;
        if let Some((fraction, after)) = rest.strip_prefix(b",").map(first_word)
            && self.is_fraction(word, fraction, after)?
        {
            joined = [word, b".", fraction].concat();
            (word, rest) = (&joined, after);
        }
        let number = decimal::parse(word, self.unit as u32).map(|it| (Stamp::Number(it), rest));
        // Only glog's dates begin like a number.
        let may_be_date = number.is_none() || word.len() <= "YYYYMMDD".len();
        let date = if may_be_date { self.date(text)? } else { None };
        Ok(date.or(number).map(|(stamp, after)| Split {
            before: &[],
            stamp,
            after,
        }))
    }

    /// In quotes, or in brackets. A whole number in those is more often a rank or a count.
    fn enclosed(self, line: &[u8]) -> Option<Split<'_>> {
        let (&opening, rest) = line.split_first()?;
        let closing = b"\"'])"[b"\"'[(".iter().position(|&it| it == opening)?];
        let (inside, after) = rest.split_at(memchr::memchr(closing, rest)?);
        let is_plain = opening == closing || !are_digits(inside.trim_ascii());
        Some(Split {
            before: &[],
            stamp: self.field(inside.trim_ascii()).ok().filter(|_| is_plain)?,
            after: &after[1..],
        })
    }

    /// A date after labels.
    fn after_prefix(self, line: &[u8]) -> Result<Option<Split<'_>>, &'static str> {
        let (before, rest) = line.split_at(labels::read(line).length);
        let date = if before.is_empty() {
            None
        } else {
            self.date(rest)?
        };
        Ok(date.map(|(stamp, after)| Split {
            before,
            stamp,
            after,
        }))
    }

    /// Whether the comma between `whole` and `fraction` is a decimal one.
    fn is_fraction(
        self,
        whole: &[u8],
        fraction: &[u8],
        after: &[u8],
    ) -> Result<bool, &'static str> {
        if !are_digits(whole) || !are_digits(fraction) {
            return Ok(false);
        }
        // Fractions are common only of seconds, so in other units two columns alone are a table.
        let is_alone = after.trim_ascii().is_empty() && self.unit != Unit::S;
        if self.comma.is_none() && self.unit != Unit::Ns && !after.starts_with(b",") && !is_alone {
            return Err(AMBIGUOUS_COMMA);
        }
        Ok(self.comma == Some(Comma::Decimal))
    }
}

/// The message for a line that should start with a timestamp.
pub fn no_timestamp(line: &[u8]) -> String {
    // A date has several words, and the fault may be in any.
    let line = line.trim_ascii();
    let is_date = starts_with_year(line) && matches!(line.get(4), Some(b'-' | b'/'));
    refusal(if is_date {
        &line[..line.len().min(LONGEST_QUOTED)]
    } else {
        first_word(line).0
    })
}

fn refusal(text: &[u8]) -> String {
    format!(
        "{:?} is no timestamp; give a number in the --unit, or a date such as 2026-03-01T12:00:00.25Z",
        String::from_utf8_lossy(text)
    )
}

pub fn is_separator(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || b",;".contains(byte)
}

fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(is_separator).unwrap_or(text.len()))
}

fn are_digits(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}

fn starts_with_year(text: &[u8]) -> bool {
    text.get(..4).is_some_and(are_digits)
}
