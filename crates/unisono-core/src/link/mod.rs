//! Everything between this host and its peers: handshakes, probes and the maps to their clocks.
//!
//! A *link* is this host's state toward one peer. Its handshake opens a *session*: a run of
//! numbered probes over one port. If this host follows the peer, the link also has an *edge*: the
//! map to the peer's clock, which outlives sessions. Each end of a session *searches* the flows for the
//! shortest path, on the advice of the edge's *ranking* of them.

mod boots;
mod changes;
mod edge;
mod endpoint;
mod event;
mod greeting;
mod handshake;
mod losses;
mod messages;
mod one_sided;
mod pairing;
mod peer;
mod ranking;
mod reliable;
mod replay;
mod search;
mod session;
mod stamps;
mod table;
mod timers;

pub use event::{Arrival, EdgeRecord, LinkEvent, Transmit};
pub use peer::Link;

pub(crate) use boots::Boots;
pub(crate) use edge::Edge;
pub(crate) use peer::Loss;
pub(crate) use session::Payload;
pub(crate) use stamps::Stamped;
pub(crate) use table::Links;
