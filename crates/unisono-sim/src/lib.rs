//! A deterministic cluster simulator. It drives the daemon's own core in virtual time, and knows
//! the truth. One scenario and seed give one run.

mod draw;
mod fabric;
mod fault;
mod host;
mod judge;
mod oscillator;
pub mod random;
pub mod scenario;
mod simulation;

pub use fault::{Fault, FaultKind};
pub use judge::{Outcome, Replacement, Spread};
pub use scenario::Scenario;
pub use simulation::{Passage, Simulation};
