//! Turns publications into records and history entries.
//!
//! The caller supplies the page and the counter, so that tests can stall or kill the writer at each reading.
//! Each reading must come after all earlier stores are visible.

use super::plan::{Plan, plan};
use crate::counter::Counter;
use crate::curve::{Curve, Segment};
use crate::fit::{AdapterFit, DeviceFit, Fit, Line, SystemSample};
use crate::history::{Entry, History};
use crate::identity::Boot;
use crate::page::{DEVICE_WORDS, ENTRY_WORDS, Field, MAGIC, MAX_DEVICES, Page, VERSION};
use crate::record::{Record, state};
use crate::sequenced::Word;

const WITHDRAWN: u64 = 2;

/// All that the daemon knows of the time at one instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publication {
    /// The timeline. One that has been replaced must not come back.
    pub timeline: u64,
    /// From the counter to cluster time. Its base lies shortly before the call, never after it.
    pub fit: Fit,
    /// From the adapter's clock to cluster time, if the host has just one.
    pub adapter: Option<AdapterFit>,
    /// The same for each adapter, by its name.
    pub devices: [DeviceFit; MAX_DEVICES],
    /// From the system clock to the counter.
    pub system: SystemSample,
    /// From the counter to UTC.
    pub utc: UtcFit,
}

/// What a publication says of UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UtcFit {
    /// It has the base of the publication's fit.
    Known(Fit),
    /// What the page holds stands until it expires, as while a restarted daemon waits for the references.
    Unchanged,
    /// Reads fail with [`Error::NoUtc`](crate::Error::NoUtc).
    Unknown,
    /// Reads fail with [`Error::UtcDisputed`](crate::Error::UtcDisputed).
    Disputed,
}

#[derive(Debug)]
pub(super) struct Publisher {
    current: Record,
    counter: Counter,
    /// Whether the newest entry holds the previous publication's system sample. A sample's
    /// `slack_ns` covers only the time since that one.
    has_previous_sample: bool,
}

impl Publisher {
    /// Carries on from whatever the page holds.
    pub fn take_over(
        page: &Page,
        is_whole: bool,
        boot: Boot,
        (counter, namespace_offset): (Counter, i64),
        mut read: impl FnMut(Counter) -> u64,
    ) -> Self {
        let identity = boot.identity(counter);
        let found = page
            .slots
            .try_read(|slot| Some((Record::load(slot, 0), 0)))
            .filter(|_| page.has_header())
            .and_then(|record| Some((record, boot.counter_of(record.identity)?)));
        let (current, old_counter) = found.unwrap_or((
            Record {
                identity,
                namespace_offset,
                ..Record::default()
            },
            counter,
        ));
        let mut publisher = Self {
            current,
            counter,
            has_previous_sample: false,
        };
        let shift = current.namespace_offset.wrapping_sub(namespace_offset);
        let has_other_ticks = old_counter != counter || shift != 0;
        if has_other_ticks {
            // The record's lines are of no use in other ticks. A withdrawal keeps just its floor.
            let shift = if old_counter == Counter::MONOTONIC_RAW {
                shift
            } else {
                0
            };
            publisher.withdraw(page, &mut || read(old_counter).wrapping_add_signed(shift));
        }
        publisher.current = Record {
            identity,
            namespace_offset,
            names_namespace: 1,
            ..publisher.current
        };
        if found.is_none() || has_other_ticks || !is_whole {
            publisher.rewrite(page);
        }
        page.counter.set(counter.code());
        publisher
    }

    /// Writes the header and the current record over whatever is there, and drops the history.
    pub fn rewrite(&mut self, page: &Page) {
        page.history.clear();
        self.has_previous_sample = false;
        self.commit(page, self.current);
        page.counter.set(self.counter.code());
        page.version.set(VERSION);
        page.magic.set(MAGIC);
    }

    pub fn is_new(&self) -> bool {
        self.current.state == state::UNSYNCHRONIZED
    }

    pub fn is_serving(&self, now: u64) -> bool {
        self.current.is_serving(now)
    }

