//! Real daemons on loopback, and the command line. Nothing here needs root or limits a time.

mod agreement;
mod commit_wait;
mod control;
mod conversions;
mod convert;
mod cost;
mod demo;
mod doctor;
mod exec;
mod exports;
mod history;
mod init;
mod interface;
mod judge;
mod metrics;
mod outages;
mod outputs;
mod readers;
mod refusals;
mod reload;
mod restarts;
mod service;
mod sim;
mod state_dirs;
mod survey;
mod views;
