//! Real daemons on loopback, and the command line. Nothing here needs root or limits a time.

#[path = "../support/mod.rs"]
mod support;

mod agreement;
mod control;
mod conversions;
mod demo;
mod doctor;
mod init;
mod interface;
mod judge;
mod outages;
mod refusals;
mod reload;
mod restarts;
mod sim;
