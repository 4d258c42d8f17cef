//! InfiniBand rates: the codes, a port's link, the limits for old drivers and the pacing of bursts.

mod code;
mod limit;
mod link;
mod pacing;

pub use code::Rate;
pub use limit::{InvalidRateLimit, RateLimit};
pub use link::Link;
pub use pacing::{UD_OVERHEAD_BYTES, burst_gap_ns, inter_packet_delay};
