//! One HTML page about a live cluster, its history, a simulation or a job.

mod chart;
mod frame;
mod heat;
mod history;
mod job;
mod live;
mod page;
mod series;
mod simulated;
#[cfg(test)]
mod tests;
mod tree;

pub use frame::REPORT;
pub use history::from_history;
pub use job::render_job;
pub use live::from_daemon;
pub use page::{Subject, render};
pub use simulated::from_simulation;
