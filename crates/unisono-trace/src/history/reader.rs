//! Finds histories, and reads their spans.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use unisono_core::time::nanos;
use walkdir::WalkDir;

use super::format::{Decoder, EXTENSION, Unreadable, VERSION};
use super::{Clock, DIRECTORY, Map, Owner, Span};

/// How far below a given directory a state directory may lie.
const DEPTH: usize = 3;
/// Enough for a file up to its first span.
const HEAD_BYTES: u64 = 2048;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// No daemon writes a file of even a tenth of this.
const FILE_BYTES: u64 = 16 << 20;
/// A daemon that runs has written its history up to less than this long ago.
const LAG: Duration = Duration::from_secs(2);

/// Why a history cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or a directory cannot be read.
    #[error("cannot read {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    /// A file has a later format.
    #[error("{} has format {}, but this release of unisono reads format {VERSION}; use a later one", .0.display(), .1)]
    Version(PathBuf, u32),
    /// A directory holds no history.
    #[error("{} holds no history; give a daemon's state directory, or a directory of them", .0.display())]
    Absent(PathBuf),
}

/// What one host recorded in one state directory. Its daemon may still be writing.
#[derive(Clone, Debug)]
pub struct History {
    state_dir: PathBuf,
    /// The oldest first. There is at least one.
    files: Vec<Head>,
    /// Whether other boots are left out.
    is_one_boot: bool,
}

/// The start of a file.
#[derive(Clone, Debug)]
struct Head {
    path: PathBuf,
    owner: Owner,
    /// On the monotonic clock.
    began_ns: Option<i64>,
}

impl History {
    /// The histories in a state directory, or in state directories up to three levels below
    /// `directory`, by directory and host. Finding none is an error.
    pub fn find(directory: &Path) -> Result<Vec<Self>, Error> {
        let mut found = BTreeMap::<_, Vec<Head>>::new();
        for (state_dir, path) in files_in_state_dirs(directory, DIRECTORY, EXTENSION)? {
            if let Some((owner, mut spans)) = open(&path, HEAD_BYTES)? {
                let began_ns = spans.next().map(|span| span.start.monotonic_ns);
                let heads = found.entry((state_dir, owner.host.to_lowercase()));
                heads.or_default().push(Head {
                    path,
                    owner,
                    began_ns,
                });
            }
        }
        if found.is_empty() {
            return Err(Error::Absent(directory.into()));
        }
        let running = fs::read_to_string(BOOT_ID).unwrap_or_default();
        let history = |((state_dir, _), heads)| Self::new(state_dir, heads, running.trim());
        Ok(found.into_iter().map(history).collect())
    }

    /// `heads` are in the order of cluster time, which may go back where a new timeline begins.
    fn new(state_dir: PathBuf, mut heads: Vec<Head>, running_boot: &str) -> Self {
        let boots = heads.iter().map(|head| head.owner.boot.clone());
        let places: HashMap<_, _> = boots.zip(0..).collect();
        heads.sort_by_key(
            |Head {
                 owner, began_ns, ..
             }| { (owner.boot == running_boot, places[&owner.boot], *began_ns) },
        );
        Self {
            state_dir,
            files: heads,
            is_one_boot: false,
        }
    }

