//! Replaces the timestamp at the start of each line of a text by cluster time.

mod line;

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Read, Write};

use unisono_output::text::bom_len;

use crate::attribution::Converter;
use crate::decimal;
use crate::history::Converted;
pub use line::{Comma, Unit};
use line::{LONGEST_LINE, Lines};

const JSON_START: &str = "{\"times\":[";

/// How timestamps are read and written.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// The unit of numbers, in the input and in a text output.
    pub unit: Unit,
    /// What a comma after a timestamp is, if the user has said so.
    pub comma: Option<Comma>,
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

/// Returns how many lines have no timestamp, and the number of the first, if there are any.
pub fn convert(
    converter: &mut Converter,
    Format { unit, comma, json }: Format,
    input: impl Read,
    out: impl Write,
) -> io::Result<Option<(u64, u64)>> {
    let (mut input, mut out) = (Lines::new(input), BufWriter::new(out));
    let (mut line, mut text) = (Vec::new(), Vec::new());
    let (mut converted, mut untimed, mut first_untimed, mut first_small) = (0, 0, None, None);
    for number in 1.. {
        // A program that feeds one line at a time waits for each answer.
        let read = input.read(&mut line, || out.flush());
        if !read.map_err(|error| io::Error::new(error.kind(), at(number)(error)))? {
            break;
        }
        let line = &line[bom_len(&line)..];
        let split = line::split(line, unit, comma).map_err(at(number))?;
        if let Some((stamp, rest)) = split.filter(|(it, _)| !converter.is_no_date(it.ns)) {
            let time = (converter.convert(stamp.ns, stamp.digit_ns)).map_err(at(number))?;
            if json {
                text.extend(if converted == 0 { JSON_START } else { "," }.bytes());
                serde_json::to_writer(&mut text, &Entry { line: number, time })?;
            } else {
                push_line(&mut text, &time, rest, unit)?;
            }
            converted += 1;
        } else {
            if !matches!(line.trim_ascii_start(), [] | [b'#', ..]) {
                first_untimed.get_or_insert_with(|| (number, line::no_timestamp(line)));
                first_small = first_small.or(split.map(|(stamp, _)| (number, stamp)));
                untimed += 1;
            }
            if !json {
                text.extend(line.iter().chain(b"\n"));
            }
        }
        // Lines are held back until a timestamp is found, so an input with none gives only an error.
        if converted > 0 || untimed == 0 || text.len() > LONGEST_LINE {
            out.write_all(&text)?;
            text.clear();
        }
    }
    if let Some((number, refusal)) = first_untimed.as_ref().filter(|_| converted == 0) {
        // If every number was too small to be a date, the converter's error names the flag to change.
        if let Some((number, stamp)) = first_small {
            (converter.convert(stamp.ns, stamp.digit_ns)).map_err(at(number))?;
        }
        return Err(at(*number)(refusal));
    }
    if json {
        writeln!(out, "{}]}}", if converted == 0 { JSON_START } else { "" })?;
    }
    out.flush()?;
    Ok(first_untimed.map(|(number, _)| (untimed, number)))
}

/// Adds the line's number to a failure.
fn at<E: Display>(number: u64) -> impl Fn(E) -> io::Error {
    move |cause| io::Error::new(ErrorKind::InvalidData, format!("line {number}: {cause}"))
}

fn push_line(text: &mut Vec<u8>, time: &Converted, rest: &[u8], unit: Unit) -> io::Result<()> {
    let separator = rest.first().copied().unwrap_or(b' ');
    for ns in [time.estimate_ns, time.earliest_ns, time.latest_ns] {
        decimal::push(text, ns, unit as u32);
        text.push(separator);
    }
    write!(text, "{}", time.timeline)?;
    text.extend(rest.iter().chain(b"\n"));
    Ok(())
}
