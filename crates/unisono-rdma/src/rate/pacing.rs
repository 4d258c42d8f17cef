//! Spacing that keeps a fast port from queueing behind its own packets on a slow path.

use super::Rate;
use super::link::DATA_UNITS_PER_MBPS;

/// What InfiniBand adds to a UD payload at most: local and global route headers, base and
/// datagram transport headers, and both checksums.
pub const UD_OVERHEAD_BYTES: u32 = 8 + 40 + 12 + 8 + 4 + 2;

/// How many packet times a port idles after each packet: `(local - 1) / path` in data rates,
/// which is 0 unless the path is slower. `None` if either rate is unknown.
pub fn inter_packet_delay(local: Rate, path: Rate) -> Option<u32> {
    u32::try_from((local.data_units()? - 1) / path.data_units()?).ok()
}

/// The least time from posting one packet of a burst to posting the next, rounded up.
///
/// It is the packet's own time on the local link plus the inter-packet delay. It is 0, for back
/// to back, if the path is no slower than the port or a rate is unknown. `packet_bytes` counts
/// headers too: see [`UD_OVERHEAD_BYTES`].
pub fn burst_gap_ns(local: Rate, path: Rate, packet_bytes: u32) -> u64 {
    let (Some(delay @ 1..), Some(units)) = (inter_packet_delay(local, path), local.data_units())
    else {
        return 0;
    };
    let bits = u64::from(packet_bytes) * 8 * u64::from(delay + 1);
    (bits * 1000 * DATA_UNITS_PER_MBPS).div_ceil(units)
}
