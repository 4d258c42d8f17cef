//! Slurm's host lists, such as `head,rack[1-2]gpu[001-004,009]`.

use anyhow::{Context, Result, bail, ensure};
use itertools::{Either, Itertools};
use unisono_core::LONGEST_NAME;
use unisono_core::roster::MAX_HOSTS;

const FORMS: &str =
    "write `name`, `name=address`, `name=address:port` or a host list such as `gpu[001-128]`";

/// Numbers from one to the other, in either direction.
#[derive(Clone, Copy, Debug)]
struct Range {
    first: u64,
    last: u64,
    /// That of the lower one as written, zeros included.
    width: usize,
}

/// Some text, and then one number of the ranges, if there are any.
#[derive(Debug)]
struct Part<'a> {
    text: &'a str,
    ranges: Vec<Range>,
}

/// The names, in order and each once. Its limits are checked before any name is made.
pub fn expand(list: &str) -> Result<Vec<String>> {
    let patterns = parse(list)?;
    let count = |parts: &Vec<Part>| parts.iter().map(Part::count).fold(1, u64::saturating_mul);
    ensure!(
        patterns.iter().map(count).fold(0, u64::saturating_add) <= MAX_HOSTS as u64,
        "a cluster has at most {MAX_HOSTS} hosts"
    );
    ensure!(
        (patterns.iter()).all(|parts| parts.iter().map(Part::width).sum::<usize>() <= LONGEST_NAME),
        "a host's name has at most {LONGEST_NAME} characters"
    );
    let names = patterns.iter().flat_map(|parts| {
        let spellings = parts.iter().map(Part::spellings).multi_cartesian_product();
        spellings.map(|pieces| pieces.concat())
    });
    Ok(names.unique().collect())
}

/// Refuses `g[5-1]` in new entries, as Slurm does. In a stored configuration it counts down.
pub fn check_ranges(entries: &[String]) -> Result<()> {
    for entry in entries {
        let list = entry.split_whitespace().next().unwrap_or_default();
        let parts = parse(list).into_iter().flatten().flatten();
        let mut ranges = parts.flat_map(|part| part.ranges);
        if let Some(Range { first, last, width }) = ranges.find(|it| it.first > it.last) {
            let [first, last] = [first, last].map(|number| format!("{number:0width$}"));
            bail!("host {entry:?}: the range {first}-{last} runs backward; write {last}-{first}");
        }
    }
    Ok(())
}

/// The parts of each item of the list.
fn parse(list: &str) -> Result<Vec<Vec<Part<'_>>>> {
    let (mut patterns, mut parts, mut rest) = (Vec::new(), Vec::new(), list);
    loop {
        let (text, after) = rest.split_at(rest.find([',', '[']).unwrap_or(rest.len()));
        if let Some(inside) = after.strip_prefix('[') {
            let (ranges, after) = inside.split_once(']').context(FORMS)?;
            let ranges = ranges.split(',').map(Range::parse).try_collect()?;
            parts.push(Part { text, ranges });
            rest = after;
            continue;
        }
        ensure!(!text.is_empty() || !parts.is_empty(), FORMS);
        let ranges = Vec::new();
        parts.push(Part { text, ranges });
        patterns.push(std::mem::take(&mut parts));
        match after.strip_prefix(',') {
            Some(after) => rest = after,
            None => return Ok(patterns),
        }
    }
}

impl Range {
    fn parse(text: &str) -> Result<Self> {
        let ends = text.split_once('-').unwrap_or((text, text));
        let number = |digits: &str| {
            let is_plain = digits.len() <= LONGEST_NAME && !digits.starts_with('+');
            digits.parse().ok().filter(|_| is_plain).context(FORMS)
        };
        let (first, last): (u64, u64) = (number(ends.0)?, number(ends.1)?);
        let width = if first <= last { ends.0 } else { ends.1 }.len();
        Ok(Self { first, last, width })
    }

    fn spellings(self) -> impl Iterator<Item = String> {
        let Self { first, last, width } = self;
        let ascending = first.min(last)..=first.max(last);
        let numbers = match first <= last {
            true => Either::Left(ascending),
            false => Either::Right(ascending.rev()),
        };
        numbers.map(move |number| format!("{number:0width$}"))
    }
}

impl Part<'_> {
    fn count(&self) -> u64 {
        let sizes = (self.ranges.iter()).map(|it| it.first.abs_diff(it.last).saturating_add(1));
        sizes.fold(0, u64::saturating_add).max(1)
    }

    fn width(&self) -> usize {
        self.text.len() + self.ranges.iter().map(|it| it.width).max().unwrap_or(0)
    }

    fn spellings(&self) -> Vec<String> {
        let numbers = self.ranges.iter().flat_map(|range| range.spellings());
        let none = self.ranges.is_empty().then(String::new);
        let spelled = |number| format!("{}{number}", self.text);
        numbers.chain(none).map(spelled).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_expands_in_order_and_keeps_its_zeros() {
        for (list, expected) in [
            ("g[098-101]", "g098 g099 g100 g101"),
            ("g[7,0099-0100,12-13]x", "g7x g0099x g0100x g12x g13x"),
            ("r[0-1]n[09-10]", "r0n09 r0n10 r1n09 r1n10"),
            ("b,shelf_[1-2],b", "b shelf_1 shelf_2"),
            ("g[10-08]", "g10 g09 g08"),
        ] {
            assert_eq!(expand(list).unwrap().join(" "), expected);
        }
        assert_eq!(expand("n[00001-10000]").unwrap().len(), 10_000);
    }

    #[test]
    fn an_absurd_list_is_refused_before_it_is_expanded() {
        for (list, cause) in [
            ("n[1-4000000000]".into(), "65536 hosts"),
            ("[1-999]".repeat(7), "65536 hosts"),
            (format!("n[{}1-2]", "0".repeat(70_000)), "host list"),
            ("n".repeat(70_000) + "[1-65536]", "253 characters"),
            ("[1]".repeat(1_000_000), "253 characters"),
        ] {
            let refusal = expand(&list).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
