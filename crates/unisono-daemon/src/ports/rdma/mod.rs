//! The host's RDMA ports, which may come late, go and return.

mod clock;
mod device;
mod finder;
mod handles;
mod link;
mod paths;
mod pings;
mod port;
mod watcher;

pub use clock::AdapterClock;
pub use finder::{Finder, named_interface, verbs_options};
