//! UDP and RDMA behind one interface. Ports yield events, and know nothing of the node.

mod port;
mod rdma;
mod udp;

pub use port::{AdapterScale, Context, Notice, Oddities, Port, PortEvent};
pub use rdma::{AdapterClock, Finder, named_interface, verbs_options};
pub use udp::{Seeds, Udp, await_address};
