//! Real daemons on the rigs, and the installed program. scripts/system-tests runs these.

mod delays;
mod disks;
mod elections;
mod exports;
mod failover;
mod go;
mod history;
mod install;
mod interfaces;
mod jobs;
mod launchers;
mod monitoring;
mod orders;
mod packages;
mod paths;
mod readers;
mod recorders;
mod routes;
mod sickness;
mod testnet;
mod traces;
mod upgrade;
mod utc;
