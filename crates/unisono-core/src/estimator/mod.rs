//! Turns "no later than" and "no earlier than" readings of a clock into a map to that clock.

mod blend;
mod bound;
mod drift;
mod fit;
mod history;
pub mod hull;
mod rate;
mod tracker;
mod trend;

pub use fit::{Constraint, Estimator, Fit, READING_LIMIT, Residuals, Side};
pub use tracker::{Tracked, Tracker};

pub(crate) use rate::RateFit;
