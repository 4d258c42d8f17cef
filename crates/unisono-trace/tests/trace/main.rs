//! Histories of simulated hosts, and traces that are aligned with them.

mod align;
mod attribution;
mod collisions;
mod formats;
mod history;
mod host;
mod periods;
mod refusals;
mod writer;
