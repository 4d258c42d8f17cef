//! Real daemons on the modeled adapter of rigs/model_hca.c.

mod doctor;
mod faults;
mod flows;
mod hardware;
mod modes;
mod paths;
mod rails;
mod selftest;
