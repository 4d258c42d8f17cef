//! What a daemon says about itself.

pub mod digest;
pub mod tables;

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use unisono_core::route::{Stamps, Transport};
use unisono_core::survey::Delay;
use unisono_core::{BoundParts, Counters, State};
use unisono_output::text::line;

use crate::daemon::RdmaLinkStatus;
use crate::units::duration;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub name: String,
    pub state: State,
    pub root: String,
    pub parent: Option<String>,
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
    /// The time since the whole path from the root was confirmed.
    pub age_ns: Option<i64>,
    pub counter: String,
    /// The state directory, as an absolute path. An older daemon gives none.
    pub state_dir: Option<PathBuf>,
    /// How much history this daemon has lost since its start, and why. It changes with each loss.
    pub history_failure: Option<String>,
    pub links: Vec<LinkStatus>,
    pub packets: Counters,
    /// What was logged as a warning in the last two minutes.
    pub warnings: Vec<String>,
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
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |label: &str, value: Option<String>| {
            value.map_or(Ok(()), |value| writeln!(out, "{label:<14}{}", line(value)))
        };
        let span = |nanos: i64| duration(nanos as f64);
        row("name", Some(self.name.clone()))?;
        row("state", Some(self.state.to_string()))?;
        row(
            "root",
            Some(self.term.map_or(self.root.clone(), |term| {
                format!("{}, term {term}", self.root)
            })),
        )?;
        row("parent", self.parent.clone())?;
        row(
            "transport",
            Some(format!(
                "{}, {} timestamps",
                self.transport, self.timestamps
            )),
        )?;
        row("why", Some(self.reason.clone()))?;
        row(
            "bound",
            self.bound_ns.map(|bound| format!("±{}", span(bound))),
        )?;
        row(
            "likely error",
            self.estimated_error_ns
                .map(|error| format!("{}, and any fixed asymmetry", span(error))),
        )?;
        row(
            "confirmed",
            self.age_ns.map(|age| format!("{} ago", span(age))),
        )?;
        row(
            "timeline",
            self.timeline.map(|timeline| timeline.to_string()),
        )?;
        row(
            "counter",
            self.drift_ppm
                .map(|drift| format!("{}, {drift:+.3} ppm", self.counter)),
        )?;
        let side = |offset: i64| if offset < 0 { "behind" } else { "ahead of" };
        row(
            "system clock",
            self.system_offset_ns.map(|offset| {
                format!(
                    "{} {} cluster time",
                    span(offset.saturating_abs()),
                    side(offset)
                )
            }),
        )?;
        row(
            "packets",
            Some(format!(
                "{} sent, {} received",
                self.packets.sent, self.packets.received
            )),
        )?;
        let rejected = Vec::from_iter(
            self.packets
                .rejected
                .iter()
                .map(|(cause, count)| format!("{count} {cause}")),
        );
        row(
            "rejected",
            (!rejected.is_empty()).then(|| rejected.join(", ")),
        )?;
        row(
            "alarms",
            (self.packets.alarms > 0)
                .then(|| format!("{}; see the daemon's log", self.packets.alarms)),
        )?;
        row("history", self.history_failure.clone())?;
        for link in &self.links {
            let route = link
                .transport
                .zip(link.timestamps)
                .map_or("silent".into(), |(via, stamps)| format!("{via}, {stamps}"));
            let round_trip = link.round_trip_ns.map_or(String::new(), |nanos| {
                format!(", round trip {}", span(nanos))
            });
            let differs = if link.config_differs {
                ", another configuration"
            } else {
                ""
            };
            row(
                "link",
                Some(format!("{}: {route}{round_trip}{differs}", link.peer)),
            )?;
            row("  out", link.outbound.as_ref().map(tables::brief))?;
            row("  in", link.inbound.as_ref().map(tables::brief))?;
            for (label, value) in link.rdma.iter().flat_map(RdmaLinkStatus::rows) {
                row(label, value)?;
            }
        }
        self.warnings
            .iter()
            .try_for_each(|warning| row("warning", Some(warning.clone())))
    }
}
