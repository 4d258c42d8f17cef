//! This host's own counters, the maps between them, and cluster time on each.

mod counters;
mod view;

pub use counters::ClockEvent;
pub(crate) use counters::Clocks;
pub use view::View;
