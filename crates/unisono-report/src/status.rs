//! One daemon's status as text for a terminal.

use std::fmt;

use unisono_api::status::{RdmaLinkStatus, Status};
use unisono_api::units::duration;
use unisono_core::settings::Mode;
use unisono_output::text::line;
use unisono_rdma::rate::Rate;

use crate::tables;

/// A daemon's status, one labelled row to a line.
pub struct Text<'a>(pub &'a Status);

impl fmt::Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = self.0;
        let mut row = |label: &str, value: Option<String>| {
            value.map_or(Ok(()), |value| writeln!(out, "{label:<14}{}", line(value)))
        };
        let span = |nanos: i64| duration(nanos as f64);
        row("name", Some(status.name.clone()))?;
        row("state", Some(status.state.to_string()))?;
        row(
            "root",
            Some(status.term.map_or(status.root.clone(), |term| {
                format!("{}, term {term}", status.root)
            })),
        )?;
        row("parent", status.parent.clone())?;
        row(
            "transport",
            Some(format!(
                "{}, {} timestamps",
                status.transport, status.timestamps
            )),
        )?;
        row("why", Some(status.reason.clone()))?;
        row(
            "bound",
            status.bound_ns.map(|bound| format!("±{}", span(bound))),
        )?;
        row(
            "likely error",
            status
                .estimated_error_ns
                .map(|error| format!("{}, and any fixed asymmetry", span(error))),
        )?;
        row(
            "confirmed",
            status.age_ns.map(|age| format!("{} ago", span(age))),
        )?;
        row(
            "timeline",
            status.timeline.map(|timeline| timeline.to_string()),
        )?;
        row(
            "counter",
            status
                .drift_ppm
                .map(|drift| format!("{}, {drift:+.3} ppm", status.counter)),
        )?;
        let side = |offset: i64| if offset < 0 { "behind" } else { "ahead of" };
        row(
            "system clock",
            status.system_offset_ns.map(|offset| {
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
                status.packets.sent, status.packets.received
            )),
        )?;
        let rejected = Vec::from_iter(
            status
                .packets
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
            (status.packets.alarms > 0)
                .then(|| format!("{}; see the daemon's log", status.packets.alarms)),
        )?;
        row("history", status.history_failure.clone())?;
        for link in &status.links {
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
            for (label, value) in link.rdma.iter().flat_map(rdma_rows) {
                row(label, value)?;
            }
        }
        status
            .warnings
            .iter()
            .try_for_each(|warning| row("warning", Some(warning.clone())))
    }
}

/// The labels and values of the rows that go below the link's own.
fn rdma_rows(link: &RdmaLinkStatus) -> [(&'static str, Option<String>); 4] {
    let rate = match (link.static_rate, link.refused_rate) {
        (Some(code), _) => Rate::from_code(code).to_string(),
        (None, Some(code)) => format!("the driver refuses {}", Rate::from_code(code)),
        (None, None) => "no rate".into(),
    };
    let spacing = match link.burst_gap_ns {
        0 => String::new(),
        gap => format!(", packets {gap} ns apart"),
    };
    let origin = link.path_source.describe(link.path_reason.as_deref());
    let advice = |nanos| format!("set `rc_compensation_ns = {nanos}` under [probes]");
    let unusual_mode = link.mode.filter(|&mode| mode != Mode::TwoWay);
    [
        ("  path", Some(format!("{rate}{spacing}, {origin}"))),
        ("  mode", unusual_mode.map(|mode| mode.to_string())),
        ("  calibrated", link.measured_rc_compensation_ns.map(advice)),
        ("  problem", link.problem.clone()),
    ]
}
