//! Finds histories, and reads their spans.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustix::time::ClockId;
use unisono_core::time::nanos;
use unisono_net::clock::kernel_ns;
use walkdir::WalkDir;

use super::file::Head;
use super::format::EXTENSION;
use super::{Clock, DIRECTORY, Map, Span, kernel};

/// How far below a given directory a state directory may lie.
const DEPTH: usize = 3;
/// A daemon that runs has written its history up to less than this long ago.
const LAG: Duration = Duration::from_secs(2);

/// What one host recorded in one state directory. Its daemon may still be writing.
#[derive(Clone, Debug)]
pub struct History {
    state_dir: PathBuf,
    /// The oldest first. There is at least one.
    files: Vec<Head>,
    /// Whether [`Self::catch_up`] has waited in vain.
    has_waited: bool,
}

impl History {
    /// The histories in a state directory, or in state directories up to three levels below
    /// `directory`, by directory and host. Finding none is an error.
    pub fn find(directory: &Path) -> Result<Vec<Self>> {
        let found = Self::find_any(directory)?;
        ensure!(
            !found.is_empty(),
            "{} holds no history; give a daemon's state directory, or a directory of them",
            directory.display()
        );
        Ok(found)
    }

    /// The same, where there may be none.
    pub fn find_any(directory: &Path) -> Result<Vec<Self>> {
        let mut found = BTreeMap::<_, Vec<Head>>::new();
        for (state_dir, path) in files_below(directory)? {
            if let Some(head) = Head::read(path)? {
                let key = (state_dir, head.owner.host.to_lowercase());
                found.entry(key).or_default().push(head);
            }
        }
        let running = kernel::boot();
        let history = |((state_dir, _), heads)| Self::new(state_dir, heads, &running);
        Ok(found.into_iter().map(history).collect())
    }

    /// `heads` are in the order of cluster time, which may go back where a new timeline begins.
    fn new(state_dir: PathBuf, mut heads: Vec<Head>, running_boot: &str) -> Self {
        heads.sort_by_key(Head::elapsed_ns);
        let boots = heads.iter().map(|head| head.owner.boot.clone());
        let indexes: HashMap<_, _> = boots.zip(0..).collect();
        heads.sort_by_key(|Head { owner, first, .. }| {
            let began_ns = first.as_ref().map(|span| span.start.monotonic_ns);
            (owner.boot == running_boot, indexes[&owner.boot], began_ns)
        });
        Self {
            state_dir,
            files: heads,
            has_waited: false,
        }
    }

    /// One history for each boot, the oldest first.
    pub fn by_boot(self) -> Vec<Self> {
        let history = |files: &[Head]| Self {
            state_dir: self.state_dir.clone(),
            files: files.into(),
            has_waited: false,
        };
        self.boots().map(history).collect()
    }

    fn boots(&self) -> impl Iterator<Item = &[Head]> {
        (self.files).chunk_by(|one, other| one.owner.boot == other.owner.boot)
    }

    fn newest(&self) -> &Head {
        &self.files[self.files.len() - 1]
    }

    /// The id of the last boot, as `/proc/sys/kernel/random/boot_id` had it.
    pub fn boot(&self) -> &str {
        &self.newest().owner.boot
    }

    /// The host's name in the configuration.
    pub fn host(&self) -> &str {
        &self.newest().owner.host
    }

    /// Its files.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|head| head.path.as_path())
    }

    /// Those of its files that hold the last `length` of its last boot.
    pub fn last_paths(&self, length: Duration) -> Result<Vec<PathBuf>> {
        let from_ns = (self.end_ns(Clock::Monotonic)?).map(|end_ns| end_ns - nanos(length));
        let files = self.boots().last().unwrap_or_default();
        let is_earlier = |head: &Head| {
            (head.first.as_ref()).is_some_and(|span| Some(span.start.monotonic_ns) <= from_ns)
        };
        let first = files.iter().rposition(is_earlier).unwrap_or(0);
        Ok(Vec::from_iter(
            files[first..].iter().map(|it| it.path.clone()),
        ))
    }

    /// The kernel's name for the machine.
    pub fn machine(&self) -> &str {
        &self.newest().owner.machine
    }

    pub(crate) fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    /// Every span, the oldest first, with one file in memory at a time. A file that is cut off or
    /// damaged gives its spans up to there.
    pub fn spans(&self) -> impl Iterator<Item = Result<Span>> {
        self.files.iter().flat_map(Head::spans)
    }

    /// Reads the last boot's files again, and waits a moment if the daemon is about to record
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
        let found = Self::find(&self.state_dir.join(DIRECTORY))?;
        let mut boots = found.into_iter().flat_map(Self::by_boot);
        if let Some(fresh) = boots.rfind(|it| it.boot() == self.boot() && it.host() == self.host())
        {
            *self = fresh;
        }
        Ok(())
    }

    /// The clock's reading at the end of the newest file.
    fn end_ns(&self, clock: Clock) -> Result<Option<i64>> {
        let newest = self.newest().spans().last();
        let newest = newest.transpose()?.and_then(|span| span.on(clock));
        Ok(newest.map(|span| clock.at(&span.end)))
    }

    fn is_fresh(&self) -> bool {
        let modified = || self.newest().path.metadata().ok()?.modified().ok();
        modified().is_some_and(|modified| modified.elapsed().unwrap_or_default() < LAG)
    }

    /// The map for the `readings` of a clock. A narrow range saves memory.
    pub fn map(&self, clock: Clock, readings: RangeInclusive<i64>) -> Result<Map> {
        let mut map = Map::new(clock, readings);
        for boot in self.boots() {
            let is_last = boot[0].owner.boot == self.boot();
            if clock == Clock::System || is_last {
                let mut spans = boot.iter().flat_map(Head::spans);
                spans.try_for_each(|span| span.map(|span| map.push(span)))?;
                let is_growing = is_last && self.is_fresh() && !self.has_waited;
                map.end_boot(is_growing, self.monotonic_ahead_ns().filter(|_| is_last));
            }
        }
        Ok(map)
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
        let context = self.newest().context;
        let offset_ns = context.map_or(0, |context| context.monotonic_offset_ns);
        (self.boot() == kernel::boot()).then(|| offset_ns - kernel::monotonic_offset_ns())
    }
}

/// Each file of a history below `directory`, after its state directory, by name.
fn files_below(directory: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut files = Vec::new();
    let walk = WalkDir::new(directory).max_depth(DEPTH + 2);
    for entry in walk.follow_links(true).sort_by_file_name() {
        let path = match entry {
            Ok(entry) if entry.file_type().is_file() => entry.into_path(),
            Err(error) if error.depth() == 0 => {
                let cause = error.into_io_error().unwrap_or(ErrorKind::Other.into());
                bail!("cannot read {}: {cause}", directory.display());
            }
            _ => continue,
        };
        if path.extension().is_some_and(|end| end == EXTENSION)
            && let Some(parent) = path.parent().filter(|it| it.ends_with(DIRECTORY))
            && let Some(state_dir) = parent.parent()
        {
            files.push((state_dir.to_owned(), path));
        }
    }
    Ok(files)
}

/// Whether two names are the same, give or take letter case and a domain on one side.
pub(crate) fn are_alike(one: &str, other: &str) -> bool {
    let shortens_to = |long: &str, short: &str| {
        (long.split_once('.')).is_some_and(|(first, _)| first.eq_ignore_ascii_case(short))
    };
    let (one, other) = (one.trim(), other.trim());
    one.eq_ignore_ascii_case(other) || shortens_to(one, other) || shortens_to(other, one)
}
