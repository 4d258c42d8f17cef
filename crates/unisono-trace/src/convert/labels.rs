//! What launchers and loggers put before a line's date.

/// No label is longer.
const LONGEST: usize = 48;
const MOST: usize = 8;
const LEVELS: [&[u8]; 9] = [
    b"INFO",
    b"DEBUG",
    b"WARNING",
    b"WARN",
    b"ERROR",
    b"CRITICAL",
    b"FATAL",
    b"TRACE",
    b"USDT",
];
/// The first key of a structured line, if that holds its time.
const TIME_KEYS: [&[u8]; 5] = [
    b"{\"time\":",
    b"{\"timestamp\":",
    b"{\"@timestamp\":",
    b"{\"ts\":",
    b"time=",
];

#[derive(Clone, Copy, Debug, Default)]
pub struct Labels {
    /// Where a date would begin.
    pub length: usize,
    /// From `[rank3]:`, or from the `3:` of `srun --label`.
    pub rank: Option<u64>,
    /// What glog's letter says, if there is one.
    pub is_error: Option<bool>,
}

#[inline]
pub fn read(line: &[u8]) -> Labels {
    let (mut labels, mut rest) = (Labels::default(), line.trim_ascii_start());
    for _ in 0..MOST {
        let Some(after) = after_label(rest, &mut labels.rank) else {
            break;
        };
        rest = after.trim_ascii_start();
    }
    rest = rest
        .strip_prefix(b"[")
        .or(rest.strip_prefix(b"\""))
        .unwrap_or(rest);
    if let [
        letter @ (b'I' | b'W' | b'E' | b'F' | b'V' | b'C'),
        b'0'..=b'9',
        ..,
    ] = rest
    {
        (labels.is_error, rest) = (Some(b"EFC".contains(letter)), &rest[1..]);
    }
    Labels {
        length: line.len() - rest.len(),
        ..labels
    }
}

fn after_label<'a>(text: &'a [u8], rank: &mut Option<u64>) -> Option<&'a [u8]> {
    let number = |digits: &[u8]| str::from_utf8(digits).ok()?.parse().ok();
    let until =
        |end: u8| Some(text.split_at(text.iter().take(LONGEST).position(|&it| it == end)? + 1));
    let (label, rest) = match text {
        [b'\x1b', b'[', ..] => return Some(until(b'm')?.1),
        [b'0'..=b'9', ..] => {
            let (digits, rest) =
                text.split_at(text.iter().take_while(|it| it.is_ascii_digit()).count());
            let rest = rest.strip_prefix(b": ")?;
            *rank = number(digits);
            return Some(rest);
        }
        [b'[', ..] => until(b']')?,
        [b'(', ..] => until(b')')?,
        _ => {
            let rest = LEVELS
                .iter()
                .chain(&TIME_KEYS)
                .find_map(|it| text.strip_prefix(*it))?;
            return Some(rest.strip_prefix(b":").unwrap_or(rest));
        }
    };
    let inside = &label[1..label.len() - 1];
    // Brackets with a time of day hold the date itself.
    if inside.iter().filter(|&&it| it == b':').count() > 1 {
        return None;
    }
    *rank = inside.strip_prefix(b"rank").and_then(number).or(*rank);
    Some(rest.strip_prefix(b":").unwrap_or(rest))
}
