//! Histories of simulated hosts, and traces that are aligned with them.

mod align;
mod attribution;
mod collisions;
mod history;
mod host;
mod refusals;
mod writer;
