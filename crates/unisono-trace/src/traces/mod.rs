//! A job's traces: finding them, the first pass over each, and whose clocks stamped them.

mod hosts;
pub(crate) mod inputs;
pub(crate) mod parallel;
mod request;
mod trace;

pub use hosts::Missing;
pub(crate) use hosts::{missing, of_ranks, place};
pub use request::{Selection, Subject};
pub use trace::Skipped;
pub(crate) use trace::{Read, Trace, read_all};
