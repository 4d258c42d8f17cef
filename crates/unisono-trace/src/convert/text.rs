//! Converts a text line by line.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Read, Write};

use unisono_output::text::bom_len;

use super::column::{self, Column, Quotes};
use super::date::{Calendar, Parser};
use super::line::{LONGEST_LINE, Lines};
use super::stamp::{self, Comma, Split, Stamp, Syntax, Unit};
use crate::attribution::{Converter, explain};
use crate::decimal::{self, Number};
use crate::history::{Clock, Converted};

const JSON_START: &str = "{\"times\":[";
/// The columns that follow the converted one.
const NEW_COLUMNS: [&str; 3] = ["earliest", "latest", "timeline"];

/// How timestamps are read and written.
#[derive(Clone, Debug)]
pub struct Format {
    /// The unit of numbers, in the input and in a text output.
    pub unit: Unit,
    /// What a comma after a timestamp is, if the user has said so.
    pub comma: Option<Comma>,
    /// What the user has said of dates.
    pub calendar: Calendar,
    /// The column with the timestamps, if the text is a table with a header.
    pub column: Option<String>,
    /// Whether the output is one JSON object of the times alone.
    pub json: bool,
}

/// An entry of the JSON output.
#[derive(serde::Serialize)]
struct Entry {
    line: u64,
    #[serde(flatten)]
    time: Converted,
}

struct Conversion<'a> {
    converter: &'a mut Converter,
    format: Format,
    syntax: Syntax<'a>,
    /// Once the header has been read.
    column: Option<Column>,
    /// What is yet to be written.
    text: Vec<u8>,
    converted: u64,
    untimed: u64,
    /// The first line with no timestamp, and why it has none.
    first_untimed: Option<(u64, String)>,
    /// The first number that was too small to be a date.
    first_small: Option<(u64, Number)>,
}

/// Returns how many lines have no timestamp, and the number of the first, if there are any.
pub fn convert(
    converter: &mut Converter,
    format: Format,
    input: impl Read,
    out: impl Write,
) -> io::Result<Option<(u64, u64)>> {
    let (mut input, mut out) = (Lines::new(input), BufWriter::new(out));
    let dates = RefCell::default();
    let mut work = Conversion::new(converter, format, &dates);
    let (mut line, mut row, mut row_number) = (Vec::new(), Vec::new(), 0);
    let mut quotes = Quotes::default();
    for number in 1.. {
        // A program that feeds one line at a time waits for each answer.
        let read = input.read(&mut line, || out.flush());
        if !read.map_err(|error| io::Error::new(error.kind(), at(number)(error)))? {
            break;
        }
        let line = &line[bom_len(&line)..];
        if row.is_empty() && matches!(line.trim_ascii_start(), [] | [b'#', ..]) {
            work.keep(&[line, b"\n"]);
        } else if work.format.column.is_none() {
            work.line(number, line).map_err(at(number))?;
        } else {
            row_number = if row.is_empty() { number } else { row_number };
            line.iter().for_each(|&byte| quotes.pass(byte));
            row.extend(line.iter().chain(quotes.are_open.then_some(&b'\n')));
            if !quotes.are_open {
                quotes = Quotes::default();
                work.row(row_number, &row).map_err(at(row_number))?;
                row.clear();
            } else if row.len() > LONGEST_LINE {
                break;
            }
        }
        // Lines are held back until a timestamp is found, so an input with none gives only an error.
        if work.converted > 0 || work.untimed == 0 || work.text.len() > LONGEST_LINE {
            out.write_all(&work.text)?;
            work.text.clear();
        }
    }
    if !row.is_empty() {
        return Err(at(row_number)(
            "a quote in it is not closed within 1 MiB; close or double it",
        ));
    }
    let untimed = work.finish()?;
    out.write_all(&work.text)?;
    out.flush()?;
    Ok(untimed)
}

impl<'a> Conversion<'a> {
    fn new(converter: &'a mut Converter, format: Format, dates: &'a RefCell<Parser>) -> Self {
        Self {
            syntax: Syntax {
                unit: format.unit,
                comma: format.comma,
                dates: (converter.clock() == Clock::System).then_some(dates),
            },
            converter,
            format,
            column: None,
            text: Vec::new(),
            converted: 0,
            untimed: 0,
            first_untimed: None,
            first_small: None,
        }
    }

