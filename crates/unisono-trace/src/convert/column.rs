//! Finds a named column in a table with commas, tabs or semicolons, and leaves all else as it is written.

use std::ops::Range;

const SEPARATORS: [u8; 3] = *b",\t;";

#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub separator: u8,
    index: usize,
    /// How many the header has.
    count: usize,
}

/// Follows a row's quotes. Only one at the start of a field opens anything.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quotes {
    pub are_open: bool,
    is_in_text: bool,
}

impl Quotes {
    pub fn pass(&mut self, byte: u8) {
        match byte {
            b'"' if !self.is_in_text => self.are_open = !self.are_open,
            _ if self.are_open || byte == b' ' => {}
            _ => self.is_in_text = !SEPARATORS.contains(&byte),
        }
    }
}

fn fields(row: &[u8], separator: u8) -> impl Iterator<Item = Range<usize>> {
    let (mut quotes, mut start) = (Quotes::default(), 0);
    let parts = row.split(move |&byte| {
        quotes.pass(byte);
        byte == separator && !quotes.are_open
    });
    parts.map(move |part| {
        start += part.len() + 1;
        start - part.len() - 1..start - 1
    })
}

/// A field without its quotes and the spaces around it.
pub fn unquoted(field: &[u8]) -> &[u8] {
    match field.trim_ascii() {
        [b'"', text @ .., b'"'] => text.trim_ascii(),
        text => text,
    }
}

impl Column {
    pub fn find(header: &[u8], name: &str) -> Result<Self, String> {
        let is_it = |at: Range<usize>| unquoted(&header[at]).eq_ignore_ascii_case(name.as_bytes());
        let found = SEPARATORS.into_iter().find_map(|separator| {
            let mut all = fields(header, separator).enumerate();
            let (index, _) = all.find(|(_, at)| is_it(at.clone()))?;
            let count = fields(header, separator).count();
            Some((
                Self {
                    separator,
                    index,
                    count,
                },
                all.any(|(_, at)| is_it(at)),
            ))
        });
        match found {
            Some((column, false)) => Ok(column),
            Some(_) => Err(format!("two columns are called {name:?}; rename one")),
            None => Err(format!(
                "the header {:?} has no column {name:?}; pass --column with one of its names",
                String::from_utf8_lossy(header)
            )),
        }
    }

    /// Where a row has its field.
    pub fn of(self, row: &[u8]) -> Result<Range<usize>, &'static str> {
        // An unquoted separator may have cut the time in two, or moved it.
        if fields(row, self.separator)
            .skip(self.count)
            .any(|at| !unquoted(&row[at]).is_empty())
        {
            return Err(
                "it has more columns than the header; put quotes around a field that holds the separator",
            );
        }
        (fields(row, self.separator).nth(self.index)).ok_or("it has fewer columns than the header")
    }
}
