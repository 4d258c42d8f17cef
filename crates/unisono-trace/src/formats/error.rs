//! How a failure comes to name its file.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Error, anyhow};

use crate::progress::Interrupted;

pub const CHANGED: &str = "it changed while it was read; wait until it is written";
pub const ALIGNED_ALREADY: &str = "it is in cluster time already; pass the original";
/// This error stands for an interruption, since no read of a file gives it.
pub const INTERRUPTION: ErrorKind = ErrorKind::ConnectionAborted;

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {}", .0.display(), .1)]
struct CannotWrite(PathBuf, io::Error);

/// Why a file is not taken for a trace at all. One that was only found in a directory is then skipped.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoTrace(pub String);

/// How a file ends too early. It may have been a trace, whatever is left of it.
#[derive(Debug, thiserror::Error)]
#[error("it is truncated: {0}; copy or record it again")]
pub struct Truncated(pub String);

pub fn about(path: &Path, cause: impl Display) -> Error {
    anyhow!("{}: {cause}", path.display())
}

/// Adds the name of the trace being read, if the failure is that one's fault.
pub fn while_reading(path: &Path, error: Error) -> Error {
    match error.is::<Interrupted>() || error.is::<CannotWrite>() {
        true => error,
        false => about(path, error),
    }
}

/// For a failure to write `path`.
pub fn failure(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| CannotWrite(path.into(), cause).into()
}

pub fn read_failure(error: io::Error) -> Error {
    match error.kind() {
        INTERRUPTION => Interrupted.into(),
        ErrorKind::UnexpectedEof => Truncated("its compressed stream ends early".into()).into(),
        _ => anyhow!("cannot read it: {error}"),
    }
}
