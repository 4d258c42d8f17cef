//! How long work shows that it goes on, and is stopped.

/// Is told of each number of bytes read from a trace's file, and returns whether to go on.
/// Other work tells it of 0.
pub type Progress<'a> = &'a (dyn Fn(u64) -> bool + Sync);

/// For work that is never stopped.
pub const UNWATCHED: Progress = &|_| true;

/// The work was stopped.
#[derive(Debug, thiserror::Error)]
#[error("interrupted; nothing was written")]
pub struct Interrupted;

pub(crate) fn proceed(progress: Progress) -> Result<(), Interrupted> {
    progress(0).then_some(()).ok_or(Interrupted)
}
