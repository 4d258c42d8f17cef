//! Orders any number of rows in fixed memory, by merging sorted runs from temporary files.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use itertools::{Either, Itertools};
use unisono_daemon::record::format::Direction;

const RUN_LENGTH: usize = if cfg!(test) { 100 } else { 1 << 21 };

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub here: i64,
    pub there: i64,
    pub direction: Direction,
}

impl Row {
    fn write(self, output: &mut impl Write) -> io::Result<()> {
        output.write_all(
            [self.here, self.there, self.direction as i64]
                .map(i64::to_ne_bytes)
                .as_flattened(),
        )
    }

    fn read(input: &mut impl Read) -> io::Result<Self> {
        let mut words = [[0; 8]; 3];
        input.read_exact(words.as_flattened_mut())?;
        let [here, there, direction] = words.map(i64::from_ne_bytes);
        let direction = if direction == Direction::Ab as i64 {
            Direction::Ab
        } else {
            Direction::Ba
        };
        Ok(Self {
            here,
            there,
            direction,
        })
    }
}

#[derive(Default)]
pub struct Sorter {
    rows: Vec<Row>,
    runs: Vec<File>,
}

impl Sorter {
    pub fn push(&mut self, row: Row) -> Result<()> {
        if self.rows.len() == RUN_LENGTH {
            self.spill().context(
                "cannot sort the rows in a temporary file; point TMPDIR at a disk with room",
            )?;
        }
        self.rows.push(row);
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        self.rows.sort_unstable();
        let mut output = BufWriter::new(tempfile::tempfile()?);
        self.rows
            .drain(..)
            .try_for_each(|row| row.write(&mut output))?;
        let mut file = output.into_inner()?;
        file.rewind()?;
        self.runs.push(file);
        Ok(())
    }

    pub fn finish(mut self) -> impl Iterator<Item = io::Result<Row>> {
        self.rows.sort_unstable();
        let spilled = self.runs.into_iter().map(|file| {
            let mut input = BufReader::new(file);
            Either::Left((0..RUN_LENGTH).map(move |_| Row::read(&mut input)))
        });
        // An error sorts first, so it is met at once.
        spilled
            .chain([Either::Right(self.rows.into_iter().map(Ok))])
            .kmerge_by(|one: &io::Result<Row>, other: &io::Result<Row>| {
                one.as_ref().ok() < other.as_ref().ok()
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spilled_runs_merge_in_order() {
        let row = |here: i64| Row {
            here,
            there: -here,
            direction: [Direction::Ab, Direction::Ba][here as usize % 2],
        };
        let mut sorter = Sorter::default();
        (0..1009).for_each(|index| sorter.push(row(index * 373 % 1009)).unwrap());
        assert_eq!(sorter.runs.len(), 10);
        assert!(sorter.finish().map(Result::unwrap).eq((0..1009).map(row)));
    }
}
