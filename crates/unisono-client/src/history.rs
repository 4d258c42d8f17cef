//! Past publications, which conversions draw on.

use crate::curve::Curve;
use crate::fit::{AdapterFit, DeviceFit, Fit, SystemSample};
use crate::page::{Field, MAX_DEVICES, Page, layout};
use crate::record::Record;
use crate::{Error, Time};

// Word offsets in an entry, after its number.
const FROM: usize = 0;
const SYSTEM: usize = 1;
const TIMELINE: usize = 5;
const FIT: usize = 6;
const CURVE: usize = 16;
const ADAPTER: usize = 25;
const IDENTITY: usize = 36;
const NAMESPACE_OFFSET: usize = 37;
const LAST_DEVICE: usize = 38;
const DEVICES: usize = 39;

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
    devices: DEVICES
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
        self.fields(0).map(|(_, entry)| entry)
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

    /// Newest first.
    pub fn system_samples(&self) -> impl Iterator<Item = SystemSample> {
        self.fields(SYSTEM).map(|(_, sample)| sample)
    }

    /// Cluster time when the counter read `ticks`.
    pub fn time_at(&self, ticks: u64) -> Result<Time, Error> {
        let time = || {
            let (number, _) = self.fields::<u64>(FROM).find(|&(_, from)| from <= ticks)?;
            let entry = self
                .page
                .history
                .try_read(number, |words| Entry::load(words, 0))?;
            let age = entry.fit.age_of(ticks)?;
            entry
                .fit
                .time_at(age, entry.curve.at(ticks), entry.timeline)
        };
        time().ok_or(Error::OutOfRange)
    }

    /// One field of each entry, with the entry's number. Loading no more than that keeps a search short.
    fn fields<T: Field>(&self, at: usize) -> impl Iterator<Item = (u64, T)> {
        let scale = self.scale;
        self.page
            .history
            .back_from(self.newest, move |words| {
                let found = (
                    u64::load(words, IDENTITY),
                    i64::load(words, NAMESPACE_OFFSET),
                );
                (found, T::load(words, at))
            })
            .map_while(move |(number, (found, field))| (found == scale).then_some((number, field)))
    }
}