    /// One history for each boot, the oldest first.
    pub fn by_boot(self) -> Vec<Self> {
        let history = |files: &[Head]| Self {
            state_dir: self.state_dir.clone(),
            files: files.into(),
            is_one_boot: true,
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

    /// The kernel's name for the machine.
    pub fn machine(&self) -> &str {
        &self.newest().owner.machine
    }

    /// The state directory.
    pub fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    /// Every span, the oldest first, with one file in memory at a time. A file that is cut off or
    /// damaged gives its spans up to there.
    pub fn spans(&self) -> impl Iterator<Item = Result<Span, Error>> {
        self.files.iter().flat_map(|head| spans_in(&head.path))
    }

    /// Whether `name` is this host's, give or take letter case and a domain on one side.
    pub fn is_called(&self, name: &str) -> bool {
        are_alike(self.host(), name)
    }

    /// Waits a moment if the daemon is about to record `reading_ns`. Returns whether the history grew.
    pub fn catch_up(&mut self, clock: Clock, reading_ns: i64) -> Result<bool, Error> {
        let (began, first_end_ns) = (Instant::now(), self.end_ns(clock)?);
        loop {
            self.find_again()?;
            let end_ns = self.end_ns(clock)?;
            let is_near = |end_ns: i64| (end_ns + 1..end_ns + nanos(LAG)).contains(&reading_ns);
            if !end_ns.is_some_and(is_near) || !self.is_fresh() || began.elapsed() > LAG {
                return Ok(end_ns != first_end_ns);
            }
            sleep(LAG / 40);
        }
    }

    fn find_again(&mut self) -> Result<(), Error> {
        let mut found = Self::find(&self.state_dir.join(DIRECTORY))?;
        if self.is_one_boot {
            found = found.into_iter().flat_map(Self::by_boot).collect();
            found.retain(|fresh| fresh.boot() == self.boot());
        }
        found.retain(|fresh| fresh.host() == self.host());
        if let Some(fresh) = found.pop() {
            *self = fresh;
        }
        Ok(())
    }

    /// The clock's reading at the end of the newest file.
    fn end_ns(&self, clock: Clock) -> Result<Option<i64>, Error> {
        let newest = spans_in(&self.newest().path).last();
        Ok(newest.transpose()?.map(|span| match clock {
            Clock::System => span.end.system_ns,
            Clock::Monotonic => span.end.monotonic_ns,
        }))
    }

    fn is_fresh(&self) -> bool {
        let modified = || self.newest().path.metadata().ok()?.modified().ok();
        modified().is_some_and(|modified| modified.elapsed().unwrap_or_default() < LAG)
    }

    /// The map for the `readings` of a clock. A narrow range saves memory.
    pub fn map(&self, clock: Clock, readings: RangeInclusive<i64>) -> Result<Map, Error> {
        let mut map = Map::new(clock, readings);
        for boot in self.boots() {
            if clock == Clock::System || boot[0].owner.boot == self.boot() {
                let mut spans = boot.iter().flat_map(|head| spans_in(&head.path));
                spans.try_for_each(|span| span.map(|span| map.push(&span)))?;
                map.end_boot();
            }
        }
        Ok(map)
    }
}

/// Each file `STATE_DIR/kind/*.extension` below `directory`, after its state directory, by name.
pub(crate) fn files_in_state_dirs(
    directory: &Path,
    kind: &str,
    extension: &str,
) -> Result<Vec<(PathBuf, PathBuf)>, Error> {
    let mut files = Vec::new();
    let walk = WalkDir::new(directory).max_depth(DEPTH + 2);
    for entry in walk.follow_links(true).sort_by_file_name() {
        let path = match entry {
            Ok(entry) if entry.file_type().is_file() => entry.into_path(),
            Err(error) if error.depth() == 0 => {
                let cause = error.into_io_error().unwrap_or(ErrorKind::Other.into());
                return Err(Error::Io(directory.into(), cause));
            }
            _ => continue,
        };
        let is_wanted = path.extension().is_some_and(|end| end == extension);
        let parent = path.parent().filter(|it| is_wanted && it.ends_with(kind));
        if let Some(state_dir) = parent.and_then(Path::parent) {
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

fn spans_in(path: &Path) -> impl Iterator<Item = Result<Span, Error>> {
    let (opened, error) = match open(path, FILE_BYTES) {
        Ok(opened) => (opened, None),
        Err(error) => (None, Some(Err(error))),
    };
    let spans = opened.into_iter().flat_map(|(_, decoder)| decoder);
    spans.map(Ok).chain(error)
}

/// Gives nothing for a file that holds nothing yet, or that its daemon has just deleted.
fn open(path: &Path, limit: u64) -> Result<Option<(Owner, Decoder)>, Error> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            return Err(Error::Io(path.into(), error));
        }
        _ => {}
    }
    match Decoder::open(bytes) {
        Ok(opened) => Ok(Some(opened)),
        Err(Unreadable::Empty) => Ok(None),
        Err(Unreadable::Version(version)) => Err(Error::Version(path.into(), version)),
    }
}
