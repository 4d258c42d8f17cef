//! The daemon's status, for the control socket and the metrics.

use unisono_api::status::{LinkStatus, Status};
use unisono_core::HostId;
use unisono_core::link::Link;
use unisono_core::route::{Route, Stamps, Transport};

use super::utc;
use crate::host::ThisHost;
use crate::network::Network;
use crate::serving::Decision;

/// It leaves out what concerns the state directory.
pub fn describe(decision: &Decision, host: &ThisHost, network: &Network) -> Status {
    let (roster, node) = (&host.config.roster, &host.node);
    let (now, (system_at, system)) = (host.now(), host.system.last());
    let (view, name) = (node.view(), |id| roster.name(id).to_owned());
    let bound = view.and_then(|view| view.cpu.bound_at(now));
    let estimate = view.map(|view| view.cpu.map.estimate_at(system_at).rounded());
    let diagnosis = node.status().diagnosis(now);
    // The root has no parent, so its best link is shown.
    let best = || Some(node.links().max_by_key(|(_, link)| link.route())?.0);
    let main_peer = node.parent().or_else(best);
    let route = main_peer
        .and_then(|peer| node.link(peer)?.route())
        .or(node.offer().best_route(node.offer()));
    let route = route.unwrap_or(Route {
        stamps: Stamps::User,
        transport: Transport::Rdma,
    });
    let link = |(peer, link): (HostId, &Link)| LinkStatus {
        peer: name(peer),
        transport: link.route().map(|route| route.transport),
        timestamps: link.route().map(|route| route.stamps),
        round_trip_ns: link.margin().map(|margin| (2.0 * margin).round() as i64),
        loop_error_ns: diagnosis.loop_error(peer),
        outbound: diagnosis.delays(peer).map(|[outbound, _]| outbound),
        inbound: diagnosis.delays(peer).map(|[_, inbound]| inbound),
        rdma: network.link_status(peer, link),
        config_differs: link.config_differs(),
        one_way: link.is_one_way(now),
    };
    let mut links = Vec::from_iter(node.links().filter(|(_, link)| link.is_used()).map(link));
    links.sort_by(|one, other| one.peer.cmp(&other.peer));
    Status {
        name: host.name().into(),
        state: decision.state_at(now, &host.settings().holdover),
        root: name(node.root()),
        parent: node.parent().map(name),
        candidates: host.node.status().voters().map(name).collect(),
        transport: route.transport,
        timestamps: route.stamps,
        reason: network.describe(host, main_peer),
        bound_ns: bound.map(|bound| bound.half_width()),
        bound_parts: diagnosis.bound_parts(),
        estimated_error_ns: diagnosis.estimated_error(),
        timeline: view.map(|view| view.origin.timeline),
        term: view.map(|view| view.origin.term),
        depth: view.map(|view| view.depth),
        drift_ppm: view.map(|view| view.drift_ppm()),
        system_offset_ns: estimate.map(|time| system.nanos().saturating_sub(time.nanos())),
        utc_bound_ns: (decision.utc.ok()).and_then(|it| Some(it.bound_at(now)?.half_width())),
        utc_problem: utc::problem(decision, host),
        utc_offset_ns: utc::offset(decision, host),
        references: utc::references(host),
        wrong_clock_ns: diagnosis.wrong_clock_ns(),
        age_ns: view.map(|view| now - view.cpu.confirmed),
        counter: host.system.host().counter().name().into(),
        state_dir: None,
        history_failure: None,
        ports: network.port_statuses(host),
        links,
        warnings: host.warnings.recent(),
        packets: node.counters().clone(),
    }
}
