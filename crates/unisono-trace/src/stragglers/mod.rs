//! Finds what held a job up. docs/guides/stragglers.md is the manual.

mod blame;
mod cause;
mod episodes;
mod findings;
mod job;
mod operations;
mod periods;
mod search;
mod stalls;
mod steps;
mod verdict;
mod waits;

pub use findings::{Cause, Column, Findings, Incident, Link, RankRow};
pub use search::Search;
