//! A physical link: some lanes of one speed.

use std::fmt;

/// Data rates are counted in elevenths of a Mb/s. That makes FDR's 64b/66b rate a whole
/// number, so that four lanes are exactly four times one.
pub(super) const DATA_UNITS_PER_MBPS: u64 = 11;

/// One generation of lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Lane {
    name: &'static str,
    nominal_mbps: u32,
    signaling_kbps: u64,
    /// Data bits and signaled bits in one block of the line code.
    coding: (u64, u64),
}

pub(super) const SDR: Lane = lane("SDR", 2_500, 2_500_000, (8, 10));
pub(super) const DDR: Lane = lane("DDR", 5_000, 5_000_000, (8, 10));
pub(super) const QDR: Lane = lane("QDR", 10_000, 10_000_000, (8, 10));
/// It shares its rate codes with QDR.
const FDR10: Lane = lane("FDR10", 10_000, 10_312_500, (64, 66));
pub(super) const FDR: Lane = lane("FDR", 14_000, 14_062_500, (64, 66));
pub(super) const EDR: Lane = lane("EDR", 25_000, 25_781_250, (64, 66));
pub(super) const HDR: Lane = lane("HDR", 50_000, 53_125_000, (16, 17));
pub(super) const NDR: Lane = lane("NDR", 100_000, 106_250_000, (16, 17));
pub(super) const XDR: Lane = lane("XDR", 200_000, 212_500_000, (16, 17));

/// In the order of the bits of `active_speed`.
const SPEEDS: [Lane; 9] = [SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR, XDR];
/// Each `active_width` code with its number of lanes.
const WIDTHS: [(u8, u8); 5] = [(1, 1), (16, 2), (2, 4), (4, 8), (8, 12)];

const fn lane(
    name: &'static str,
    nominal_mbps: u32,
    signaling_kbps: u64,
    coding: (u64, u64),
) -> Lane {
    Lane {
        name,
        nominal_mbps,
        signaling_kbps,
        coding,
    }
}

/// A link's width and speed, such as 4x NDR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    lanes: u8,
    speed: Lane,
}

impl Link {
    pub(super) const fn new(lanes: u8, speed: Lane) -> Self {
        Self { lanes, speed }
    }

    /// The link that `ibv_query_port` describes, or `None` if either code is unknown.
    ///
    /// XDR's speed code, 256, comes only in `active_speed_ex`: pass that field where it is not 0.
    pub fn from_port(active_speed: u32, active_width: u8) -> Option<Self> {
        let bit = active_speed
            .is_power_of_two()
            .then(|| active_speed.ilog2())?;
        let speed = *SPEEDS.get(bit as usize)?;
        let (_, lanes) = WIDTHS.into_iter().find(|&(code, _)| code == active_width)?;
        Some(Self { lanes, speed })
    }

    /// Every combination of width and speed, oldest speed first.
    pub fn all() -> impl Iterator<Item = Self> {
        SPEEDS
            .into_iter()
            .flat_map(|speed| WIDTHS.map(|(_, lanes)| Self { lanes, speed }))
    }

    /// The round figure that the link is sold under.
    pub fn nominal_mbps(self) -> u32 {
        u32::from(self.lanes) * self.speed.nominal_mbps
    }

    /// The rate of bits on the wire, line code included.
    pub fn signaling_gbps(self) -> f64 {
        (u64::from(self.lanes) * self.speed.signaling_kbps) as f64 / 1e6
    }

    /// The rate of packet bits, which decides how long a packet takes.
    pub fn data_gbps(self) -> f64 {
        self.data_units() as f64 / (DATA_UNITS_PER_MBPS * 1000) as f64
    }

    pub(super) fn data_units(self) -> u64 {
        let (data, signaled) = self.speed.coding;
        let signaling_kbps = u64::from(self.lanes) * self.speed.signaling_kbps;
        signaling_kbps * data * DATA_UNITS_PER_MBPS / (signaled * 1000)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x {}", self.lanes, self.speed.name)
    }
}
