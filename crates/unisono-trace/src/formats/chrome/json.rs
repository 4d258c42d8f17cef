//! Finds where JSON values begin and end, and builds nothing.
//!
//! The structure is checked. Strings and bare words are not, since profilers write `inf` and raw bytes.

use std::ops::Range;

/// How deep arrays and objects may nest in an event or a top-level field.
pub const DEEPEST: u32 = 128;

/// Why a value has no end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The bytes ran out.
    More,
    /// The byte at this offset cannot stand there.
    Unexpected(usize),
    TooDeep(usize),
}

const IS_WORD: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 256 {
        table[byte] =
            matches!(byte as u8, b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'+' | b'-' | b'.');
        byte += 1;
    }
    table
};

/// The first byte from `at` on that is not white space, and its offset.
#[inline(always)]
pub fn token(bytes: &[u8], mut at: usize) -> Result<(u8, usize), Stop> {
    loop {
        match *bytes.get(at).ok_or(Stop::More)? {
            b' ' | b'\n' | b'\r' | b'\t' => at += 1,
            byte => return Ok((byte, at)),
        }
    }
}

/// The offset after the next token, which must be `wanted`.
#[inline(always)]
pub fn expect(bytes: &[u8], at: usize, wanted: u8) -> Result<usize, Stop> {
    match token(bytes, at)? {
        (byte, at) if byte == wanted => Ok(at + 1),
        (_, at) => Err(Stop::Unexpected(at)),
    }
}

/// The offset after the closing quote of the string whose text starts at `at`.
#[inline(always)]
fn string_end(bytes: &[u8], mut at: usize) -> Result<usize, Stop> {
    const ONES: u64 = u64::MAX / 255;
    loop {
        // Most strings are too short to repay a call of `memchr`, so look at a word at a time.
        while let Some(word) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
            let zeros_after = |byte: u8| {
                let difference = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
                difference.wrapping_sub(ONES) & !difference & (ONES << 7)
            };
            let found = zeros_after(b'"') | zeros_after(b'\\');
            at += found.trailing_zeros() as usize / 8;
            if found != 0 {
                break;
            }
        }
        match *bytes.get(at).ok_or(Stop::More)? {
            b'"' => return Ok(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

/// The text of the next key, and the offset after its colon.
#[inline(always)]
pub fn key(bytes: &[u8], at: usize) -> Result<(Range<usize>, usize), Stop> {
    let start = expect(bytes, at, b'"')?;
    let end = string_end(bytes, start)?;
    Ok((start..end - 1, expect(bytes, end, b':')?))
}

/// The next value, which lies `depth` levels deep.
#[inline(always)]
pub fn value(bytes: &[u8], at: usize, depth: u32) -> Result<Range<usize>, Stop> {
    let (first, start) = token(bytes, at)?;
    let end = match first {
        b'"' => string_end(bytes, start + 1)?,
        b'{' | b'[' => container_end(bytes, start, depth + 1)?,
        _ if IS_WORD[usize::from(first)] => {
            let mut end = start + 1;
            while IS_WORD[usize::from(*bytes.get(end).ok_or(Stop::More)?)] {
                end += 1;
            }
            end
        }
        _ => return Err(Stop::Unexpected(start)),
    };
    Ok(start..end)
}

fn container_end(bytes: &[u8], start: usize, depth: u32) -> Result<usize, Stop> {
    if depth > DEEPEST {
        return Err(Stop::TooDeep(start));
    }
    if bytes[start] == b'{' {
        return members(bytes, start + 1, depth, |_, _| {});
    }
    let mut at = match token(bytes, start + 1)? {
        (b']', at) => return Ok(at + 1),
        (_, at) => at,
    };
    loop {
        match token(bytes, value(bytes, at, depth)?.end)? {
            (b',', comma) => at = comma + 1,
            (b']', end) => return Ok(end + 1),
            (_, other) => return Err(Stop::Unexpected(other)),
        }
    }
}

/// Visits each key and value of the object whose brace stands before `at`, and gives its end.
#[inline(always)]
pub fn members(
    bytes: &[u8],
    at: usize,
    depth: u32,
    mut visit: impl FnMut(&[u8], Range<usize>),
) -> Result<usize, Stop> {
    let mut at = match token(bytes, at)? {
        (b'}', at) => return Ok(at + 1),
        (_, at) => at,
    };
    loop {
        let (key, after) = key(bytes, at)?;
        let value = value(bytes, after, depth)?;
        let next = token(bytes, value.end)?;
        visit(&bytes[key], value);
        match next {
            (b',', comma) => at = comma + 1,
            (b'}', end) => return Ok(end + 1),
            (_, other) => return Err(Stop::Unexpected(other)),
        }
    }
}

/// Where `wanted` has its value, if the value at `start` is an object with that key.
pub fn member(bytes: &[u8], start: usize, wanted: &str) -> Option<Range<usize>> {
    let mut found = None;
    let visit = |key: &[u8], value| {
        if key == wanted.as_bytes() {
            found = Some(value);
        }
    };
    members(bytes, expect(bytes, start, b'{').ok()?, 0, visit).ok()?;
    found
}

/// A value without its quotes, if it has any. Escapes stay as they are.
#[inline]
pub fn unquoted(value: &[u8]) -> &[u8] {
    match value {
        [b'"', text @ .., b'"'] => text,
        other => other,
    }
}
