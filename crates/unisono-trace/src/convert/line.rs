//! Splits the input into lines.

use std::io::{self, BufRead, BufReader, Read};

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
            let end = memchr::memchr2(b'\r', b'\n', &buffer[from..]);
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
