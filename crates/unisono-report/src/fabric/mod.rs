//! Asks the InfiniBand subnet administrator, and explains its codes.

mod explain;
mod query;
mod report;

pub use explain::{GivenRate, all_rates, covering_code, rate, time_code};
pub use query::{path, sa};
pub use report::Report;
