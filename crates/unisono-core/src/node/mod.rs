//! One host's state machine, wired together from the layers below.

mod event;
mod payload;
mod source;
mod status;
mod wiring;

pub use event::{Counters, Event};
pub use status::NodeStatus;
pub use wiring::{Node, Startup};
