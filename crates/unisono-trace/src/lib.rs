//! What each host's clocks read in cluster time, kept on disk, and the traces and logs that are read with it.

pub mod align;
pub mod archive;
pub mod attribution;
mod collectives;
pub mod convert;
mod decimal;
mod formats;
pub mod history;
mod latest;
mod listing;
pub mod logs;
pub mod notes;
pub mod progress;
pub mod stragglers;
pub mod traces;
