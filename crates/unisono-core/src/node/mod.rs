//! One host's state machine, wired together from the layers below.

mod event;
mod payload;
mod source;
mod wiring;

pub use event::{Counters, Event};
pub use wiring::{Node, Startup};
