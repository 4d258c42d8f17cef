//! Telemetry for the tests of the views.

use unisono_core::telemetry::{HostRow, HostState, LinkRow, Telemetry};

pub const HOSTILE: &str = "<script>\"'&\x1b[2J\u{202e}\n";

/// Healthy hosts in tiers of 32. Later ones have wider bounds and slower links.
pub fn cluster(count: usize) -> Telemetry {
    let name = |place: usize| format!("gpu{place:04}");
    let mut telemetry = Telemetry::default();
    telemetry.complete = true;
    for place in 0..count {
        let mut host = HostRow::silent(name(place));
        host.state = HostState::Synced;
        host.parent = place.checked_sub(1).map(|place| name(place / 32));
        (host.root, host.term, host.timeline) = (Some(name(0)), Some(1), Some(7));
        (host.bound_ns, host.drift_ppm) = (Some(10 * place as i64), Some(-12.5));
        host.bound_parts = Some(unisono_core::telemetry::BoundParts {
            upstream_ns: 0,
            edge_ns: 10 * place as i64,
            adapter_ns: 0,
            aging_ns: 0,
        });
        if let Some(parent) = &host.parent {
            let mut link = LinkRow::default();
            (link.from, link.to) = (parent.clone(), name(place));
            (link.delay.p99_ns, link.delay.loss) = (Some(2000 + place as i64), Some(0.0));
            telemetry.links.push(link);
        }
        telemetry.hosts.push(host);
    }
    telemetry
}

/// Every name is hostile, and every figure extreme.
pub fn hostile() -> Telemetry {
    let text = serde_json::to_string(&cluster(4)).unwrap();
    let name = serde_json::to_string(&format!("{HOSTILE}時計{}", "x".repeat(300))).unwrap();
    let text = text.replace("gpu", &name[1..name.len() - 1]);
    let mut telemetry: Telemetry = serde_json::from_str(&text).unwrap();
    (telemetry.source, telemetry.complete) = (HOSTILE.into(), false);
    telemetry.hosts[1].state = HostState::Holdover;
    (telemetry.hosts[1].bound_ns, telemetry.hosts[1].drift_ppm) = (Some(i64::MAX), Some(f64::NAN));
    telemetry.hosts[2].bound_ns = Some(i64::MIN);
    telemetry.links[0].delay.p99_ns = Some(i64::MIN);
    telemetry.links[1].delay.p99_ns = Some(i64::MAX);
    telemetry
}
