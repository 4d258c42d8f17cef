//! Finds histories, and reads their spans.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use itertools::Itertools;
use rustix::time::ClockId;
use unisono_core::time::{SECOND, nanos};
use unisono_net::clock::kernel_ns;

use super::file::{self, Head, Spans};
use super::stretch::{self, Stretch};
use super::{Clock, DIRECTORY, LinkPeriod, Map, Span, kernel};
use crate::listing::{EXTENSION, Listing, holds_nothing};
use crate::progress::{Progress, UNWATCHED, proceed};

/// A daemon that runs has written its history up to less than this long ago.
const LAG: Duration = Duration::from_secs(2);
const LINKS_LAG_NS: i64 = 120 * SECOND;

/// What one host recorded in one state directory. Its daemon may still be writing.
#[derive(Clone, Debug)]
pub struct History {
    state_dir: PathBuf,
    /// Where its files are.
    directory: PathBuf,
    /// The oldest first. There is at least one.
    stretches: Vec<Stretch>,
    /// When the directory was last changed, if that was well before it was listed.
    listed: Option<SystemTime>,
    /// Whether [`Self::catch_up`] has waited in vain.
    has_waited: bool,
}

/// What is known of a history from a few of its files.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// The lowest and the highest reading of the system clock.
    pub system: Option<RangeInclusive<i64>>,
    /// The same of cluster time.
    pub cluster: Option<RangeInclusive<i64>>,
    /// Whether the daemon met a peer on a machine of the same name.
    pub has_namesake: bool,
}

impl History {
    /// The histories in a state directory, or in state directories up to three levels below
    /// `directory`, by directory and host. Finding none is an error.
    pub fn find(directory: &Path) -> Result<Vec<Self>> {
        let found = Self::find_any(directory)?;
        ensure!(!found.is_empty(), holds_nothing(directory));
        Ok(found)
    }

    /// The same, where there may be none.
    pub fn find_any(directory: &Path) -> Result<Vec<Self>> {
        let mut listing = Listing::default();
        listing.add(directory)?;
        for run in std::mem::take(&mut listing.runs) {
            listing.add(&run)?;
        }
        Self::of(listing.histories, UNWATCHED)
    }

    /// Those of state directories with files of these names.
    pub(crate) fn of(
        mut files: Vec<(PathBuf, Vec<OsString>)>,
        progress: Progress,
    ) -> Result<Vec<Self>> {
        files.sort_by(|one, other| one.0.cmp(&other.0));
        let mut found = Vec::new();
        for (state_dir, lists) in &files.into_iter().chunk_by(|it| it.0.clone()) {
            proceed(progress)?;
            found.extend(Self::with_files(
                &state_dir,
                lists.flat_map(|it| it.1).collect(),
                None,
            )?);
        }
        Ok(found)
    }

    pub(crate) fn in_state_dir(state_dir: &Path) -> Result<Vec<Self>> {
        let directory = state_dir.join(DIRECTORY);
        let listed = modified(&directory).filter(|&it| !is_recent(it));
        let entries = directory.read_dir().into_iter().flatten().flatten();
        let is_own = |name: &OsString| Path::new(name).extension() == Some(EXTENSION.as_ref());
        let names = entries.map(|it| it.file_name()).filter(is_own);
        Self::with_files(state_dir, names.collect(), listed)
    }

    fn with_files(
        state_dir: &Path,
        names: Vec<OsString>,
        listed: Option<SystemTime>,
    ) -> Result<Vec<Self>> {
        let directory = state_dir.join(DIRECTORY);
        let history = |stretches| Self {
            state_dir: state_dir.into(),
            directory: directory.clone(),
            stretches,
            listed,
            has_waited: false,
        };
        Ok(stretch::by_host(&directory, names)?
            .into_iter()
            .map(history)
            .collect())
    }

    /// One history for each boot, the oldest first.
    pub fn by_boot(self) -> Vec<Self> {
        let history = |stretches: &[Stretch]| Self {
            state_dir: self.state_dir.clone(),
            directory: self.directory.clone(),
            stretches: stretches.into(),
            ..self
        };
        self.boots().map(history).collect()
    }

    fn boots(&self) -> impl Iterator<Item = &[Stretch]> {
        (self.stretches).chunk_by(|one, other| one.head.owner.boot == other.head.owner.boot)
    }

    fn last(&self) -> &Stretch {
        &self.stretches[self.stretches.len() - 1]
    }

    fn newest(&self) -> &Head {
        &self.last().head
    }

    fn newest_path(&self) -> PathBuf {
        self.last().last().path(&self.directory)
    }

    /// The id of the last boot, as `/proc/sys/kernel/random/boot_id` had it.
    pub fn boot(&self) -> &str {
        &self.newest().owner.boot
    }

    /// The host's name in the configuration.
    pub fn host(&self) -> &str {
        &self.newest().owner.host
    }

