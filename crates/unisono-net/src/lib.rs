//! The host's clocks, and UDP with kernel and hardware timestamps.

pub mod chrony;
pub mod clock;
mod ptp;
pub mod steered;
pub mod system;
pub mod udp;
pub mod watch;
