//! Telemetry as its reader gets it.

use serde::{Deserialize, Serialize};

use crate::base::host::HostId;
use crate::base::promise::State;
use crate::base::reference::is_wrong;
use crate::named_enum;

/// Every host, and every probed link.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Telemetry {
    /// The host whose table this is.
    pub source: String,
    /// False if the root gave no answer. Only the asked host and those below it are then known.
    pub complete: bool,
    /// Every host of the roster, in its order.
    pub hosts: Vec<HostRow>,
    /// One for each direction, in the roster's order of `from`, then of `to`.
    pub links: Vec<LinkRow>,
    /// One for each direction of each rail between a host with several ports and its parent.
    #[serde(default)]
    pub rails: Vec<RailRow>,
}

named_enum! {
    /// A host's [`State`], or that nothing is heard of it.
    pub enum HostState {
        /// It has had no time yet.
        Starting = "starting",
        /// Its evidence is fresh.
        Synced = "synced",
        /// Its evidence is old. The bound holds, and grows.
        Holdover = "holdover",
        /// Its reads fail.
        Stale = "stale",
        /// No recent summary has come from it.
        Silent = "silent",
        /// None could have been seen: the root is new, or gives no answer.
        Unknown = "unknown",
    }
}

impl From<State> for HostState {
    fn from(state: State) -> Self {
        match state {
            State::Starting => Self::Starting,
            State::Synced => Self::Synced,
            State::Holdover => Self::Holdover,
            State::Stale => Self::Stale,
        }
    }
}

/// What the half-width is made of, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BoundParts {
    /// The parent's own bound. At a root, what is left of a handover.
    pub upstream_ns: i64,
    /// Half the round trip to the parent, and the stamps' slack.
    pub edge_ns: i64,
    /// The map between the CPU's counter and the adapter's.
    pub adapter_ns: i64,
    /// Wander since the evidence was taken, and the allowance past a lease.
    pub aging_ns: i64,
}

/// One host. Of a silent or unknown one, only the last known place in the layout and its age are given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostRow {
    /// Its name.
    pub name: String,
    /// How far its time can be relied on.
    pub state: HostState,
    /// The host that it follows. The root has none.
    pub parent: Option<String>,
    /// The root that its time comes from.
    pub root: Option<String>,
    /// The term in which that root was elected.
    pub term: Option<u64>,
    /// Its timeline.
    pub timeline: Option<u64>,
    /// Hops from the root.
    pub depth: Option<u16>,
    /// The half-width of its bound.
    pub bound_ns: Option<i64>,
    /// What that is made of.
    pub bound_parts: Option<BoundParts>,
    /// The likely size of its estimate's error, apart from fixed asymmetry. It is no bound.
    pub estimated_error_ns: Option<i64>,
    /// How fast its counter runs against cluster time.
    pub drift_ppm: Option<f64>,
    /// The half-width of its bound to UTC.
    pub utc_bound_ns: Option<i64>,
    /// How far its system clock is ahead of UTC, or with no bound to that, of cluster time.
    pub system_error_ns: Option<i64>,
    /// The age of its summary, if one ever came.
    pub age_ns: Option<i64>,
}

impl HostRow {
    /// A host of which nothing is known.
    pub fn silent(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            state: HostState::Silent,
            parent: None,
            root: None,
            term: None,
            timeline: None,
            depth: None,
            bound_ns: None,
            bound_parts: None,
            estimated_error_ns: None,
            drift_ppm: None,
            utc_bound_ns: None,
            system_error_ns: None,
            age_ns: None,
        }
    }

    /// Its [`system_error_ns`](Self::system_error_ns), if that makes its system clock wrong.
    pub fn wrong_clock_ns(&self) -> Option<i64> {
        let has_time = matches!(self.state, HostState::Synced | HostState::Holdover);
        let bound = self.utc_bound_ns.or(self.bound_ns).filter(|_| has_time)?;
        self.system_error_ns.filter(|&error| is_wrong(error, bound))
    }
}

/// One direction of one link.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkRow {
    /// The sender.
    pub from: String,
    /// The recipient.
    pub to: String,
    /// What the probes met with.
    #[serde(flatten)]
    pub delay: Delay,
}

/// One direction of one rail.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RailRow {
    /// The follower's port, as in `gpu7/mlx5_3`.
    pub rail: String,
    /// What its pings met with.
    #[serde(flatten)]
    pub link: LinkRow,
}

/// The one-way delay and the loss over ten seconds. The delays are absent if no probe was timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delay {
    /// The shortest.
    pub min_ns: Option<i64>,
    /// The median.
    pub p50_ns: Option<i64>,
    /// The 99th percentile.
    pub p99_ns: Option<i64>,
    /// The longest.
    pub max_ns: Option<i64>,
    /// The share of probes that never arrived, from 0 to 1, once any has been counted.
    pub loss: Option<f64>,
    /// The flows that were probed. Each may take another path through the fabric.
    pub paths: u32,
    /// Their slowest least delay less their fastest, over the last 30 to 60 s.
    pub path_spread_ns: Option<i64>,
    /// The loss on the worst of them, over about the last half minute. It is never less than `loss`.
    pub worst_path_loss: Option<f64>,
    /// The probes that were timed.
    pub count: u64,
    /// How far the clocks may have put each delay from the truth.
    pub bound_ns: Option<i64>,
    /// The link's last path change. Both directions give the same.
    pub path_change: Option<PathChange>,
    /// The time since these figures were taken.
    pub age_ns: i64,
}

/// A lasting step in a link's shortest round trip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PathChange {
    /// The round trip before.
    pub from_ns: i64,
    /// The round trip after.
    pub to_ns: i64,
    /// The time since it was noticed.
    pub age_ns: i64,
}

/// What the probes of one direction met with, in some period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The least delay, the median, the 99th percentile and the most, if any probe was timed.
    pub delays_ns: Option<[i64; 4]>,
    /// The probes that were sent.
    pub expected: i64,
    /// Those that never came. Probes that were only late make this negative in the period after.
    pub lost: i64,
}

/// The last second of a link that this host measures.
#[derive(Clone, Copy, Debug)]
pub struct LinkSecond<'a> {
    /// The other end.
    pub peer: HostId,
    /// This host's port, if the figures are those of a rail.
    pub rail: Option<&'a str>,
    /// The way to the peer, then the way back.
    pub ways: [Traffic; 2],
    /// How far the clocks may have put each delay from the truth.
    pub bound_ns: i64,
}