    /// Those of its files that may hold a period of cluster time, the oldest first.
    pub fn paths(&self, period: &RangeInclusive<i64>) -> Vec<PathBuf> {
        let of = |stretch: &Stretch| {
            let (found, last) = (
                stretch.search(&self.directory, period, |it| Some(it.start.cluster_ns)),
                stretch.files.len() - 1,
            );
            let meets = |[low, high]: [i64; 2]| low <= *period.end() && *period.start() <= high;
            let has_last = found.contains(&last)
                || stretch
                    .last()
                    .scan(&self.directory)
                    .map_or(true, |it| it.cluster.is_some_and(meets));
            let indexes = found.chain(has_last.then_some(last)).dedup();
            Vec::from_iter(indexes.map(|it| stretch.files[it].path(&self.directory)))
        };
        self.stretches.iter().flat_map(of).collect()
    }

    /// Those of its files that hold the last `length` of its last boot.
    pub fn last_paths(&self, length: Duration) -> Result<Vec<PathBuf>> {
        let from_ns =
            (self.end_ns(Clock::Monotonic)?).map_or(i64::MIN, |end_ns| end_ns - nanos(length));
        let stretches = self.boots().last().unwrap_or_default();
        let start_ns = |span: &Span| Some(span.start.monotonic_ns);
        let is_earlier =
            |it: &Stretch| (it.head.first.as_ref()).is_some_and(|it| start_ns(it) <= Some(from_ns));
        let first = stretches.iter().rposition(is_earlier).unwrap_or(0);
        let files = stretches[first..].iter().flat_map(|stretch| {
            &stretch.files[stretch.search(&self.directory, &(from_ns..=i64::MAX), start_ns)]
        });
        Ok(files.map(|it| it.path(&self.directory)).collect())
    }

    /// It reads only the last file of each steady stretch. One that cannot be read counts as empty.
    pub fn outline(&self) -> Outline {
        let (mut system, mut cluster, mut has_namesake) = (Vec::new(), Vec::new(), false);
        for stretch in &self.stretches {
            let skipped = if stretch.is_steady(&self.directory) {
                stretch.files.len() - 1
            } else {
                0
            };
            for scan in stretch.files[skipped..]
                .iter()
                .flat_map(|it| it.scan(&self.directory))
            {
                system.extend(scan.system.into_iter().flatten());
                cluster.extend(scan.cluster.into_iter().flatten());
                has_namesake |= scan.has_namesake;
            }
            if let Some(span) = &stretch.head.first {
                system.extend([span.start.system_ns, span.end.system_ns]);
                cluster.extend([span.start.cluster_ns, span.end.cluster_ns]);
                has_namesake |= span.provenance.has_namesake;
            }
        }
        let extent = |times: Vec<i64>| Some(*times.iter().min()?..=*times.iter().max()?);
        Outline {
            system: extent(system),
            cluster: extent(cluster),
            has_namesake,
        }
    }

    /// The kernel's name for the machine.
    pub fn machine(&self) -> &str {
        &self.newest().owner.machine
    }

    pub(crate) fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    /// The spans that start in a period of cluster time, the oldest first, with one file in memory
    /// at a time. A file that is cut off or damaged gives its spans up to there.
    pub fn spans(&self, period: RangeInclusive<i64>) -> impl Iterator<Item = Result<Span>> + use<> {
        let paths = self.paths(&period).into_iter();
        let of = move |path| {
            let mut spans = Vec::new();
            let add =
                |span: Span| spans.extend(period.contains(&span.start.cluster_ns).then_some(span));
            Spans::new(path).read(add).map(|()| spans)
        };
        paths.map(of).flatten_ok()
    }

    /// The periods of its host's links that meet a period of cluster time, with one file in memory at a time.
    pub fn links(
        &self,
        period: RangeInclusive<i64>,
    ) -> impl Iterator<Item = Result<LinkPeriod>> + use<> {
        // A period is written after its end.
        let paths = self.paths(&(*period.start()..=period.end().saturating_add(LINKS_LAG_NS)));
        let all = paths
            .into_iter()
            .map(|path| file::links(&path))
            .flatten_ok();
        all.filter_ok(move |it| it.from_ns <= *period.end() && *period.start() <= it.to_ns)
    }

    /// Looks for more of the last boot, and waits a moment if the daemon is about to record
    /// `reading_ns`. Returns whether the history grew.
    pub fn catch_up(&mut self, clock: Clock, reading_ns: i64) -> Result<bool> {
        let (began, first_end_ns) = (Instant::now(), self.end_ns(clock)?);
        loop {
            self.find_again()?;
            let end_ns = self.end_ns(clock)?;
            let is_near = |end_ns: i64| (end_ns + 1..end_ns + nanos(LAG)).contains(&reading_ns);
            let is_awaited = end_ns.is_some_and(is_near) && self.is_fresh();
            self.has_waited = is_awaited && began.elapsed() > LAG;
            if !is_awaited || self.has_waited {
                return Ok(end_ns != first_end_ns);
            }
            sleep(LAG / 40);
        }
    }

