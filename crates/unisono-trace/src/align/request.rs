//! What the caller asks for.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::history::Clock;

/// What to align, and with what.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    /// Traces, and directories of them.
    pub traces: Vec<PathBuf>,
    /// State directories, or directories of them.
    pub histories: Vec<PathBuf>,
    /// The hosts of ranks and of traces.
    pub hosts: Vec<(Subject, String)>,
    /// The ranks of traces that state none.
    pub ranks: Vec<(PathBuf, u64)>,
    /// The clock of traces whose times are no dates.
    pub clock: Option<Clock>,
    /// The boot of those, by its id.
    pub boot: Option<String>,
    /// The directory to write in.
    pub out: PathBuf,
    /// Whether to write one file for all traces of each format.
    pub merge: bool,
    /// Whether to write the traces even if their collectives prove the result wrong.
    pub ignore_collectives: bool,
    /// How many traces to work on at once. The default is one to a CPU, and at most 16.
    pub jobs: Option<NonZeroUsize>,
}

/// What a host is given for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// The traces of a rank.
    Rank(u64),
    /// A trace, by its path or its file's name.
    File(PathBuf),
}
