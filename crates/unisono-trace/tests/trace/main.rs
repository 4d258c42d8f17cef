//! Histories of simulated hosts, and traces that are aligned with them.

mod align;
mod history;
mod host;
mod refusals;
