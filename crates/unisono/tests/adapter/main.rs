//! Real daemons on the modeled adapter of rigs/model_hca.c.

#[path = "../support/mod.rs"]
mod support;

mod doctor;
mod faults;
mod model;
mod modes;
mod paths;
