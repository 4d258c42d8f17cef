//! The report: one HTML page about a live cluster, its history or a simulation.

mod chart;
mod heat;
mod history;
mod live;
mod page;
mod series;
mod simulated;
#[cfg(test)]
mod tests;
mod tree;

pub use history::from_history;
pub use live::from_daemon;
pub use page::{REPORT, Subject, render};
pub use simulated::from_simulation;
