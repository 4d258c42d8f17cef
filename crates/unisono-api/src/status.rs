//! What a daemon says about itself. The field names are the keys of `unisono status --json`.
#![expect(missing_docs, reason = "the user docs define every key")]

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use unisono_core::route::{Stamps, Transport};
use unisono_core::settings::Mode;
use unisono_core::telemetry::{BoundParts, Delay};
use unisono_core::{Counters, State, named_enum};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub name: String,
    pub state: State,
    pub root: String,
    pub parent: Option<String>,
    /// The hosts that elect the root.
    #[serde(default)]
    pub candidates: Vec<String>,
    pub transport: Transport,
    pub timestamps: Stamps,
    /// Why this transport and these stamps.
    pub reason: String,
    pub bound_ns: Option<i64>,
    pub bound_parts: Option<BoundParts>,
    /// The likely size of the estimate's error, apart from fixed asymmetry. It is no bound.
    pub estimated_error_ns: Option<i64>,
    pub timeline: Option<u64>,
    /// The term in which the root was elected.
    pub term: Option<u64>,
    pub depth: Option<u16>,
    /// How fast this host's counter runs against cluster time.
    pub drift_ppm: Option<f64>,
    /// How far this host's system clock is ahead of cluster time.
    pub system_offset_ns: Option<i64>,
    /// The half-width of a read of UTC, or else why there is none.
    pub utc_bound_ns: Option<i64>,
    pub utc_problem: Option<String>,
    /// How far cluster time is ahead of UTC.
    pub utc_offset_ns: Option<i64>,
    #[serde(default)]
    pub references: Vec<ReferenceStatus>,
    /// How far the system clock is ahead of UTC, or else of cluster time, if that makes it wrong.
    pub wrong_clock_ns: Option<i64>,
    /// The time since the whole path from the root was confirmed.
    pub age_ns: Option<i64>,
    pub counter: String,
    /// The state directory, as an absolute path, unless that is not UTF-8.
    pub state_dir: Option<PathBuf>,
    /// How much history this daemon has lost since its start, and why. It changes with each loss.
    pub history_failure: Option<String>,
    /// The RDMA ports.
    #[serde(default)]
    pub ports: Vec<PortStatus>,
    pub links: Vec<LinkStatus>,
    pub packets: Counters,
    /// What was logged as a warning in the last two minutes.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReferenceStatus {
    pub name: String,
    /// The half-width of its reading, or else why that does not count.
    pub bound_ns: Option<i64>,
    pub problem: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PortStatus {
    pub name: String,
    /// Absent while it is down.
    pub timestamps: Option<Stamps>,
    pub reaches_peers: bool,
    /// Why it is down, or has no better stamps.
    pub problem: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LinkStatus {
    pub peer: String,
    pub transport: Option<Transport>,
    pub timestamps: Option<Stamps>,
    /// The shortest recent round trip, on edges that this host follows.
    pub round_trip_ns: Option<i64>,
    /// The estimate through this peer, less the one through the parent.
    pub loop_error_ns: Option<f64>,
    /// From this host to the peer.
    pub outbound: Option<Delay>,
    /// From the peer to this host.
    pub inbound: Option<Delay>,
    pub rdma: Option<RdmaLinkStatus>,
    pub config_differs: bool,
    /// Whether the peer's packets arrive, and this host's do not reach it.
    #[serde(default)]
    pub one_way: bool,
}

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
    /// This host's.
    #[serde(default)]
    pub port: String,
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

impl PathSource {
    /// Where a path came from, in words. `reason` says why it is not the administrator's.
    pub fn describe(self, reason: Option<&str>) -> String {
        match (self, reason) {
            (Self::Administrator, _) => "from the subnet administrator".into(),
            (Self::Port, None) => "from the port's attributes".into(),
            (Self::Port, Some(reason)) => format!("from the port's attributes ({reason})"),
        }
    }
}
