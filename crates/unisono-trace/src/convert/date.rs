//! Dates as logs write them, and the instant that each stands for.

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};
use unisono_core::time::SECOND;

use crate::attribution::Coverage;
use crate::decimal::{self, Number};

/// Each has its time of day here.
const FORMS: [&str; 9] = [
    "%Y-%m-%dT%H:%M:%S",
    "%Y-%m-%d %H:%M:%S",
    "%Y/%m/%d %H:%M:%S",
    "%m%d %H:%M:%S",
    "%Y%m%d %H:%M:%S",
    "%m-%d %H:%M:%S",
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

/// A date up to its minute. It may lack its year and its zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Minute {
    year: Option<i16>,
    month: i8,
    day: i8,
    time: Time,
    offset: Option<Offset>,
    abbreviation: Option<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub struct Date {
    minute: Minute,
    seconds: Number,
}

/// The lines of a log mostly begin with the same minute, so it remembers the last.
#[derive(Clone, Debug, Default)]
pub struct Parser {
    text: Vec<u8>,
    /// With whether it has a weekday.
    minute: Option<(Minute, bool)>,
}

impl Parser {
    /// The date at the start of `text`, and its length.
    pub fn parse(&mut self, text: &[u8]) -> Option<(Date, usize)> {
        let written = &text[..text.len().min(LONGEST)];
        // A web server puts a colon before the hour too.
        let is_seconds = |&at: &usize| {
            let two_digits = |at: usize| {
                written
                    .get(at..at + 2)
                    .is_some_and(|it| it.iter().all(u8::is_ascii_digit))
            };
            let is_part = |at: usize| written.get(at - 1) == Some(&b':') && two_digits(at);
            is_part(at) && is_part(at - 3) && !is_part(at + 3)
        };
        let seconds_at = (4..LONGEST / 2).find(is_seconds)?;
        let mut capitals = [0; LONGEST];
        let text = &mut capitals[..written.len()];
        text.copy_from_slice(written);
        text.make_ascii_uppercase();
        if self.text != text[..seconds_at] {
            text[..seconds_at].clone_into(&mut self.text);
            self.minute = minute(&text[..seconds_at + 2]);
        }
        finish(self.minute?, written, text, seconds_at)
    }
}

fn minute(text: &[u8]) -> Option<(Minute, bool)> {
    // PyTorch does not pad the month, so `101` is the first of January.
    let padded = [b"0", text].concat();
    let text = if text.get(3) == Some(&b' ') && text[0].is_ascii_digit() {
        &padded
    } else {
        text
    };
    let read = FORMS
        .iter()
        .find_map(|form| BrokenDownTime::parse(form, text).ok())?;
    let minute = Minute {
        year: read.year(),
        month: read.month()?,
        day: read.day()?,
        time: Time::new(read.hour()?, read.minute()?, 0, 0).ok()?,
        offset: None,
        abbreviation: None,
    };
    Some((minute, read.weekday().is_some()))
}

/// Reads on from the seconds. `text` is what is `written`, in capitals.
fn finish(
    (minute, has_weekday): (Minute, bool),
    written: &[u8],
    text: &[u8],
    seconds_at: usize,
) -> Option<(Date, usize)> {
    let (seconds, rest) = seconds(&text[seconds_at..])?;
    let (offset, mut rest) = offset(rest).map_or((None, rest), |(it, rest)| (Some(it), rest));
    let next = written[text.len() - rest.len()..]
        .strip_prefix(b" ")
        .filter(|_| offset.is_none());
    let word = next.and_then(|it| {
        it.split(|it| !it.is_ascii_alphanumeric() && *it != b'_')
            .next()
    });
    let abbreviation = word
        .filter(|it| (3..=4).contains(&it.len()) && b"TKAB".contains(&it[it.len() - 1]))
        .and_then(|word| ABBREVIATIONS.split(' ').find(|it| it.as_bytes() == word));
    rest = &rest[abbreviation.map_or(0, |it| it.len() + 1)..];
    let mut year = minute.year;
    // That of `date` and `dmesg -T` ends with its year.
    if has_weekday {
        let (last, length) = BrokenDownTime::parse_prefix(" %Y", rest).ok()?;
        (year, rest) = (last.year(), &rest[length..]);
    }
    let minute = Minute {
        year,
        offset,
        abbreviation,
        ..minute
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
    (!is_cut).then_some((Date { minute, seconds }, text.len() - rest.len()))
}

/// Two digits, and any fraction. A leap second is taken for the one before, as the system clock shows it.
fn seconds(text: &[u8]) -> Option<(Number, &[u8])> {
    let whole = i64::from((text[0] - b'0') * 10 + text[1] - b'0');
    let fraction = match &text[2..] {
        [mark @ (b'.' | b','), rest @ ..] => {
            match rest.split_at(rest.iter().take_while(|it| it.is_ascii_digit()).count()) {
                // A number with a point is a column of its own.
                (_, [b'.', b'0'..=b'9', ..]) if *mark == b',' => &[],
                (digits, _) => digits,
            }
        }
        _ => &[],
    };
    let mut number = Number {
        ns: whole.min(59) * SECOND,
        digit_ns: SECOND,
    };
    for digit in fraction.iter().take(9) {
        number.digit_ns /= 10;
        number.ns += i64::from(digit - b'0') * number.digit_ns;
    }
    (whole <= 60).then(|| {
        (
            number,
            &text[2 + fraction.len() + usize::from(!fraction.is_empty())..],
        )
    })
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
        || (parse("%:z", rest).or_else(|| parse("%z", rest))).or_else(|| parse("%:::z", hours?));
    let stated = matches!(rest, [b'+' | b'-', ..]).then(stated).flatten();
    let is_whole = |rest: &&[u8]| !rest.first().is_some_and(u8::is_ascii_alphanumeric);
    (stated.or(named.map(|rest| (Offset::UTC, rest)))).filter(|(_, rest)| is_whole(rest))
}

/// Supplies what a date leaves out, from the flags or else from the history.
#[derive(Clone, Debug, Default)]
pub struct Calendar {
    zone: Option<TimeZone>,
    year: Option<i16>,
    /// The last minute, and the reading at its start.
    last: Option<(Minute, i64)>,
}

impl Calendar {
    /// With the zone and the year of dates that state none.
    pub fn new(zone: Option<TimeZone>, year: Option<i16>) -> Self {
        Self {
            zone,
            year,
            last: None,
        }
    }

    /// The system clock's reading at `date`.
    pub(crate) fn reading(&mut self, date: Date, clocks: &impl Coverage) -> Result<Number, String> {
        let start_ns = match self.last {
            Some((minute, ns)) if minute == date.minute => ns,
            _ => self.start_ns(date.minute, clocks)?,
        };
        self.last = Some((date.minute, start_ns));
        Ok(Number {
            ns: start_ns + date.seconds.ns,
            ..date.seconds
        })
    }

    fn start_ns(&mut self, date: Minute, clocks: &impl Coverage) -> Result<i64, String> {
        let years = match date.year.or(self.year) {
            Some(year) => vec![year],
            None => years(clocks),
        };
        let readings = |zone: &TimeZone| {
            let mut all = Vec::from_iter(years.iter().flat_map(|&year| date.readings(year, zone)));
            all.dedup();
            all
        };
        let is_near = |ns: &i64| {
            [0, 30, 60]
                .iter()
                .any(|it| clocks.is_near(ns + it * SECOND))
        };
        let zone = match date.offset.map(TimeZone::fixed).or(self.zone.clone()) {
            Some(zone) => zone,
            None if date.abbreviation.is_some() => TimeZone::UTC,
            // Any other zone that fits could also be a log of another hour.
            None => {
                let [least, most] = QUARTERS;
                let offsets = (least..=most).flat_map(|it| Offset::from_seconds(it * QUARTER_S));
                let fits = |it: &Offset| readings(&TimeZone::fixed(*it)).iter().any(is_near);
                if !offsets.filter(fits).eq([Offset::UTC]) {
                    return Err("the date states no zone, and the history does not show it to be UTC; check that the history covers it, and pass --zone, such as UTC or Europe/Berlin".into());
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
        Ok(match all[..] {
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
        }?)
    }
}

/// Those that the history touches, in any zone.
fn years(clocks: &impl Coverage) -> Vec<i16> {
    const DAY: i64 = 86_400 * SECOND;
    let year =
        |ns: i64| Timestamp::from_nanosecond(ns.into()).map(|it| Offset::UTC.to_datetime(it));
    let ends = clocks.extent().and_then(|it| {
        let (first, last) = (year(it.start() - DAY).ok()?, year(it.end() + DAY).ok()?);
        Some(first.year()..=last.year())
    });
    ends.into_iter().flatten().collect()
}

impl Minute {
    /// The earlier and the later, which differ where the zone changes its offset.
    fn readings(self, year: i16, zone: &TimeZone) -> impl Iterator<Item = i64> {
        let day = jiff::civil::Date::new(year, self.month, self.day);
        let both = day.map(|day| zone.to_ambiguous_timestamp(day.to_datetime(self.time)));
        let instants = both.into_iter().flat_map(|it| [it.earlier(), it.later()]);
        (instants.flatten().map(|it| it.as_nanosecond()))
            .flat_map(i64::try_from)
            .filter(|ns| ns.unsigned_abs() < decimal::LIMIT)
    }
}
