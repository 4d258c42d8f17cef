//! What `status` says of a link over RDMA.

use serde::{Deserialize, Serialize};
use unisono_core::named_enum;
use unisono_core::settings::Mode;
use unisono_rdma::rate::Rate;

named_enum! {
    /// Where a path's rate and service level come from.
    pub enum PathSource {
        /// A path record.
        Administrator = "administrator",
        /// The local port's attributes.
        Port = "port",
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RdmaLinkStatus {
    /// Absent until probes flow.
    pub mode: Option<Mode>,
    pub path_source: PathSource,
    /// Why the path is not the administrator's.
    pub path_reason: Option<String>,
    /// The rate code that the address handle carries.
    pub static_rate: Option<u8>,
    /// The rate code that the driver would not take.
    pub refused_rate: Option<u8>,
    pub burst_gap_ns: u64,
    /// In calibration, the value for `probes.rc_compensation_ns`.
    pub measured_rc_compensation_ns: Option<i64>,
    pub problem: Option<String>,
}

/// Where a path came from, in words.
pub fn origin(source: PathSource, reason: Option<&str>) -> String {
    match (source, reason) {
        (PathSource::Administrator, _) => "from the subnet administrator".into(),
        (PathSource::Port, None) => "from the port's attributes".into(),
        (PathSource::Port, Some(reason)) => format!("from the port's attributes ({reason})"),
    }
}

impl RdmaLinkStatus {
    /// The labels and values of the rows that go below the link's own.
    pub fn rows(&self) -> [(&'static str, Option<String>); 4] {
        let rate = match (self.static_rate, self.refused_rate) {
            (Some(code), _) => Rate::from_code(code).to_string(),
            (None, Some(code)) => format!("the driver refuses {}", Rate::from_code(code)),
            (None, None) => "no rate".into(),
        };
        let spacing = match self.burst_gap_ns {
            0 => String::new(),
            gap => format!(", packets {gap} ns apart"),
        };
        let origin = origin(self.path_source, self.path_reason.as_deref());
        let advice = |nanos| format!("set `rc_compensation_ns = {nanos}` under [probes]");
        let unusual_mode = self.mode.filter(|&mode| mode != Mode::TwoWay);
        [
            ("  path", Some(format!("{rate}{spacing}, {origin}"))),
            ("  mode", unusual_mode.map(|mode| mode.to_string())),
            ("  calibrated", self.measured_rc_compensation_ns.map(advice)),
            ("  problem", self.problem.clone()),
        ]
    }
}