    fn line(&mut self, number: u64, line: &[u8]) -> Result<(), String> {
        let split = self.syntax.line(line)?;
        let small = split.and_then(|it| match it.stamp {
            Stamp::Number(small) if self.converter.is_no_date(small.ns) => Some((number, small)),
            _ => None,
        });
        let Some(Split {
            before,
            stamp,
            after,
        }) = split.filter(|_| small.is_none())
        else {
            self.first_small = self.first_small.or(small);
            self.note_untimed(number, line);
            self.keep(&[line, b"\n"]);
            return Ok(());
        };
        let own =
            (after.first().copied()).filter(|it| before.is_empty() && stamp::is_separator(it));
        self.time(number, stamp, own.unwrap_or(b' '))?;
        let is_joined = own.is_none() && !(before.is_empty() && after.is_empty());
        self.keep(&[if is_joined { b" " } else { b"" }, before, after, b"\n"]);
        Ok(())
    }

    fn row(&mut self, number: u64, row: &[u8]) -> Result<(), String> {
        let is_header = self.column.is_none();
        let name = self.format.column.as_deref().unwrap_or_default();
        let column = self.column.map_or_else(|| Column::find(row, name), Ok)?;
        self.column = Some(column);
        let (at, separator) = (column.of(row)?, column.separator);
        let field = column::unquoted(&row[at.clone()]);
        if is_header || field.is_empty() {
            self.keep(&[&row[..at.end]]);
            for name in NEW_COLUMNS {
                self.keep(&[&[separator], if is_header { name } else { "" }.as_bytes()]);
            }
            if !is_header {
                self.note_untimed(number, field);
            }
        } else {
            self.keep(&[&row[..at.start]]);
            self.time(number, self.syntax.field(field)?, separator)?;
        }
        self.keep(&[&row[at.end..], b"\n"]);
        Ok(())
    }

    /// Adds the estimate, the earliest and the latest time, and the timeline.
    fn time(&mut self, line: u64, stamp: Stamp, separator: u8) -> Result<(), String> {
        let time = self.convert(stamp)?;
        self.converted += 1;
        if self.format.json {
            (self.text).extend(if self.converted == 1 { JSON_START } else { "," }.bytes());
            let entry = Entry { line, time };
            return serde_json::to_writer(&mut self.text, &entry).map_err(|it| it.to_string());
        }
        for ns in [time.estimate_ns, time.earliest_ns, time.latest_ns] {
            decimal::push(&mut self.text, ns, self.format.unit as u32);
            self.text.push(separator);
        }
        self.text.extend(time.timeline.to_string().bytes());
        Ok(())
    }

    fn convert(&mut self, stamp: Stamp) -> Result<Converted, String> {
        let (reading, advice) = match stamp {
            Stamp::Number(number) => (number, "check --unit and --clock"),
            Stamp::Date(date) => (
                self.format.calendar.reading(date, &*self.converter)?,
                "check --host and --zone",
            ),
        };
        let time = self.converter.convert(reading.ns, reading.digit_ns);
        time.map_err(|it| explain(it, advice))
    }

    fn keep(&mut self, parts: &[&[u8]]) {
        for part in parts.iter().filter(|_| !self.format.json) {
            self.text.extend_from_slice(part);
        }
    }

    fn note_untimed(&mut self, number: u64, text: &[u8]) {
        (self.first_untimed).get_or_insert_with(|| (number, stamp::no_timestamp(text)));
        self.untimed += 1;
    }

    fn finish(&mut self) -> io::Result<Option<(u64, u64)>> {
        let first_untimed = self.first_untimed.take();
        if let Some((number, refusal)) = first_untimed.as_ref().filter(|_| self.converted == 0) {
            // If every number was too small to be a date, the converter's error names the flag to change.
            if let Some((number, stamp)) = self.first_small {
                self.convert(Stamp::Number(stamp)).map_err(at(number))?;
            }
            return Err(at(*number)(refusal));
        }
        if self.format.json {
            let start = if self.converted == 0 { JSON_START } else { "" };
            writeln!(self.text, "{start}]}}")?;
        }
        Ok(first_untimed.map(|(number, _)| (self.untimed, number)))
    }
}

/// Adds the line's number to a failure.
fn at<E: Display>(number: u64) -> impl Fn(E) -> io::Error {
    move |cause| io::Error::new(ErrorKind::InvalidData, format!("line {number}: {cause}"))
}
