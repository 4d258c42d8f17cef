//! The SQLite exports of Nsight Systems.
//!
//! Times count from the session's start, which the export gives on the system clock. `nsys` takes
//! them from the CPU's counter, and scales them to the monotonic clock's advance over the session.

mod database;
mod export;
mod work;

pub use export::{Export, is_aligned, read, recognizes, rewrite};
pub use work::visit;
