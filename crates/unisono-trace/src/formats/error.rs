//! How a failure comes to name its file.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Error, anyhow};

/// A failure that is not the fault of the trace being read.
#[derive(Debug, thiserror::Error)]
pub enum Abort {
    #[error("interrupted; nothing was written")]
    Interrupted,
    #[error("cannot write {}: {}", .0.display(), .1)]
    Writing(PathBuf, io::Error),
}

/// Why a file is not taken for a trace at all. One that was only found in a directory is then skipped.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoTrace(pub String);

pub fn about(path: &Path, cause: impl Display) -> Error {
    anyhow!("{}: {cause}", path.display())
}

/// Adds the name of the trace being read, unless the failure is an [`Abort`].
pub fn while_reading(path: &Path, error: Error) -> Error {
    match error.is::<Abort>() {
        true => error,
        false => about(path, error),
    }
}
