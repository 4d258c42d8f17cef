//! One event, and where its fields of interest lie.

use std::ops::Range;

use anyhow::{Context, Result};

use super::json::{self, Stop};
use crate::decimal::{self, Number};
use crate::formats::work::{Place, Work};

/// Traces count in microseconds: ten to this power of nanoseconds.
pub const MICROSECOND_POWER: u32 = 3;

/// Ranges of an event's bytes. An absent field has an empty one.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    /// Just after the opening brace.
    pub inside: usize,
    pub ph: Range<usize>,
    pub ts: Range<usize>,
    pub dur: Range<usize>,
    pub pid: Range<usize>,
    pub tid: Range<usize>,
    pub id: Range<usize>,
    pub bind_id: Range<usize>,
    pub cat: Range<usize>,
    pub name: Range<usize>,
    pub args: Range<usize>,
}

impl Fields {
    /// The fields of the event at the start of `bytes`, and its end.
    #[inline]
    pub fn find(bytes: &[u8]) -> Result<(Self, usize), Stop> {
        let mut fields = Self {
            inside: json::expect(bytes, 0, b'{')?,
            ..Self::default()
        };
        let end = json::members(bytes, fields.inside, 1, |key, value| match key {
            b"ph" => fields.ph = value,
            b"ts" => fields.ts = value,
            b"dur" => fields.dur = value,
            b"pid" => fields.pid = value,
            b"tid" => fields.tid = value,
            b"id" => fields.id = value,
            b"bind_id" => fields.bind_id = value,
            b"cat" => fields.cat = value,
            b"name" => fields.name = value,
            b"args" => fields.args = value,
            _ => {}
        })?;
        Ok((fields, end))
    }
}

/// An event with the white space before it.
pub struct Event<'a> {
    pub bytes: &'a [u8],
    pub fields: Fields,
    /// Where `bytes` begins in the trace.
    pub offset: u64,
}

/// An event's start and end, in nanoseconds from its trace's base.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    pub start_ns: i64,
    /// None if the duration is absent, or negative: the mark of an event that never ended.
    pub end_ns: Option<i64>,
    /// How far the end may be from what is written: one unit of each number's last digit.
    pub digit_ns: i64,
}

impl Times {
    /// The start and the end, if there is one.
    #[inline]
    pub fn both(self) -> Option<[i64; 2]> {
        Some([self.start_ns, self.end_ns?])
    }
}

impl Event<'_> {
    /// A field's value, without quotes.
    #[inline]
    pub fn text(&self, field: &Range<usize>) -> &[u8] {
        json::unquoted(&self.bytes[field.clone()])
    }

    /// Metadata names a track. Its time, if it has one, means nothing.
    #[inline]
    pub fn is_metadata(&self) -> bool {
        self.text(&self.fields.ph) == b"M"
    }

    /// Where a key of `args` has its value.
    pub fn argument(&self, key: &str) -> Option<Range<usize>> {
        let args = Some(&self.fields.args).filter(|args| !args.is_empty())?;
        json::member(self.bytes, args.start, key)
    }

    #[inline]
    pub fn times(&self) -> Result<Option<Times>> {
        let Some(start) = self.number(&self.fields.ts, "ts")? else {
            return Ok(None);
        };
        let duration = (self.number(&self.fields.dur, "dur")?).filter(|it| it.ns >= 0);
        Ok(Some(Times {
            start_ns: start.ns,
            end_ns: duration.map(|it| start.ns + it.ns),
            digit_ns: (start.digit_ns).saturating_add(duration.map_or(0, |it| it.digit_ns)),
        }))
    }

    /// Shows it to `visit` as work that took these `times`.
    #[inline]
    pub fn as_work<T>(&self, times: [i64; 2], visit: impl FnOnce(&Work) -> T) -> T {
        let place = match self.text(&self.fields.cat) {
            b"kernel" | b"Kernel" => Place::Kernel,
            b"user_annotation" => Place::CpuRange,
            b"gpu_user_annotation" => Place::GpuRange,
            b"python_function" => Place::Python,
            _ => Place::Cpu,
        };
        // Looking for the key's text is far quicker than parsing, and most events lack it.
        let argument = |key: &str| {
            memchr::memmem::find(&self.bytes[self.fields.args.clone()], key.as_bytes())?;
            self.argument(key).map(|value| self.text(&value))
        };
        visit(&Work {
            name: self.text(&self.fields.name),
            place,
            times,
            process: 0,
            lane: self.text(&self.fields.tid),
            argument: &argument,
        })
    }

    /// Whether its `pid` is a process, and not the number of a GPU.
    #[inline]
    pub fn is_of_process(&self) -> bool {
        const ON_GPU: [&[u8]; 5] = [b"kernel", b"gpu_", b"mem", b"cuda_sync", b"cuda_profiler"];
        let category = self.text(&self.fields.cat);
        let is_it = |start: &[u8]| {
            (category.get(..start.len())).is_some_and(|own| own.eq_ignore_ascii_case(start))
        };
        matches!(self.text(&self.fields.ph), b"X" | b"B") && !ON_GPU.into_iter().any(is_it)
    }

    #[inline]
    fn number(&self, field: &Range<usize>, key: &str) -> Result<Option<Number>> {
        let text = self.text(field);
        if field.is_empty() || text == b"null" {
            return Ok(None);
        }
        let number = decimal::parse(text, MICROSECOND_POWER).with_context(|| {
            format!(
                "`{key}` at byte {} is {:?}, but must be microseconds, and before the year 2116",
                self.offset.wrapping_add(field.start as u64),
                String::from_utf8_lossy(&text[..text.len().min(40)])
            )
        })?;
        Ok(Some(number))
    }
}
