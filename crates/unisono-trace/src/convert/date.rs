//! Dates as logs write them, and the instant that each stands for.

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};
use unisono_core::time::SECOND;

use crate::attribution::Converter;
use crate::decimal::{self, Number};

/// Each has its time of day here.
const FORMS: [&str; 8] = [
    "%Y-%m-%dT%H:%M:%S",
    "%Y-%m-%d %H:%M:%S",
    "%Y/%m/%d %H:%M:%S",
    "%m%d %H:%M:%S",
    "%Y%m%d %H:%M:%S",
    "%d/%b/%Y:%H:%M:%S",
    "%b %e %H:%M:%S",
    "%a %b %e %H:%M:%S",
];
/// No date is longer, with its fraction and its zone.
const LONGEST: usize = 64;
/// Every zone's offset is a multiple of a quarter of an hour, within these.
const QUARTER_S: i32 = 900;
const QUARTERS: [i32; 2] = [-12 * 4, 14 * 4];
/// The tz database's names for zones' times. Some stand for several offsets, so none is taken by itself.
const ABBREVIATIONS: &str = "ACDT ACST ADT AEDT AEST AKDT AKST AST AWST BST CAT CDT CEST CET CST EAT EDT EEST EET EST \
    HDT HKT HST IDT IST JST KST MDT MSK MST NDT NST NZDT NZST PDT PKT PST SAST SST WAT WEST WET WIB WIT WITA";

/// A date, which may lack its year and its zone.
#[derive(Clone, Copy, Debug)]
pub struct Date {
    year: Option<i16>,
    month: i8,
    day: i8,
    time: Time,
    fraction: Number,
    offset: Option<Offset>,
    abbreviation: Option<&'static str>,
}

/// The date at the start of `text`, and its length.
pub fn parse(text: &[u8]) -> Option<(Date, usize)> {
    let written = &text[..text.len().min(LONGEST)];
    let text = written.to_ascii_uppercase();
    let (read, length) = (text.contains(&b':').then_some(FORMS)?.iter())
        .find_map(|form| BrokenDownTime::parse_prefix(form, &text).ok())?;
    let (fraction, rest) = fraction(&text[length..])?;
    let (offset, mut rest) = offset(rest).map_or((None, rest), |(it, rest)| (Some(it), rest));
    let next = written[text.len() - rest.len()..]
        .strip_prefix(b" ")
        .filter(|_| offset.is_none());
    let word = next.and_then(|it| {
        it.split(|it| !it.is_ascii_alphanumeric() && *it != b'_')
            .next()
    });
    let abbreviation = word
        .filter(|it| it.len() <= 4)
        .and_then(|word| ABBREVIATIONS.split(' ').find(|it| it.as_bytes() == word));
    rest = &rest[abbreviation.map_or(0, |it| it.len() + 1)..];
    let mut year = read.year();
    // That of `date` and `dmesg -T` ends with its year.
    if read.weekday().is_some() {
        let (last, length) = BrokenDownTime::parse_prefix(" %Y", rest).ok()?;
        (year, rest) = (last.year(), &rest[length..]);
    }
    let date = Date {
        year,
        month: read.month()?,
        day: read.day()?,
        time: read.to_time().ok()?,
        fraction,
        offset,
        abbreviation,
    };
    // The time of day would be misread without these, and so would an offset in another form.
    let is_cut = matches!(
        rest,
        [b' ', b'A' | b'P', b'M']
            | [
                b' ',
                b'A' | b'P',
                b'M',
                b' ' | b',' | b';' | b']' | b'"',
                ..
            ]
    ) || matches!(
        rest,
        [b'+' | b'-' | b':', b'0'..=b'9', ..] | [b'0'..=b'9' | b'A'..=b'Z', ..]
    );
    (!is_cut).then_some((date, text.len() - rest.len()))
}

fn fraction(text: &[u8]) -> Option<(Number, &[u8])> {
    let [b'.' | b',', b'0'..=b'9', ..] = text else {
        return Some((decimal::parse(b"0", 9)?, text));
    };
    let count = (text[1..].iter().take_while(|it| it.is_ascii_digit())).count();
    let (digits, rest) = text[1..].split_at(count);
    Some((decimal::parse(&[b".", digits].concat(), 9)?, rest))
}

