//! UDP and RDMA behind one interface. Ports yield events, and know nothing of the node.

mod port;
mod rdma;
mod udp;

pub use port::{Context, Notice, Oddities, Port, PortEvent};
pub use rdma::{Rdma, verbs_options};
pub use udp::{Udp, await_address};
