//! What each host's clocks read in cluster time, kept on disk, and traces rewritten with it.

pub mod align;
pub mod attribution;
pub mod convert;
mod decimal;
pub mod history;
pub mod notes;
