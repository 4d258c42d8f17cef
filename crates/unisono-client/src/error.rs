//! Every way in which reading or publishing can fail.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Why there is no time to give. Each message names the cause and the fix.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// No daemon has made a page at this path.
    NoPage(PathBuf),
    /// The file at this path is shorter than a page.
    Truncated(PathBuf),
    /// The file at this path is not a page, or is damaged.
    Foreign(PathBuf),
    /// The page at this path has a layout that this library predates.
    NewerVersion(PathBuf),
    /// The page at this path was written before the last boot, or by another host.
    OtherBoot(PathBuf),
    /// Another user controls this default run directory.
    UntrustedRunDir(PathBuf),
    /// Another daemon is publishing at this path.
    Locked(PathBuf),
    /// The operating system refused access to this path.
    Io(PathBuf, io::Error),
    /// The daemon has published no time yet.
    NotSynchronized,
    /// The daemon has taken its time back.
    Withdrawn,
    /// The last publication is too old to trust.
    Expired,
    /// The history does not cover the value to convert.
    OutOfRange,
    /// The system clock was stepped, or not watched, around the time to convert.
    AmbiguousSystemTime,
    /// The daemon follows no adapter clock, or none of that name.
    NoAdapterClock,
    /// The host has several adapters, and none was named.
    AmbiguousAdapter,
    /// The time to wait for belongs to another timeline.
    OtherTimeline,
    /// The time to wait for had not certainly passed by the timeout.
    TimedOut,
    /// The offset between this process's time namespace and the daemon's is unknown.
    TimeNamespace,
    /// No majority of the references gives UTC.
    NoUtc,
    /// No majority of the references agrees on UTC.
    UtcDisputed,
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io(path.to_owned(), source)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoPage(path) => write!(
                f,
                "no clock page at {}: start `unisono run`, or name the run directory that it uses",
                path.display()
            ),
            Self::Truncated(path) => write!(
                f,
                "the clock page {} is truncated: restart the daemon, which repairs it",
                path.display()
            ),
            Self::Foreign(path) => write!(
                f,
                "{} is damaged or is not a clock page: check the run directory, or restart the daemon",
                path.display()
            ),
            Self::NewerVersion(path) => write!(
                f,
                "the clock page {} has a newer layout than this reader knows: upgrade the unisono library",
                path.display()
            ),
            Self::OtherBoot(path) => write!(
                f,
                "the clock page {} is from another boot or host: start the daemon, with a run directory local to this host",
                path.display()
            ),
            Self::UntrustedRunDir(path) => write!(
                f,
                "another user owns or can replace the run directory {}: remove it, or set UNISONO_RUN_DIR to another",
                path.display()
            ),
            Self::Locked(path) => write!(
                f,
                "another daemon is already publishing {}: stop it, or choose another --run-dir",
                path.display()
            ),
            Self::Io(path, source) => write!(
                f,
                "cannot use {}: {source}; check the path, its permissions and the free space",
                path.display()
            ),
            Self::NotSynchronized => f.write_str(
                "the clock is not synchronized yet: wait with `unisono wait`, or see `unisono status`",
            ),
            Self::Withdrawn => f.write_str(
                "the daemon has withdrawn the time, because it stopped or cannot vouch for it: see `unisono status`",
            ),
            Self::Expired => f.write_str(
                "the published time has expired, because the daemon stopped or lost its parent: see `unisono status`",
            ),
            Self::OutOfRange => f.write_str(
                "the value is outside the clock's history: convert it within a minute of taking it, from a time when the clock was synchronized",
            ),
            Self::AmbiguousSystemTime => f.write_str(
                "the system clock was stepped, or the daemon was not watching it, around that time: take a new timestamp, or use a raw stamp",
            ),
            Self::NoAdapterClock => f.write_str(
                "the daemon follows no adapter clock, or none of that name: run it over RDMA, on a device with completion timestamps; `unisono status` lists its ports",
            ),
            Self::AmbiguousAdapter => f.write_str(
                "this host has several adapters, each with its own clock: name the device that the ticks are from, or give the daemon one with --device",
            ),
            Self::OtherTimeline => f.write_str(
                "that time belongs to another timeline and cannot be compared: take a new one",
            ),
            Self::TimedOut => f.write_str(
                "that time had not certainly passed by the timeout: wait longer, or check the bound with `unisono status`",
            ),
            Self::TimeNamespace => f.write_str(
                "cannot tell how this process's time namespace differs from the daemon's: upgrade the daemon, and read with /proc mounted, from a process that has not called unshare(CLONE_NEWTIME)",
            ),
            Self::NoUtc => f.write_str(
                "there is no bound to UTC, because no majority of the references gives one: see that they run with a synchronized chronyd; `unisono status` names what each lacks",
            ),
            Self::UtcDisputed => f.write_str(
                "there is no bound to UTC, because no majority of the references agrees: see `unisono status`, and check their sources",
            ),
        }
    }
}

impl std::error::Error for Error {}
