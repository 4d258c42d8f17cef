//! Tests this host's RDMA adapters against each other. They share the CPU's counter, so the truth is known.

mod probing;
mod verdict;

pub use verdict::{Outcome, examine};
