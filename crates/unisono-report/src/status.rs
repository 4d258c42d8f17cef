//! One daemon's status as text for a terminal.

use std::fmt;

use unisono_api::status::{RdmaLinkStatus, Status};
use unisono_api::units::duration;
use unisono_core::settings::Mode;
use unisono_output::text::line;
use unisono_rdma::rate::Rate;

use crate::tables;

/// A daemon's status, one labeled row to a line.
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
        let root = &status.root;
        let with_term = status.term.map(|term| format!("{root}, term {term}"));
        row("root", with_term.or(Some(root.clone())))?;
        row("parent", status.parent.clone())?;
        let transport = format!("{}, {} timestamps", status.transport, status.timestamps);
        row("transport", Some(transport))?;
        row("why", Some(status.reason.clone()))?;
        row("bound", status.bound_ns.map(|ns| format!("±{}", span(ns))))?;
        let error = |ns| format!("{}, and any fixed asymmetry", span(ns));
        row("likely error", status.estimated_error_ns.map(error))?;
        row("confirmed", status.age_ns.map(|age| span(age) + " ago"))?;
        row("timeline", status.timeline.map(|id| id.to_string()))?;
        let counter = |drift| format!("{}, {drift:+.3} ppm", status.counter);
        row("counter", status.drift_ppm.map(counter))?;
        let side = |ns: i64| if ns < 0 { "behind" } else { "ahead of" };
        let offset = |ns: i64| format!("{} {} cluster time", span(ns.saturating_abs()), side(ns));
        row("system clock", status.system_offset_ns.map(offset))?;
        let packets = &status.packets;
        let traffic = format!("{} sent, {} received", packets.sent, packets.received);
        row("packets", Some(traffic))?;
        let rejected = packets.rejected.iter();
        let rejected = rejected.map(|(cause, count)| format!("{count} {cause}"));
        row("rejected", rejected.reduce(|all, next| all + ", " + &next))?;
        let alarms = format!("{}; see the daemon's log", packets.alarms);
        row("alarms", (packets.alarms > 0).then_some(alarms))?;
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
