//! The whole cluster at a glance: every host's state, and every link's delay and loss.
//!
//! A follower measures both directions of its edges. Its summaries ride toward the root in the
//! spare room of probes, and any host fetches the root's table when it is asked to.

mod collector;
mod cookie;
mod diagnosis;
mod fetch;
mod meter;
mod offset;
mod on_demand;
mod queries;
mod rails;
mod responder;
mod rows;
mod store;
mod table;
mod window;

pub use diagnosis::Diagnosis;
pub use on_demand::MAX_ON_DEMAND;
pub use rows::{
    BoundParts, Delay, HostRow, HostState, LinkRow, LinkSecond, PathChange, RailRow, Telemetry,
    Traffic,
};
pub use table::Table;

pub(crate) use collector::Collector;
pub(crate) use on_demand::OnDemand;
pub(crate) use queries::Queries;
