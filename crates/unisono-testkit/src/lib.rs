//! Clusters of real daemons with wrong clocks, and a judge that reads their pages from outside.
//!
//! The kit runs the `unisono` program that cargo builds for that package's tests and benchmarks.
#![allow(missing_docs, reason = "most helpers say it all in their names")]

pub mod adapter;
pub mod allocations;
pub mod build;
pub mod c_reader;
pub mod chronyd;
pub mod cluster;
pub mod command;
pub mod convert;
pub mod delays;
pub mod failures;
pub mod flood;
pub mod guest;
pub mod history;
pub mod host;
pub mod job;
pub mod judge;
pub mod network;
pub mod recorders;
pub mod report;
pub mod scrape;
pub mod sickness;
pub mod stepper;
pub mod training;
pub mod truth;
pub mod usage;

mod paths;
mod wait;

pub use paths::{checkout, input, program, rig, scratch, stored};
pub use wait::{PATIENCE, SECOND, eventually};
