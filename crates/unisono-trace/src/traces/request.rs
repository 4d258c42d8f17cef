//! What the caller asks for.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::history::Clock;

/// Some traces, and what is known of their clocks.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selection {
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
