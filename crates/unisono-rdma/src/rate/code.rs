//! The rate codes that path records, `enum ibv_rate` and the kernel share.

use std::cmp::Ordering;
use std::fmt;

use super::link::{DDR, EDR, FDR, HDR, Link, NDR, QDR, SDR, XDR};

/// Each code with the link that verbs and the kernel take its signaling rate from.
const CODES: [(u8, Link); 24] = [
    (2, Link::new(1, SDR)),
    (3, Link::new(4, SDR)),
    (4, Link::new(12, SDR)),
    (5, Link::new(1, DDR)),
    (6, Link::new(4, DDR)),
    (7, Link::new(4, QDR)),
    (8, Link::new(12, DDR)),
    (9, Link::new(8, QDR)),
    (10, Link::new(12, QDR)),
    (11, Link::new(1, FDR)),
    (12, Link::new(4, FDR)),
    (13, Link::new(8, FDR)),
    (14, Link::new(12, FDR)),
    (15, Link::new(1, EDR)),
    (16, Link::new(4, EDR)),
    (17, Link::new(8, EDR)),
    (18, Link::new(12, EDR)),
    (19, Link::new(2, FDR)),
    (20, Link::new(1, HDR)),
    (21, Link::new(8, HDR)),
    (22, Link::new(12, HDR)),
    (23, Link::new(8, NDR)),
    (24, Link::new(12, NDR)),
    (25, Link::new(8, XDR)),
];

/// A rate code, known or not.
///
/// Rates compare by data rate, which is neither the order of the codes nor of the nominal
/// figures: "56" carries more than "60". An unknown code compares only with itself.
///
/// ```
/// use unisono_rdma::rate::Rate;
///
/// let (fdr_4x, ddr_12x) = (Rate::from_code(12), Rate::from_code(8));
/// assert!(fdr_4x > ddr_12x);
/// assert_eq!(Rate::from_code(40).data_gbps(), None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate(u8);

impl Rate {
    /// The rate with this code.
    pub const fn from_code(code: u8) -> Self {
        Self(code)
    }

    /// A port's rate, from the codes that `ibv_query_port` gives. See [`Link::from_port`].
    pub fn from_port(active_speed: u32, active_width: u8) -> Option<Self> {
        Self::of_link(Link::from_port(active_speed, active_width)?)
    }

    /// A link's rate. 12x XDR has none.
    pub fn of_link(link: Link) -> Option<Self> {
        Self::known().find(|rate| rate.nominal_mbps() == Some(link.nominal_mbps()))
    }

    /// Every rate that has a meaning here, in the order of the codes.
    pub fn known() -> impl Iterator<Item = Self> {
        CODES.into_iter().map(|(code, _)| Self(code))
    }

    /// The code, which is what `ibv_ah_attr.static_rate` takes.
    pub const fn code(self) -> u8 {
        self.0
    }

    /// The round figure that names the rate.
    pub fn nominal_mbps(self) -> Option<u32> {
        self.defining_link().map(Link::nominal_mbps)
    }

    /// The signaling rate as verbs and the kernel give it. Other links with the same code may
    /// signal faster: see [`Link::signaling_gbps`].
    pub fn signaling_gbps(self) -> Option<f64> {
        self.defining_link().map(Link::signaling_gbps)
    }

    /// The rate of packet bits.
    pub fn data_gbps(self) -> Option<f64> {
        self.defining_link().map(Link::data_gbps)
    }

    /// The links that have this code.
    pub fn links(self) -> impl Iterator<Item = Link> {
        Link::all().filter(move |&link| Self::of_link(link) == Some(self))
    }

    pub(super) fn data_units(self) -> Option<u64> {
        self.defining_link().map(Link::data_units)
    }

    fn defining_link(self) -> Option<Link> {
        CODES
            .into_iter()
            .find_map(|(code, link)| (code == self.0).then_some(link))
    }
}

impl PartialOrd for Rate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        if self == other {
            return Some(Ordering::Equal);
        }
        Some(self.data_units()?.cmp(&other.data_units()?))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nominal_mbps() {
            Some(mbps) => write!(f, "{} Gb/s (code {})", f64::from(mbps) / 1000.0, self.0),
            None => write!(f, "unknown rate (code {})", self.0),
        }
    }
}
