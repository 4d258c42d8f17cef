//! What each host's clocks read in cluster time, kept on disk, and traces rewritten with it.

pub mod align;
pub mod archive;
pub mod attribution;
pub mod convert;
mod decimal;
mod formats;
pub mod history;
mod listing;
pub mod notes;
pub mod progress;
