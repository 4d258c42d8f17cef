//! This host's own counters, the maps between them, and cluster time on each.

mod adapter;
mod counters;
mod load;
mod view;

pub use adapter::{AdapterClock, SendStamp};
pub use counters::ClockEvent;
pub(crate) use counters::Clocks;
pub(crate) use load::Load;
pub use view::View;