    fn find_again(&mut self) -> Result<()> {
        if self.listed.is_some() && self.listed == modified(&self.directory) {
            return Ok(());
        }
        let mut boots = Self::in_state_dir(&self.state_dir)?
            .into_iter()
            .flat_map(Self::by_boot);
        match boots.rfind(|it| it.boot() == self.boot() && it.host() == self.host()) {
            // This one has what was read of that file.
            Some(fresh)
                if fresh.newest_path() == self.newest_path()
                    && fresh.stretches.len() == self.stretches.len() =>
            {
                self.listed = fresh.listed
            }
            Some(fresh) => *self = fresh,
            None => {}
        }
        Ok(())
    }

    /// The clock's reading at the end of the newest file.
    fn end_ns(&self, clock: Clock) -> Result<Option<i64>> {
        let newest = self.last().last().scan(&self.directory)?.last;
        Ok(newest
            .and_then(|span| span.on(clock))
            .map(|span| clock.at(&span.end)))
    }

    fn is_fresh(&self) -> bool {
        modified(&self.newest_path()).is_some_and(is_recent)
    }

    /// The map for the `readings` of a clock. It reads only the files near those, and the last of each stretch.
    pub fn map(&self, clock: Clock, readings: RangeInclusive<i64>) -> Result<Map> {
        let mut map = Map::new(clock, readings);
        for boot in self.boots() {
            let is_last = boot[0].head.owner.boot == self.boot();
            if clock == Clock::System || is_last {
                boot.iter()
                    .try_for_each(|stretch| self.add(stretch, &mut map))?;
                map.end_boot(
                    is_last && self.is_growing(),
                    self.monotonic_ahead_ns().filter(|_| is_last),
                );
            }
        }
        Ok(map)
    }

    /// The map takes the files that are left out for gaps. So it also gets the span after those that it wants.
    fn add(&self, stretch: &Stretch, map: &mut Map) -> Result<()> {
        let start_ns = |span: &Span| Some(map.clock.at(&span.clone().on(map.clock)?.start));
        let wanted = match stretch.is_steady(&self.directory) {
            true => stretch.search(&self.directory, &map.wanted, start_ns),
            false => 0..stretch.files.len(),
        };
        let last = stretch.files.len() - 1;
        for index in [0]
            .into_iter()
            .chain(wanted.start..=wanted.end.min(last))
            .chain([last])
            .dedup()
        {
            let file = &stretch.files[index];
            if wanted.contains(&index) || index == last {
                let mut spans = Spans::new(file.path(&self.directory));
                spans.read(|span| map.push(span))?;
                map.newest = Some(spans);
            } else if let Some(first) = file.head(&self.directory)?.and_then(|it| it.first.clone())
            {
                map.push(first);
            }
        }
        Ok(())
    }

    /// Brings one of its maps up to date. While one file grows, it reads only what was appended.
    pub fn update(&self, map: &mut Map) -> Result<()> {
        let mut appended = Vec::new();
        let newest = map
            .newest
            .as_mut()
            .filter(|it| it.path == self.newest_path());
        let is_same_file = newest
            .map(|it| it.read(|span| appended.push(span)))
            .transpose()?
            .is_some();
        if is_same_file && map.is_growing {
            appended.into_iter().for_each(|span| map.push(span));
            map.end_boot(self.is_growing(), self.monotonic_ahead_ns());
        } else if !is_same_file || !appended.is_empty() {
            *map = self.map(map.clock, map.wanted.clone())?;
        }
        Ok(())
    }

    fn is_growing(&self) -> bool {
        self.is_fresh() && !self.has_waited
    }

    /// What one of the daemon's clocks that count from the boot reads now, if that boot is this machine's.
    pub fn uptime_ns(&self, clock: Clock) -> Option<i64> {
        let id = match clock {
            Clock::System | Clock::Monotonic => ClockId::Monotonic,
            Clock::Raw => ClockId::MonotonicRaw,
            Clock::Boottime => ClockId::Boottime,
        };
        Some(kernel_ns(id).saturating_add(self.monotonic_ahead_ns()?))
    }

    /// How far the daemon's monotonic clock is ahead of this process's, if they share a boot.
    fn monotonic_ahead_ns(&self) -> Option<i64> {
        let newest = self.last().last().head(&self.directory).ok().flatten();
        let context = newest.and_then(|it| it.context);
        let offset_ns = context.map_or(0, |context| context.monotonic_offset_ns);
        (self.boot() == kernel::boot()).then(|| offset_ns - kernel::monotonic_offset_ns())
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

fn is_recent(time: SystemTime) -> bool {
    time.elapsed().unwrap_or_default() < LAG
}

/// Whether two names are the same, give or take letter case and a domain on one side.
pub(crate) fn are_alike(one: &str, other: &str) -> bool {
    let shortens_to = |long: &str, short: &str| {
        (long.split_once('.')).is_some_and(|(first, _)| first.eq_ignore_ascii_case(short))
    };
    let (one, other) = (one.trim(), other.trim());
    one.eq_ignore_ascii_case(other) || shortens_to(one, other) || shortens_to(other, one)
}
