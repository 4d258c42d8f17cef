//! Reads a record, a step at a time.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::format::{End, FORMAT, Header, Line, Step, VERSION};

const LONGEST_LINE: u64 = 64 << 20;

#[derive(Deserialize)]
struct Versioned {
    format: String,
    version: u32,
}

/// A record that is being read.
pub struct Reader<R> {
    input: R,
    text: Vec<u8>,
    line: u64,
    /// Missing, after the last step, if the record was cut off.
    pub end: Option<End>,
}

impl<R: BufRead> Reader<R> {
    /// Reads the header.
    pub fn open(input: R) -> Result<(Self, Header)> {
        let mut reader = Self {
            input,
            text: Vec::new(),
            line: 0,
            end: None,
        };
        reader.advance()?;
        // The version is checked first, since a later one may have another header.
        let Versioned { version, .. } = reader
            .parse()
            .ok()
            .filter(|header: &Versioned| header.format == FORMAT)
            .context("line 1 is not a record's whole header; pass a file that `unisono run --record` wrote")?;
        ensure!(
            version == VERSION,
            "line 1: the record has version {version}, but this release reads version {VERSION}; use the release that wrote it"
        );
        let header = reader.parse()?;
        Ok((reader, header))
    }

    /// Nothing at the end of the record, or where it was cut off.
    pub fn next_step(&mut self) -> Result<Option<Step>> {
        while self.advance()? {
            let line: Line = match self.parse() {
                Err(_) if !self.text.ends_with(b"\n") => break,
                line => line?,
            };
            ensure!(
                self.end.is_none(),
                "line {} follows the record's end; keep each record in a file of its own",
                self.line
            );
            self.end = line.end;
            if line.step.is_some() {
                return Ok(line.step);
            }
        }
        Ok(None)
    }

    /// Moves to the next line that is not blank, if there is one.
    fn advance(&mut self) -> Result<bool> {
        loop {
            self.text.clear();
            self.line += 1;
            let length = (&mut self.input)
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut self.text)?;
            ensure!(
                (length as u64) < LONGEST_LINE,
                "line {} is longer than the limit of 64 MiB; delete it",
                self.line
            );
            if length == 0 || !self.text.trim_ascii().is_empty() {
                return Ok(length > 0);
            }
        }
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(self.text.trim_ascii_end()).map_err(|error| {
            let cause = error.to_string().replace(" at line 1 column", " at column");
            anyhow!(
                "line {} is damaged ({cause}); delete it, and the rest replays with a gap",
                self.line
            )
        })
    }
}