fn offset(text: &[u8]) -> Option<(Offset, &[u8])> {
    let spaced = text.strip_prefix(b" ").unwrap_or(text);
    let named = [b"UTC", b"GMT"].map(|name| spaced.strip_prefix(name));
    let named = (named.into_iter().flatten().next()).or(text.strip_prefix(b"Z"));
    let rest = named.unwrap_or(spaced);
    let parse = |form: &str, text: &[u8]| {
        let (read, length) = BrokenDownTime::parse_prefix(form, text).ok()?;
        let offset = read.offset().filter(|it| it.seconds() % QUARTER_S == 0)?;
        Some((offset, &rest[length..]))
    };
    // After a space, hours alone could be a number of the message, unless they are padded.
    let hours = rest
        .get(..3)
        .filter(|it| named.is_some() || spaced == text || it[1] == b'0');
    let stated =
        (parse("%:z", rest).or_else(|| parse("%z", rest))).or_else(|| parse("%:::z", hours?));
    let is_whole = |rest: &&[u8]| !rest.first().is_some_and(u8::is_ascii_alphanumeric);
    (stated.or(named.map(|rest| (Offset::UTC, rest)))).filter(|(_, rest)| is_whole(rest))
}

/// Supplies what a date leaves out, from the flags or else from the history.
#[derive(Clone, Debug, Default)]
pub struct Calendar {
    /// The zone of dates that state none.
    pub zone: Option<TimeZone>,
    /// The year of dates that state none.
    pub year: Option<i16>,
}

impl Calendar {
    /// The system clock's reading at `date`.
    pub(super) fn reading(&mut self, date: Date, converter: &Converter) -> Result<Number, String> {
        let years = match date.year.or(self.year) {
            Some(year) => vec![year],
            None => years(converter),
        };
        let readings = |zone: &TimeZone| {
            let mut all = Vec::from_iter(years.iter().flat_map(|&year| date.readings(year, zone)));
            all.dedup();
            all
        };
        let is_near = |ns: &i64| converter.is_near(*ns);
        let zone = match date.offset.map(TimeZone::fixed).or(self.zone.clone()) {
            Some(zone) => zone,
            None if date.abbreviation.is_some() => TimeZone::UTC,
            // Any other zone that fits could also be a log of another hour.
            None => {
                let [least, most] = QUARTERS;
                let offsets = (least..=most).flat_map(|it| Offset::from_seconds(it * QUARTER_S));
                let fits = |it: &Offset| readings(&TimeZone::fixed(*it)).iter().any(is_near);
                if !offsets.filter(fits).eq([Offset::UTC]) {
                    return Err("the date states no zone, and the history does not show it to be UTC; pass --zone, such as UTC or Europe/Berlin".into());
                }
                self.zone.insert(TimeZone::UTC).clone()
            }
        };
        let mut all = readings(&zone);
        if let Some(name) = date.abbreviation {
            let is_named = |at| zone.to_offset_info(at).abbreviation() == name;
            all.retain(|&ns| Timestamp::from_nanosecond(ns.into()).is_ok_and(is_named));
            if all.is_empty() {
                return Err(format!(
                    "the date is in {name}; pass the --zone that has that time then, such as Europe/Berlin for CET"
                ));
            }
        }
        let near = || Vec::from_iter(all.iter().copied().filter(is_near));
        let ns = match all[..] {
            [] => Err("there is no such date"),
            [only] => Ok(only),
            [.., last] => match near()[..] {
                [] => Ok(last),
                [only] => Ok(only),
                [one, .., other] if other - one < 86_400 * SECOND => Err(
                    "that time fits twice, since the zone changed its offset then; log with an offset, or in UTC",
                ),
                _ => Err("the date states no year, and several fit; pass --year"),
            },
        }?;
        Ok(Number {
            ns,
            ..date.fraction
        })
    }
}

/// Those that the history touches, in any zone.
fn years(converter: &Converter) -> Vec<i16> {
    const DAY: i64 = 86_400 * SECOND;
    let year =
        |ns: i64| Timestamp::from_nanosecond(ns.into()).map(|it| Offset::UTC.to_datetime(it));
    let ends = converter.extent().and_then(|it| {
        let (first, last) = (year(it.start() - DAY).ok()?, year(it.end() + DAY).ok()?);
        Some(first.year()..=last.year())
    });
    ends.into_iter().flatten().collect()
}

impl Date {
    /// The earlier and the later, which differ where the zone changes its offset.
    fn readings(self, year: i16, zone: &TimeZone) -> impl Iterator<Item = i64> {
        let day = jiff::civil::Date::new(year, self.month, self.day);
        let both = day.map(|day| zone.to_ambiguous_timestamp(day.to_datetime(self.time)));
        let instants = both.into_iter().flat_map(|it| [it.earlier(), it.later()]);
        let nanos = move |it: Timestamp| it.as_nanosecond() + i128::from(self.fraction.ns);
        (instants.flatten().map(nanos))
            .flat_map(i64::try_from)
            .filter(|ns| ns.unsigned_abs() < decimal::LIMIT)
    }
}
