//! Text that may come from a file, a file's name or a peer, made fit to show.
//!
//! Each function may be applied again to its own result, and then changes nothing.

use std::fmt::{Display, Write};
use std::io::{self, Write as _};

/// In characters. A host's name and any usual path fit.
const LONGEST_WORD: usize = 400;
const LONGEST_LINE: usize = 2000;
const KEY_DIGITS: usize = 64;
/// A Git commit's id is shown. Any more digits may be most of a damaged key.
const MOST_DIGITS_SHOWN: usize = 40;

/// Shows `message` as one [`line()`] on standard error. It is one write, since a launcher merges the
/// output of many tasks.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("unisono: {}\n", line(message)).as_bytes());
}

/// The length in bytes of the UTF-8 byte-order mark at the start of `text`, or 0 if it has none.
pub fn bom_len(text: impl AsRef<[u8]>) -> usize {
    const BOM: &[u8] = "\u{feff}".as_bytes();
    usize::from(text.as_ref().starts_with(BOM)) * BOM.len()
}

/// One line of limited length, with nothing that a terminal acts on, and without any key.
/// Messages end with what to do, so it is the middle that is cut out.
pub fn line(text: impl Display) -> String {
    let text = escape(&hide_keys(&text.to_string()), |_| false);
    let words = Vec::from_iter(text.split(' ').map(|word| shorten(word, LONGEST_WORD)));
    shorten(&words.join(" "), LONGEST_LINE)
}

/// Escapes what a terminal acts on, but for line ends. Users' text in it still needs [`line`].
pub fn lines(text: impl Display) -> String {
    escape(&text.to_string(), |character| character == '\n')
}

/// The same JSON value, with escapes for the characters that JSON allows and a terminal acts on.
/// `text` has no white space between its tokens.
pub fn json(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match is_unsafe(character) {
            true => _ = write!(escaped, "\\u{:04x}", u32::from(character)),
            false => escaped.push(character),
        }
    }
    escaped
}

/// At most `room` characters, of which one stands for the middle.
pub fn shorten(text: &str, room: usize) -> String {
    let count = text.chars().count();
    if count <= room {
        return text.into();
    }
    let head = text.chars().take(room / 2);
    let tail = text.chars().skip(count - room.saturating_sub(1) / 2);
    head.chain(['…']).chain(tail).collect()
}

/// The first `most` items, and how many more there are.
pub fn listed(items: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown = Vec::from_iter(items.by_ref().take(most).map(|it| it.to_string())).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Whether the text has as many hexadecimal digits in a row as a cluster's key.
pub fn holds_key(text: impl AsRef<[u8]>) -> bool {
    let mut runs = text.as_ref().split(|byte| !byte.is_ascii_hexdigit());
    runs.any(|run| run.len() >= KEY_DIGITS)
}

fn hide_keys(text: &str) -> String {
    let is_other = |character: char| !character.is_ascii_hexdigit();
    let mut shown = String::with_capacity(text.len());
    for part in text.split_inclusive(is_other) {
        match part.trim_end_matches(is_other).len() {
            ..=MOST_DIGITS_SHOWN => shown += part,
            digits => _ = write!(shown, "<{digits} hidden digits>{}", &part[digits..]),
        }
    }
    shown
}

fn escape(text: &str, is_kept: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match is_unsafe(character) && !is_kept(character) {
            true => escaped.extend(character.escape_default()),
            false => escaped.push(character),
        }
    }
    escaped
}

/// Controls, line separators, what reorders a line or cannot be seen, and what XML forbids.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{a0}'
                | '\u{61c}'
                | '\u{200b}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{2069}'
                | '\u{feff}'
                | '\u{fffe}'
                | '\u{ffff}'
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_steers_the_terminal_or_begins_a_line() {
        let text = "a\x1b[2J\u{9b}\x7f\r\n\u{202e}b\u{2028} µs ±é";
        let escaped = r"a\u{1b}[2J\u{9b}\u{7f}\r\n\u{202e}b\u{2028} µs ±é";
        assert_eq!(line(text), escaped);
        assert_eq!(line(escaped), escaped);
        assert_eq!(lines(text), escaped.replace(r"\n", "\n"));
        assert_eq!(json("\"\u{9b}\u{202e}é\""), r#""\u009b\u202eé""#);
    }

    #[test]
    fn a_long_message_keeps_its_cause_and_its_fix() {
        let word = "é".repeat(100_000);
        let shown = line(format!("{word}: unknown field {word}; delete it"));
        assert!(shown.contains("é: unknown field é") && shown.ends_with("é; delete it"));
        assert!(shown.chars().count() < 1000);

        let shown = line(format!("file: {}; delete it", "x \x1b".repeat(100_000)));
        assert!(shown.starts_with("file: x") && shown.ends_with("; delete it"));
        assert_eq!(shown.chars().count(), LONGEST_LINE);
        assert_eq!(line(&shown), shown);
    }

    #[test]
    fn a_key_is_hidden_but_other_ids_are_not() {
        let key = "0123456789abcDEF".repeat(4);
        assert_eq!(line(format!("é{key}é")), "é<64 hidden digits>é");
        assert_eq!(line(&key[3..]), "<61 hidden digits>");
        let path = format!("/builds/{}/1798259740501987000.json", &key[..40]);
        assert_eq!(line(&path), path);
        assert!(holds_key(format!("rack={key}")) && !holds_key(&key[1..]));
    }
}
