//! Real daemons on the rigs, and the installed program. scripts/system-tests runs these.

#[path = "../support/mod.rs"]
mod support;

mod disks;
mod failover;
mod install;
mod softroce;
mod testnet;
mod upsets;
