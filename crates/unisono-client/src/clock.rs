//! The reader.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{hint, thread};

use crate::convert::{adapter, system};
use crate::counter::{Counter, read_unordered, system_ns};
use crate::fit::{SystemSample, scale_up};
use crate::history::History;
use crate::identity::Boot;
use crate::mapping::PageHandle;
use crate::page::Page;
use crate::record::{Record, read_plain, read_plain_utc, read_record, read_ticks, state};
use crate::sequenced::Word;
use crate::{Error, Stamp, SystemInterval, Time, default_run_dir, time_namespace};

/// A sleep overshoots by about this much, so a wait spins for its last stretch.
const SPIN: Duration = Duration::from_micros(100);
/// A long wait looks this often for a change of timeline or an expiry.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// The cluster clock, as this host's daemon publishes it.
///
/// Threads may share one. While the daemon runs, a read that succeeds takes no lock and makes no system call.
/// After the daemon restarts, an open clock works again by itself.
#[derive(Debug)]
pub struct Clock {
    handle: PageHandle,
    /// A [`Boot`]. It changes if the process is restored on another host.
    boot: AtomicU64,
    /// The tick at which a page that is not being renewed was last found at its path.
    found_at: AtomicU64,
}

/// The current record, and a reading of its counter.
struct Snapshot<'a> {
    page: &'a Page,
    record: Record,
    counter: Counter,
    ticks: u64,
    /// How far the page's ticks are ahead of this process's counter.
    shift: u64,
}

