//! The unisono daemon: one thread that joins the core's node to clocks, ports and the page.
//!
//! `ports` carry packets, and `network` joins them to the node. `serving` decides what readers get,
//! and `outputs` pass that decision on. `state` is what outlasts the process. `daemon` is the loop.

mod control;
mod counter;
mod daemon;
pub mod doctor;
mod fit;
mod host;
mod loader;
mod network;
mod options;
mod orders;
mod outputs;
mod ports;
pub mod record;
mod reference;
pub mod selftest;
mod server;
mod serving;
mod state;
mod thread;
mod warnings;

pub use daemon::{Requests, run};
pub use options::{ClockBoundTime, Options};
pub use ports::verbs_options;
