//! Timestamped packets over libibverbs, on InfiniBand and RoCE.
//!
//! An [`Endpoint`] owns one unreliable-datagram (UD) queue pair on one [`Port`]. Hosts swap their
//! [`Endpoint::address`] by other means and [`Connector::connect`] to each other. The caller then
//! waits on [`Endpoint::fd`] and calls [`Endpoint::poll`]. One-sided probing adds a [`Reliable`]
//! connection (RC) for each peer.
//!
//! Stamps are raw ticks of the adapter's free-running counter, which no PTP daemon steers.
//! [`TickUnwrapper`] turns them into nanoseconds. Without an adapter clock there are no stamps:
//! read a host clock before sending and after polling.

mod address;
mod buffers;
mod clock;
mod clock_check;
mod completion;
mod completion_queue;
mod device;
mod endpoint;
mod error;
mod fabric;
mod library;
mod options;
mod port;
mod queue_pair;
mod reliable;
mod route;
mod sys;
mod ticks;

pub use address::{ADDRESS_LEN, Address};
pub use clock::{Clock, Reading};
pub use completion::{Completion, Packet, ReliableId};
pub use device::News;
pub use endpoint::{Description, Endpoint};
pub use error::Error;
pub use fabric::{LinkLayer, MAX_PAYLOAD};
pub use options::{Options, PathHints};
pub use port::{Attachment, Port, device_exists};
pub use reliable::{LARGEST_ROOM, MAX_RELIABLE, RELIABLE_ENDPOINT_LEN, Reliable};
pub use route::{Connector, Peer};
pub use ticks::{ClockSpec, TickUnwrapper};
