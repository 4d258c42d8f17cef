//! A cluster of daemons with wrong clocks on this machine, and a job that runs on it.

mod cluster;
mod training;

pub use cluster::{Demo, HOSTS, Tally};
pub use training::{Training, train};
