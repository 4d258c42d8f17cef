//! The host's clocks, and UDP with kernel timestamps.

pub mod clock;
pub mod steered;
pub mod system;
pub mod udp;
