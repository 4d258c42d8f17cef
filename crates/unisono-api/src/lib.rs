//! What the daemon and its tools share: the configuration, the status and the control protocol.

pub mod config;
pub mod control;
pub mod poll;
pub mod state;
pub mod status;
pub mod units;