impl Clock {
    /// Opens the page in the daemon's run directory. The daemon need not have synchronized yet.
    pub fn open(run_dir: impl AsRef<Path>) -> Result<Self, Error> {
        // Now, since the process may be about to give up /proc.
        time_namespace::offset_ns();
        Ok(Self {
            handle: PageHandle::open(run_dir.as_ref())?,
            boot: Boot::current()?.0.into(),
            found_at: 0.into(),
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
        let page = self.handle.page();
        if page.counter.get() != counter.code() {
            return None;
        }
        read_plain(page, self.boot().identity(counter), |slot| {
            Some(read_ticks(counter, slot)?.0)
        })
    }

    #[inline(always)]
    fn boot(&self) -> Boot {
        Boot(self.boot.load(Ordering::Relaxed))
    }

    #[cold]
    fn now_in_general(&self) -> Result<Time, Error> {
        match self.plain_on(Counter::MONOTONIC_RAW) {
            Some(time) => Ok(time),
            None => self.with_snapshot(|snapshot| snapshot.record.time_at(snapshot.ticks)),
        }
    }

    /// An interval that holds UTC at some instant during the call, as far as the references' own sources are right.
    ///
    /// Its timeline is [`Time::UTC`]. Its estimate may decrease, and around a leap second it is a second wider on each side.
    #[inline]
    pub fn now_utc(&self) -> Result<Time, Error> {
        if let Some(time) = self.now_utc_if_plain() {
            return Ok(time);
        }
        let time = self.now_utc_in_general()?;
        Ok(Time { ..time })
    }

    /// As [`now_if_plain`](Self::now_if_plain).
    #[doc(hidden)]
    #[inline(always)]
    pub fn now_utc_if_plain(&self) -> Option<Time> {
        self.plain_utc_on(Counter::CPU)
    }

    #[inline(always)]
    fn plain_utc_on(&self, counter: Counter) -> Option<Time> {
        let page = self.handle.page();
        if page.counter.get() != counter.code() {
            return None;
        }
        read_plain_utc(page, self.boot().identity(counter), |slot| {
            Some(read_ticks(counter, slot)?.0)
        })
    }

    #[cold]
    fn now_utc_in_general(&self) -> Result<Time, Error> {
        match self.plain_utc_on(Counter::MONOTONIC_RAW) {
            Some(time) => Ok(time),
            None => self.with_snapshot(|snapshot| snapshot.record.utc_at(snapshot.ticks)),
        }
    }

    /// Waits until `time`, of the cluster or of UTC, has certainly passed, and returns the first read that is definitely after it.
    ///
    /// This is commit wait: it takes about twice the bound. It sleeps, then spins for the last 100 µs.
    pub fn wait_until_past(&self, time: &Time, timeout: Duration) -> Result<Time, Error> {
        let start = Instant::now();
        loop {
            // Before the read, so that a thread that was descheduled does not give up on a time long past.
            let waited = start.elapsed();
            let now = match time.timeline {
                Time::UTC => self.now_utc()?,
                _ => self.now()?,
            };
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
        let cpu = Counter::CPU;
        if cpu != Counter::MONOTONIC_RAW && self.handle.page().counter.get() == cpu.code() {
            return Stamp::from_bits(read_unordered());
        }
        // Without the time namespace's offset, the stamp means the same in every process. If the
        // offset is unknown, the stamp is a value that no conversion accepts.
        let on_host = time_namespace::read_raw().map_or(u64::MAX >> 1, |(raw, offset)| {
            raw.wrapping_sub(offset as u64)
        });
        Stamp::from_bits(on_host ^ Counter::MONOTONIC_RAW.stamp_mark())
    }

    /// Cluster time when a stamp of the last minute was taken.
    pub fn stamp_to_cluster(&self, stamp: Stamp) -> Result<Time, Error> {
        self.with_snapshot(|snapshot| {
            let on_host = stamp.to_bits() ^ snapshot.counter.stamp_mark();
            let ticks = on_host.wrapping_add_signed(snapshot.record.namespace_offset);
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

    /// Cluster time when the RDMA device of this name, such as `mlx5_3`, counted `ticks`, as in a raw
    /// completion timestamp.
    ///
    /// The count must be from the last minute, and less than half a wrap of the adapter's clock old.
    pub fn device_to_cluster(&self, device: &str, ticks: u64) -> Result<Time, Error> {
        self.count_to_cluster((Some(device), ticks))
    }

    /// What `CLOCK_REALTIME` read then. The limits of [`device_to_cluster`](Self::device_to_cluster) apply.
    pub fn device_to_system(&self, device: &str, ticks: u64) -> Result<SystemInterval, Error> {
        self.count_to_system((Some(device), ticks))
    }

    /// [`device_to_cluster`](Self::device_to_cluster) for the daemon's only adapter. It fails if there are several.
    pub fn adapter_to_cluster(&self, ticks: u64) -> Result<Time, Error> {
        self.count_to_cluster((None, ticks))
    }

    /// [`device_to_system`](Self::device_to_system) for the daemon's only adapter. It fails if there are several.
    pub fn adapter_to_system(&self, ticks: u64) -> Result<SystemInterval, Error> {
        self.count_to_system((None, ticks))
    }

    fn count_to_cluster(&self, count: (Option<&str>, u64)) -> Result<Time, Error> {
        self.with_snapshot(|snapshot| {
            let now = snapshot.record.time_at(snapshot.ticks)?;
            adapter::to_cluster(&snapshot.history()?, &now, count)
        })
    }

    fn count_to_system(&self, count: (Option<&str>, u64)) -> Result<SystemInterval, Error> {
        self.with_snapshot(|snapshot| {
            let now = snapshot.record.time_at(snapshot.ticks)?;
            let history = snapshot.history()?;
            let time = adapter::to_cluster(&history, &now, count)?;
            system::from_cluster(&history, snapshot.sample_system(), &time)
        })
    }

    /// Runs `read`, and once more if it fails and a new file has taken the page's place, or the process has moved to another boot.
    fn with_snapshot<T>(&self, read: impl Fn(&Snapshot) -> Result<T, Error>) -> Result<T, Error> {
        let attempt = |page| read(&self.snapshot(page)?);
        let page = self.handle.page();
        attempt(page).or_else(|error| {
            self.handle.remap()?;
            let is_other_boot = matches!(error, Error::OtherBoot(_));
            if is_other_boot {
                self.boot.store(Boot::current()?.0, Ordering::Relaxed);
            }
            match self.handle.page() {
                current if std::ptr::eq(current, page) && !is_other_boot => Err(error),
                current => attempt(current),
            }
        })
    }

    fn snapshot<'a>(&self, page: &'a Page) -> Result<Snapshot<'a>, Error> {
        let (path, boot) = (self.handle.path(), self.boot());
        let found = read_record(page, boot);
        let counter = found.and_then(|(record, _)| boot.counter_of(record.identity));
        let Some(((record, reading), counter)) = found.zip(counter) else {
            page.check_header(path)?;
            return Err(match found {
                Some((record, _)) if boot.is_other(record.identity) => {
                    Error::OtherBoot(path.to_owned())
                }
                _ => Error::Foreign(path.to_owned()),
            });
        };
        let (ticks, shift) = reading.ok_or(Error::TimeNamespace)?;
        self.check_in_place(page, &record, ticks)?;
        Ok(Snapshot {
            page,
            record,
            counter,
            ticks,
            shift,
        })
    }

    /// A new daemon cannot withdraw a page that was deleted before it started. So once a record is
    /// past its horizon, readers check that often whether its file is still at the path. The daemon
    /// of a new page waits for one horizon before it serves.
    fn check_in_place(&self, page: &Page, record: &Record, ticks: u64) -> Result<(), Error> {
        let is_recent = |then: u64| ticks.wrapping_sub(then) < record.fit.horizon;
        if record.state != state::SERVING || is_recent(record.fit.base) {
            return Ok(());
        }
        let is_due = !is_recent(self.found_at.load(Ordering::Acquire));
        if is_due {
            self.handle.remap()?;
        }
        if !std::ptr::eq(self.handle.page(), page) {
            return Err(Error::Withdrawn);
        }
        if is_due {
            self.found_at.store(ticks, Ordering::Release);
        }
        Ok(())
    }
}

impl Snapshot<'_> {
    fn history(&self) -> Result<History<'_>, Error> {
        match self.record.state {
            state::UNSYNCHRONIZED => Err(Error::NotSynchronized),
            _ => Ok(History::new(self.page, &self.record)),
        }
    }

    /// The first try often misses the cache. Then the narrower of two counts.
    fn sample_system(&self) -> SystemSample {
        const NARROW_NS: i64 = 150;
        let read = || self.counter.read().wrapping_add(self.shift);
        let sample = || {
            let (before, system_ns) = (read(), system_ns());
            SystemSample {
                before,
                system_ns,
                after: read(),
                slack_ns: 0,
            }
        };
        let (first, width) = (sample(), |it: &SystemSample| {
            it.after.wrapping_sub(it.before)
        });
        match scale_up(width(&first), self.record.fit.estimate.slope) <= NARROW_NS {
            true => first,
            false => std::cmp::min_by_key(first, sample(), width),
        }
    }
}
