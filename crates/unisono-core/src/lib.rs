//! The clock logic of unisono: time types, the estimator, the wire format and a host's state
//! machine.
//!
//! Nothing here reads a clock, opens a socket or draws ambient randomness. A driver feeds a
//! [`Node`] with packets, stamps and the time, and sends what it asks to have sent.
//!
//! The modules form layers, and each uses only earlier ones: `base`; `estimator` and
//! `membership`; `wire`; `link`, `clocks` and `election`; `context`; `rails`; `selection`, `root`, `telemetry`, `joining` and `utc`;
//! `node`.

mod base;
mod clocks;
mod context;
mod election;
pub mod estimator;
mod joining;
pub mod link;
mod membership;
mod node;
mod rails;
mod root;
mod selection;
pub mod telemetry;
mod utc;
pub mod wire;

pub use base::flow::Flow;
pub use base::host::{HostId, LONGEST_NAME, is_name};
pub use base::key::Key;
pub use base::pace::LONGEST_SLEEP;
pub use base::promise::{Origin, Promise, Relay, State};
pub use base::stamp::{ClockId, LocalStamp};
pub use base::{map, reference, route, section, settings, time, timeline};
pub use clocks::{AdapterClock, ClockEvent, SendStamp, View};
pub use election::{ElectionEvent, Vote};
pub use joining::Obstacle;
pub use membership::directory::MAX_JOINED;
pub use membership::{layout, roster, rules, voters};
pub use node::{Counters, Event, Node, NodeStatus, Startup};
pub use selection::SelectionEvent;
pub use utc::{NoUtc, ReferenceState};