    pub fn publish(
        &mut self,
        page: &Page,
        publication: &Publication,
        read: &mut impl FnMut() -> u64,
    ) {
        let mut shortened = None;
        loop {
            let now = read();
            let Some(fit) = publication.fit.checked().filter(|fit| fit.base <= now) else {
                break;
            };
            match plan(&self.current, publication.timeline, &fit, now, shortened) {
                Plan::Serve { curve, reach } => {
                    let record = Record {
                        fit,
                        curve,
                        timeline: publication.timeline,
                        state: state::SERVING,
                        reach,
                        utc: match publication.utc {
                            UtcFit::Known(utc) => utc.checked().unwrap_or_default(),
                            UtcFit::Unchanged => self.current.utc,
                            UtcFit::Unknown | UtcFit::Disputed => Fit::default(),
                        },
                        is_utc_disputed: (publication.utc == UtcFit::Disputed).into(),
                        ..self.current
                    };
                    // First, so that whatever `now` can return can also be converted.
                    self.remember(page, &record, publication);
                    return self.commit(page, record);
                }
                Plan::Shorten(expiry) => {
                    let mut record = self.current;
                    record.fit.expires = record.fit.expires.min(expiry - record.fit.base);
                    self.commit(page, record);
                    shortened = Some(expiry);
                }
                Plan::Withhold => break,
            }
        }
        self.withdraw(page, read);
    }

    pub fn withdraw(&mut self, page: &Page, read: &mut impl FnMut() -> u64) {
        // The next sample's slack says nothing of the system clock in the meantime.
        self.has_previous_sample = false;
        let is_settled = self.current.state != state::SERVING && self.current.reach == 0;
        if is_settled {
            return;
        }
        // The first record stops readers. Only then is the floor known, which the second stores.
        self.commit(
            page,
            Record {
                state: WITHDRAWN,
                ..self.current
            },
        );
        let now = read();
        if let Some(last) = History::new(page, &self.current).entries().next() {
            let fit = Fit {
                expires: 0,
                ..last.fit
            };
            push(
                page,
                &Entry {
                    from: now,
                    fit,
                    adapter: AdapterFit::default(),
                    devices: 0,
                    ..last
                },
            );
        }
        let flat = Segment {
            start: 0,
            line: Line {
                ns: self.current.floor(now),
                slope: 0,
            },
        };
        let curve = Curve {
            committed: flat,
            slew: flat,
            tail: flat,
        };
        self.commit(
            page,
            Record {
                fit: Fit::default(),
                utc: Fit::default(),
                curve,
                reach: 0,
                ..self.current
            },
        );
    }

    fn remember(&mut self, page: &Page, record: &Record, publication: &Publication) {
        let mut system = publication.system;
        if !self.has_previous_sample {
            system.slack_ns = u64::MAX;
        }
        self.has_previous_sample = true;
        let checked = |adapter: AdapterFit| {
            let fit = adapter.fit.checked()?;
            let mask =
                Some(adapter.mask).filter(|&mask| mask != 0 && mask & mask.wrapping_add(1) == 0)?;
            Some(AdapterFit { fit, mask })
        };
        let (adapter, mut devices) = (publication.adapter.and_then(checked), 0);
        for &device in &publication.devices {
            if let Some(adapter) = checked(device.adapter) {
                let mut words = [0; DEVICE_WORDS];
                DeviceFit { adapter, ..device }.store(&mut words, 0);
                page.devices.push(&words);
                devices += 1;
            }
        }
        let previous = History::new(page, record).entries().next();
        let steady = previous.filter(|it| !system.is_stepped_since(&it.system));
        let entry = Entry {
            steady_from: steady.map_or(page.history.newest().wrapping_add(1), |it| it.steady_from),
            from: record.fit.base.max(record.curve.committed.start),
            system,
            timeline: record.timeline,
            fit: record.fit,
            curve: record.curve,
            adapter: adapter.unwrap_or_default(),
            identity: record.identity,
            namespace_offset: record.namespace_offset,
            last_device: page.devices.newest(),
            devices,
        };
        push(page, &entry);
    }

    fn commit(&mut self, page: &Page, record: Record) {
        page.slots.write(&record.to_words());
        self.current = record;
    }
}

fn push(page: &Page, entry: &Entry) {
    let mut words = [0; ENTRY_WORDS];
    entry.store(&mut words, 0);
    page.history.push(&words);
}
