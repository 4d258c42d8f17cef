//! Merges hosts' logs in the order of cluster time. docs/guides/logs.md is the manual.

mod failure;
mod hosts;
mod lines;
mod merge;
mod printer;
mod source;
mod summary;

pub use failure::Failure;
pub use merge::merge;
pub use summary::{Outcome, Summary};
