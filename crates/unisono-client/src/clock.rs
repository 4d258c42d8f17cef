//! The reader.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{hint, thread};

use crate::convert::{adapter, system};
use crate::counter::{Counter, system_ns};
use crate::fit::SystemSample;
use crate::history::History;
use crate::identity::Boot;
use crate::mapping::Follower;
use crate::page::Page;
use crate::record::{Record, read_plain, read_record, state};
use crate::sequenced::Word;
use crate::{Error, Stamp, SystemInterval, Time, default_run_dir};

/// A sleep overshoots by about this much, so a wait spins for its last stretch.
const SPIN: Duration = Duration::from_micros(100);
/// A long wait looks this often for a change of timeline or an expiry.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// The cluster clock, as this host's daemon publishes it.
///
/// Threads may share one. A read that succeeds takes no lock and makes no system call.
/// After the daemon restarts, an open clock works again by itself.
#[derive(Debug)]
pub struct Clock {
    follower: Follower,
    boot: Boot,
}

/// The current record, and a reading of its counter.
struct Snapshot<'a> {
    page: &'a Page,
    record: Record,
    counter: Counter,
    ticks: u64,
}

impl Clock {
    /// Opens the page in the daemon's run directory. The daemon need not have synchronized yet.
    pub fn open(run_dir: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self {
            follower: Follower::open(run_dir.as_ref())?,
            boot: Boot::current()?,
        })
    }

    /// Opens the page in [`default_run_dir`].
    pub fn open_default() -> Result<Self, Error> {
        Self::open(default_run_dir())
    }

    /// An interval that holds cluster time at some instant during the call.
    ///
    /// On one host and timeline the estimate never decreases, whichever thread or process reads it.
    #[inline]
    pub fn now(&self) -> Result<Time, Error> {
        if let Some(time) = self.now_if_plain() {
            return Ok(time);
        }
        // Rebuilding the result keeps the usual one in registers, apart from this call's memory.
        let time = self.now_in_general()?;
        Ok(Time { ..time })
    }

    /// The usual case of [`now`](Self::now), which cannot panic. The C library tries it first.
    #[doc(hidden)]
    #[inline(always)]
    pub fn now_if_plain(&self) -> Option<Time> {
        self.plain_on(Counter::CPU)
    }

    #[inline(always)]
    fn plain_on(&self, counter: Counter) -> Option<Time> {
        let page = self.follower.page();
        if page.counter.get() != counter.code() {
            return None;
        }
        read_plain(page, self.boot.identity(counter), || counter.read())
    }

    #[cold]
    fn now_in_general(&self) -> Result<Time, Error> {
        match self.plain_on(Counter::MONOTONIC_RAW) {
            Some(time) => Ok(time),
            None => self.with_snapshot(|snapshot| snapshot.record.time_at(snapshot.ticks)),
        }
    }

    /// Waits until `time` has certainly passed, and returns the first read that is definitely after it.
    ///
    /// This is commit wait: it takes about twice the bound. It sleeps, then spins for the last 100 µs.
    pub fn wait_until_past(&self, time: &Time, timeout: Duration) -> Result<Time, Error> {
        let start = Instant::now();
        loop {
            // Before the read, so that a thread that was descheduled does not give up on a time long past.
            let waited = start.elapsed();
            let now = self.now()?;
            if now.definitely_after(time) {
                return Ok(now);
            } else if now.timeline != time.timeline {
                return Err(Error::OtherTimeline);
            } else if waited >= timeout {
                return Err(Error::TimedOut);
            }
            let remaining = Duration::from_nanos(time.latest_ns.abs_diff(now.earliest_ns));
            match remaining.checked_sub(SPIN) {
                Some(sleep) => thread::sleep(sleep.min(LONGEST_SLEEP).min(timeout - waited)),
                None => hint::spin_loop(),
            }
        }
    }

    /// Reads the raw counter, for [`stamp_to_cluster`](Self::stamp_to_cluster) to convert later.
    ///
    /// The read is not fenced: the CPU may move it past nearby instructions. To order events, use [`now`](Self::now).
    #[inline]
    pub fn stamp(&self) -> Stamp {
        let counter = if self.follower.page().counter.get() == Counter::CPU.code() {
            Counter::CPU
        } else {
            Counter::MONOTONIC_RAW
        };
        Stamp::from_bits(counter.read_unordered() ^ counter.stamp_mark())
    }

    /// Cluster time when a stamp of the last minute was taken.
    pub fn stamp_to_cluster(&self, stamp: Stamp) -> Result<Time, Error> {
        self.with_snapshot(|snapshot| {
            let ticks = stamp.to_bits() ^ snapshot.counter.stamp_mark();
            if ticks > snapshot.ticks {
                return Err(Error::OutOfRange);
            }
            snapshot.history()?.time_at(ticks)
        })
    }

    /// Cluster time when this host's `CLOCK_REALTIME` read `system_ns`, within the last minute.
    pub fn system_to_cluster(&self, system_ns: i64) -> Result<Time, Error> {
        self.with_snapshot(|snapshot| {
            system::to_cluster(&snapshot.history()?, snapshot.sample_system(), system_ns)
        })
    }

    /// Cluster time when the daemon's adapter counted `ticks`, as in a raw completion timestamp.
    ///
    /// The count must be from the last minute, and less than half a wrap of the adapter's clock old.
    pub fn adapter_to_cluster(&self, ticks: u64) -> Result<Time, Error> {
        self.with_snapshot(|snapshot| {
            let now = snapshot.record.time_at(snapshot.ticks)?;
            adapter::to_cluster(&snapshot.history()?, &now, ticks)
        })
    }

    /// What `CLOCK_REALTIME` read when the daemon's adapter counted `ticks`.
    ///
    /// The limits of [`adapter_to_cluster`](Self::adapter_to_cluster) apply.
    pub fn adapter_to_system(&self, ticks: u64) -> Result<SystemInterval, Error> {
        self.with_snapshot(|snapshot| {
            let now = snapshot.record.time_at(snapshot.ticks)?;
            let history = snapshot.history()?;
            let time = adapter::to_cluster(&history, &now, ticks)?;
            system::from_cluster(&history, snapshot.sample_system(), &time)
        })
    }

    /// Runs `read`, and once more if it fails and a new file has taken the page's place.
    fn with_snapshot<T>(&self, read: impl Fn(&Snapshot) -> Result<T, Error>) -> Result<T, Error> {
        let attempt = |page| read(&self.snapshot(page)?);
        let page = self.follower.page();
        attempt(page).or_else(|error| {
            self.follower.follow()?;
            match self.follower.page() {
                current if std::ptr::eq(current, page) => Err(error),
                current => attempt(current),
            }
        })
    }

    fn snapshot<'a>(&self, page: &'a Page) -> Result<Snapshot<'a>, Error> {
        let path = self.follower.path();
        match read_record(page, self.boot) {
            Some((record, Some((counter, ticks)))) => Ok(Snapshot {
                page,
                record,
                counter,
                ticks,
            }),
            unusable => {
                page.check_header(path)?;
                Err(match unusable {
                    Some((record, _)) if self.boot.is_other(record.identity) => {
                        Error::OtherBoot(path.to_owned())
                    }
                    _ => Error::Foreign(path.to_owned()),
                })
            }
        }
    }
}

impl Snapshot<'_> {
    fn history(&self) -> Result<History<'_>, Error> {
        match self.record.state {
            state::UNSYNCHRONIZED => Err(Error::NotSynchronized),
            _ => Ok(History::new(self.page, self.record.identity)),
        }
    }

    /// The narrower of two tries, since the first often misses the cache.
    fn sample_system(&self) -> SystemSample {
        let [first, second] = [(); 2].map(|()| {
            let before = self.counter.read();
            let system_ns = system_ns();
            SystemSample {
                before,
                system_ns,
                after: self.counter.read(),
                slack_ns: 0,
            }
        });
        std::cmp::min_by_key(first, second, |sample| {
            sample.after.wrapping_sub(sample.before)
        })
    }
}
