//! Why a file has no clock.

use crate::{history, notes};

/// Why a file has no clock.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A history cannot be read.
    #[error(transparent)]
    History(#[from] history::Error),
    /// A note cannot be read.
    #[error(transparent)]
    Notes(#[from] notes::Error),
    /// The evidence leaves no clock, or several. The number is the file's index among those given.
    #[error("{1}")]
    Refused(usize, String),
}

/// Refuses the first file, or the only one.
pub(super) fn refuse<T>(cause: String) -> Result<T, Error> {
    Err(Error::Refused(0, cause))
}
