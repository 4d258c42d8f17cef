//! How commands write the files that users name, and show text that users wrote.
//! docs/reference/security.md states the rules.

mod file;
mod inputs;
pub mod text;

pub use file::{Draft, Kind, TEMPORARY_PREFIX, Target, Whole, cannot_write, head};
pub use inputs::Inputs;
