//! Merges hosts' logs in the order of cluster time. docs/guides/logs.md is the manual.

mod failure;
mod hosts;
mod lines;
mod merge;
mod printer;
mod source;

pub use failure::{Failure, first_failures};
pub use merge::{Outcome, Summary, merge};
pub use printer::moment;
