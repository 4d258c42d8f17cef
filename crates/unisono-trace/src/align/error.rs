//! Why traces are refused.

use std::io;
use std::path::Path;

/// Why nothing was written. It names the file and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    is_interruption: bool,
}

impl Error {
    pub(super) fn new(message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            is_interruption: false,
        }
    }

    pub(super) fn about(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::new(format_args!("{}: {cause}", path.display()))
    }

    pub(super) fn writing(path: &Path, cause: io::Error) -> Self {
        Self::new(format_args!("cannot write {}: {cause}", path.display()))
    }

    pub(super) fn is_interruption(&self) -> bool {
        self.is_interruption
    }
}

/// What went wrong with a trace whose name is not at hand.
#[derive(Debug)]
pub enum Cause {
    Refused(String),
    Interrupted,
    /// It names its own file.
    Output(Error),
}

impl Cause {
    /// Says in which field of the trace it was.
    pub fn within(self, field: &str) -> Self {
        match self {
            Self::Refused(cause) => Self::Refused(format!("in {field}, {cause}")),
            other => other,
        }
    }

    pub fn about(self, path: &Path) -> Error {
        match self {
            Self::Refused(cause) => Error::about(path, cause),
            Self::Interrupted => Error {
                message: "interrupted; nothing was written".into(),
                is_interruption: true,
            },
            Self::Output(error) => error,
        }
    }
}

impl From<String> for Cause {
    fn from(cause: String) -> Self {
        Self::Refused(cause)
    }
}

impl From<&str> for Cause {
    fn from(cause: &str) -> Self {
        Self::Refused(cause.into())
    }
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        Self::Output(error)
    }
}
