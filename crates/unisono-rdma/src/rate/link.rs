//! A physical link: some lanes of one speed.

use std::fmt;

/// Data rates are counted in elevenths of a Mb/s. That makes FDR's 64b/66b rate a whole
/// number, so that four lanes are exactly four times one.
pub(super) const DATA_UNITS_PER_MBPS: u64 = 11;

/// The generation of a lane. [`Self::lane`] has its rates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum LaneSpeed {
    Sdr,
    Ddr,
    Qdr,
    /// It shares its rate codes with QDR.
    Fdr10,
    Fdr,
    Edr,
    Hdr,
    Ndr,
    Xdr,
}

struct Lane {
    name: &'static str,
    nominal_mbps: u32,
    signaling_kbps: u64,
    /// Data bits and signaled bits in one block of the line code.
    coding: (u64, u64),
}

impl LaneSpeed {
    /// In the order of the bits of `active_speed`.
    const ALL: [Self; 9] = [
        Self::Sdr,
        Self::Ddr,
        Self::Qdr,
        Self::Fdr10,
        Self::Fdr,
        Self::Edr,
        Self::Hdr,
        Self::Ndr,
        Self::Xdr,
    ];

    fn lane(self) -> Lane {
        let (name, nominal_mbps, signaling_kbps, coding) = match self {
            Self::Sdr => ("SDR", 2_500, 2_500_000, (8, 10)),
            Self::Ddr => ("DDR", 5_000, 5_000_000, (8, 10)),
            Self::Qdr => ("QDR", 10_000, 10_000_000, (8, 10)),
            Self::Fdr10 => ("FDR10", 10_000, 10_312_500, (64, 66)),
            Self::Fdr => ("FDR", 14_000, 14_062_500, (64, 66)),
            Self::Edr => ("EDR", 25_000, 25_781_250, (64, 66)),
            Self::Hdr => ("HDR", 50_000, 53_125_000, (16, 17)),
            Self::Ndr => ("NDR", 100_000, 106_250_000, (16, 17)),
            Self::Xdr => ("XDR", 200_000, 212_500_000, (16, 17)),
        };
        Lane {
            name,
            nominal_mbps,
            signaling_kbps,
            coding,
        }
    }
}

impl fmt::Display for LaneSpeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.lane().name)
    }
}

/// A link's width and speed, such as 4x NDR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    lanes: u8,
    speed: LaneSpeed,
}

impl Link {
    /// Each `active_width` code with its number of lanes.
    const WIDTHS: [(u8, u8); 5] = [(1, 1), (16, 2), (2, 4), (4, 8), (8, 12)];

    pub(super) const fn new(lanes: u8, speed: LaneSpeed) -> Self {
        Self { lanes, speed }
    }

    /// The link that `ibv_query_port` describes, or `None` if either code is unknown.
    ///
    /// XDR's speed code, 256, comes only in `active_speed_ex`: pass that field where it is not 0.
    pub fn from_port(active_speed: u32, active_width: u8) -> Option<Self> {
        let bit = active_speed
            .is_power_of_two()
            .then(|| active_speed.ilog2())?;
        let speed = *LaneSpeed::ALL.get(bit as usize)?;
        let (_, lanes) = Self::WIDTHS
            .into_iter()
            .find(|&(code, _)| code == active_width)?;
        Some(Self { lanes, speed })
    }

    /// Every combination of width and speed, oldest speed first.
    pub fn all() -> impl Iterator<Item = Self> {
        LaneSpeed::ALL
            .into_iter()
            .flat_map(|speed| Self::WIDTHS.map(|(_, lanes)| Self { lanes, speed }))
    }

    /// The round figure that the link is sold under.
    pub fn nominal_mbps(self) -> u32 {
        u32::from(self.lanes) * self.speed.lane().nominal_mbps
    }

    /// The rate of bits on the wire, line code included.
    pub fn signaling_gbps(self) -> f64 {
        (u64::from(self.lanes) * self.speed.lane().signaling_kbps) as f64 / 1e6
    }

    /// The rate of packet bits, which decides how long a packet takes.
    pub fn data_gbps(self) -> f64 {
        self.data_units() as f64 / (DATA_UNITS_PER_MBPS * 1000) as f64
    }

    pub(super) fn data_units(self) -> u64 {
        let Lane {
            signaling_kbps,
            coding: (data, signaled),
            ..
        } = self.speed.lane();
        u64::from(self.lanes) * signaling_kbps * data * DATA_UNITS_PER_MBPS / (signaled * 1000)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x {}", self.lanes, self.speed)
    }
}
