//! Open clusters: how a host that no configuration lists joins, and how all hosts learn of it.
//!
//! An *applicant* asks the root, whose *registry* adds it to the directory. Every other host has a
//! *replica* of that, which it keeps up with its parent's. None of this needs an election, and the
//! bound never rests on it: it decides only who probes whom.

mod applicant;
mod contacts;
mod hosts;
mod registry;
mod replica;

pub use applicant::Obstacle;
pub(crate) use hosts::Hosts;
