//! Which of the hosts' RDMA ports reach each other.
//!
//! A *rail* joins one of this host's ports to one of a peer's. Addresses do not tell which exist, since
//! separate fabrics share their prefix and their LIDs. So a follower *pings* from each port, beside the
//! link's session and without disturbing it. It moves the session to the best rail that answers, and
//! goes on pinging the others to measure them.

mod answers;
mod pinger;
mod table;

pub(crate) use pinger::Sample;
pub(crate) use table::Rails;
