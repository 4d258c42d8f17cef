//! Past publications, which conversions draw on.

use std::iter;

use crate::curve::Curve;
use crate::fit::{AdapterFit, DeviceFit, Fit, SystemSample};
use crate::page::{ENTRIES, Field, MAX_DEVICES, Page, layout};
use crate::record::Record;
use crate::{Error, Time};

// Word offsets in an entry, after its number.
const FROM: usize = 0;
const SYSTEM: usize = 1;
const SYSTEM_NS: usize = SYSTEM + 1;
const TIMELINE: usize = 5;
const FIT: usize = 6;
const CURVE: usize = 16;
const ADAPTER: usize = 25;
const IDENTITY: usize = 36;
const NAMESPACE_OFFSET: usize = 37;
const LAST_DEVICE: usize = 38;
const DEVICES: usize = 39;
const STEADY_FROM: usize = 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Entry {
    /// The entry supersedes older ones from this tick on.
    pub from: u64,
    pub system: SystemSample,
    pub timeline: u64,
    /// Expires at once in the entry that marks a withdrawal.
    pub fit: Fit,
    pub curve: Curve,
    /// The mask is zero when there is no adapter clock.
    pub adapter: AdapterFit,
    pub identity: u64,
    pub namespace_offset: i64,
    /// The number of the last of its devices' fits, and how many there are.
    pub last_device: u64,
    pub devices: u64,
    /// The number of an entry since whose sample the system clock has taken no step, or 0.
    pub steady_from: u64,
}

layout!(Entry {
    from: FROM,
    system: SYSTEM,
    timeline: TIMELINE,
    fit: FIT,
    curve: CURVE,
    adapter: ADAPTER,
    identity: IDENTITY,
    namespace_offset: NAMESPACE_OFFSET,
    last_device: LAST_DEVICE,
    devices: DEVICES,
    steady_from: STEADY_FROM
});

/// The entries of one boot, counter and time namespace, up to the one that was newest when this was made.
pub(crate) struct History<'a> {
    page: &'a Page,
    /// The identity and the namespace's offset.
    scale: (u64, i64),
    newest: u64,
}

impl<'a> History<'a> {
    pub fn new(page: &'a Page, record: &Record) -> Self {
        Self {
            page,
            scale: (record.identity, record.namespace_offset),
            newest: page.history.newest(),
        }
    }

    /// Newest first.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.fields(0, [1, self.newest])
    }

    /// The entries of `timeline` since the last withdrawal, newest first.
    pub fn unbroken_entries(&self, timeline: u64) -> impl Iterator<Item = Entry> {
        self.entries()
            .take_while(move |entry| entry.timeline == timeline && entry.fit.expires > 0)
    }

    /// `entry` with the fit of the device whose name has this hash, if one is named, in place of its own.
    pub fn for_device(&self, device: Option<u64>, entry: Entry) -> Entry {
        let Some(name) = device else { return entry };
        let load = |words: &[_; _]| DeviceFit::load(words, 0);
        let fits = self.page.devices.back_from(entry.last_device, load);
        let mut fits = fits.take((entry.devices as usize).min(MAX_DEVICES));
        let found = fits.find(|(_, it)| it.name == name);
        Entry {
            adapter: found.unwrap_or_default().1.adapter,
            ..entry
        }
    }

    /// The newest entry's.
    pub fn fit(&self) -> Option<Fit> {
        self.field(FIT, self.newest)
    }

    /// Newest first.
    pub fn system_samples(&self) -> impl Iterator<Item = SystemSample> {
        self.fields(SYSTEM, [1, self.newest])
    }

    /// Ranges of entries' numbers, newest first. They hold each pair of successive samples that has a step between,
    /// or readings from `from_ns` to `to_ns`.
    pub fn numbers_near(&self, from_ns: i64, to_ns: i64) -> impl Iterator<Item = [u64; 2]> {
        let steady_to = |last| {
            let first = self.field::<u64>(STEADY_FROM, last)?;
            Some([
                if (1..last).contains(&first) {
                    first
                } else {
                    last
                },
                last,
            ])
        };
        let steady = iter::successors(steady_to(self.newest), move |&[first, _]| {
            steady_to(first - 1)
        });
        steady.take(ENTRIES).flat_map(move |[first, last]| {
            let is_before = |number, ns| {
                number <= first
                    || self
                        .field(SYSTEM_NS, number)
                        .is_none_or(|own: i64| own < ns)
            };
            let to = search(last, |it| is_before(it, to_ns))
                .saturating_add(1)
                .min(last);
            let from = search(to, |it| is_before(it, from_ns));
            [[from, to], [first - 1, first]]
        })
    }

    /// Those of a range of entries, newest first.
    pub fn system_samples_of(&self, numbers: [u64; 2]) -> impl Iterator<Item = SystemSample> {
        self.fields(SYSTEM, numbers)
    }

    /// Cluster time when the counter read `ticks`.
    pub fn time_at(&self, ticks: u64) -> Result<Time, Error> {
        self.entry_at(ticks)?.time_at(ticks)
    }

    /// The entry that was the newest when the counter read `ticks`.
    pub fn entry_at(&self, ticks: u64) -> Result<Entry, Error> {
        let has_begun = |number| {
            self.field(FROM, number)
                .is_none_or(|from: u64| from <= ticks)
        };
        self.field(0, search(self.newest, has_begun))
            .ok_or(Error::OutOfRange)
    }

    /// One field of each entry in a range of numbers, newest first, until one has been overwritten.
    fn fields<T: Field>(&self, at: usize, [first, last]: [u64; 2]) -> impl Iterator<Item = T> {
        let numbers = (first..=last).rev().take(ENTRIES);
        numbers.map_while(move |number| self.field(at, number))
    }

    /// Loading no more than one field keeps a search short.
    #[inline]
    fn field<T: Field>(&self, at: usize, number: u64) -> Option<T> {
        let (scale, field) = self.page.history.try_read(number, |words| {
            let scale = (
                u64::load(words, IDENTITY),
                i64::load(words, NAMESPACE_OFFSET),
            );
            (scale, T::load(words, at))
        })?;
        (scale == self.scale).then_some(field)
    }
}

impl Entry {
    pub fn time_at(&self, ticks: u64) -> Result<Time, Error> {
        let age = self.fit.age_of(ticks);
        let time = age.and_then(|age| self.fit.time_at(age, self.curve.at(ticks), self.timeline));
        time.ok_or(Error::OutOfRange)
    }
}

/// The highest number up to `last` that `is_old`, or 0. It is quickest where that is near `last`.
#[inline]
fn search(last: u64, is_old: impl Fn(u64) -> bool) -> u64 {
    let (mut old, mut young, mut step) = (last, last, 1_u64);
    while old > 0 && !is_old(old) {
        (old, young, step) = (old.saturating_sub(step), old, step.saturating_mul(2));
    }
    while young - old > 1 {
        let middle = old.midpoint(young);
        *(if is_old(middle) { &mut old } else { &mut young }) = middle;
    }
    old
}
