//! The clock logic of unisono: time types, the estimator, the wire format and a host's state
//! machine.
//!
//! Nothing here reads a clock, opens a socket or draws ambient randomness. A driver feeds a
//! [`Node`] with packets, stamps and the time, and sends what it asks to have sent.

mod bridge;
pub mod estimator;
pub mod layout;
mod link;
pub mod map;
mod named;
mod node;
mod root;
pub mod roster;
pub mod route;
pub mod settings;
pub mod survey;
pub mod time;
pub mod timeline;
pub mod wire;

pub use node::{
    Allowance, BoundParts, Counters, EdgeRecord, Event, LocalStamp, MAX_VISITS, Node, Observation,
    Origin, State, Transmit, View,
};
pub use root::Ballot;
