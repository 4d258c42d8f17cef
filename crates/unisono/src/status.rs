//! Statuses and telemetry as text.

pub mod digest;
pub mod tables;
pub mod text;
