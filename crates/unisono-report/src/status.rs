//! One daemon's status as text for a terminal.

use std::fmt;

use unisono_api::status::{LinkStatus, PortStatus, RdmaLinkStatus, Status};
use unisono_api::units::span;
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
        row("name", Some(status.name.clone()))?;
        row("state", Some(status.state.to_string()))?;
        let root = &status.root;
        let with_term = status.term.map(|term| format!("{root}, term {term}"));
        row("root", with_term.or(Some(root.clone())))?;
        row("parent", status.parent.clone())?;
        row(
            "candidates",
            Some(status.candidates.join(", ")).filter(|it| !it.is_empty()),
        )?;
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
        let utc = status
            .utc_bound_ns
            .zip(status.utc_offset_ns)
            .map(|(bound, ahead)| {
                let (bound, distance) = (span(bound), span(ahead.saturating_abs()));
                format!("±{bound}; cluster time is {distance} {} it", side(ahead))
            });
        let none = status
            .utc_problem
            .as_ref()
            .map(|it| format!("unknown: {it}"));
        row("utc", utc.or(none))?;
        for reference in status
            .references
            .iter()
            .filter(|_| status.utc_problem.is_none())
        {
            let bound = reference.bound_ns.map(|it| format!("±{}", span(it)));
            let state = bound.or(reference.problem.clone());
            row(
                "reference",
                state.map(|it| format!("{} {it}", reference.name)),
            )?;
        }
        let packets = &status.packets;
        let traffic = format!("{} sent, {} received", packets.sent, packets.received);
        row("packets", Some(traffic))?;
        let rejected = packets.rejected.iter();
        let rejected = rejected.map(|(cause, count)| format!("{count} {cause}"));
        row("rejected", rejected.reduce(|all, next| all + ", " + &next))?;
        let alarms = format!("{}; see the daemon's log", packets.alarms);
        row("alarms", (packets.alarms > 0).then_some(alarms))?;
        row("history", status.history_failure.clone())?;
        for port in &status.ports {
            row("port", Some(describe_port(port)))?;
        }
        for link in &status.links {
            row("link", Some(describe(link)))?;
            row("  out", link.outbound.as_ref().map(tables::brief))?;
            row("  in", link.inbound.as_ref().map(tables::brief))?;
            for (label, value) in link.rdma.iter().flat_map(rdma_rows) {
                row(label, value)?;
            }
        }
        (status.warnings.iter()).try_for_each(|warning| row("warning", Some(warning.clone())))
    }
}

fn describe_port(port: &PortStatus) -> String {
    let reach = if port.reaches_peers {
        ""
    } else {
        ", reaches no peer"
    };
    match (port.timestamps, &port.problem) {
        (Some(stamps), None) => format!("{}: {stamps} stamps{reach}", port.name),
        (Some(stamps), Some(why)) => format!("{}: {stamps} stamps ({why})", port.name),
        (None, why) => why.clone().unwrap_or_default(),
    }
}

fn describe(link: &LinkStatus) -> String {
    let mut text = match link.transport.zip(link.timestamps) {
        Some((transport, stamps)) => format!("{}: {transport}, {stamps}", link.peer),
        None if link.one_way => format!("{}: heard, but not reached", link.peer),
        None => format!("{}: silent", link.peer),
    };
    if let Some(rdma) = &link.rdma {
        text += &format!(", on {}", rdma.port);
    }
    if let Some(nanos) = link.round_trip_ns {
        text += &format!(", round trip {}", span(nanos));
    }
    if link.config_differs {
        text += ", another configuration";
    }
    text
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
