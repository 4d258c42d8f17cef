//! Real daemons on the rigs, and the installed program. scripts/system-tests runs these.

#[path = "../support/mod.rs"]
mod support;

mod delays;
mod disks;
mod exports;
mod failover;
mod install;
mod launchers;
mod monitoring;
mod packages;
mod testnet;
mod traces;
mod upsets;
