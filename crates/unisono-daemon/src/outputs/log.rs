//! Logs what an operator should know.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use itertools::Itertools;
use unisono_core::link::{Link, LinkEvent};
use unisono_core::route::{Route, Stamps, Transport};
use unisono_core::settings::Mode;
use unisono_core::wire::Rejection;
use unisono_core::{Event, HostId, Origin, State};

use super::alarms;
use crate::host::ThisHost;
use crate::network::Network;
use crate::serving::Decision;

/// Each kind of line may come this many times at once, and after that once in this long.
const BUDGET: (u32, Duration) = (40, Duration::from_secs(5));

/// When the lines of one kind so far will have been paid for.
#[derive(Debug)]
struct Budget(Instant);

impl Budget {
    fn spend(&mut self) -> bool {
        let now = Instant::now();
        let has_room = self.0 < now + BUDGET.0 * BUDGET.1;
        if has_room {
            self.0 = self.0.max(now) + BUDGET.1;
        }
        has_room
    }
}

/// What was logged last, since only changes are logged.
#[derive(Debug)]
pub struct Log {
    /// The state, the parent, and whose time this host has.
    source: (State, Option<HostId>, Option<Origin>),
    routes: HashMap<HostId, Route>,
    rejections: HashMap<Rejection, u64>,
    timeline: Option<u64>,
    candidates: Vec<HostId>,
    source_lines: Budget,
    route_lines: Budget,
}

impl Log {
    pub fn new(host: &ThisHost, timeline: Option<u64>) -> Self {
        Self {
            source: (State::Starting, host.node.parent(), None),
            routes: HashMap::new(),
            rejections: HashMap::new(),
            timeline,
            candidates: host.node.status().voters().collect(),
            source_lines: Budget(Instant::now()),
            route_lines: Budget(Instant::now()),
        }
    }

    pub fn feed(&mut self, decision: &Decision, host: &ThisHost) {
        self.log_source(decision.state, host);
        self.log_candidates(host);
        self.warn_of_new_timeline(host);
        self.warn_of_rejections(host);
    }

    fn log_candidates(&mut self, host: &ThisHost) {
        let roster = &host.config.roster;
        if host
            .node
            .status()
            .voters()
            .ne(self.candidates.iter().copied())
        {
            self.candidates = host.node.status().voters().collect();
            let names = host
                .node
                .status()
                .voters()
                .map(|id| roster.name(id))
                .join(", ");
            tracing::info!("the candidates are now {names}");
        }
    }

    fn warn_of_new_timeline(&mut self, host: &ThisHost) {
        let Some(Origin { timeline, root, .. }) = host.node.view().map(|view| view.origin) else {
            return;
        };
        if let Some(old) = self
            .timeline
            .replace(timeline)
            .filter(|&old| old != timeline)
        {
            let root = host.config.roster.name(root);
            let message = format_args!(
                "this host has moved from timeline {old} to timeline {timeline} of {root}; cluster time may have jumped, so restart what compares times from before and after"
            );
            host.warnings.forget("timeline");
            host.warnings.warn("timeline", None, message);
        }
    }

    pub fn note(&mut self, event: Event, host: &ThisHost, network: &Network) {
        let name = |peer| host.config.roster.name(peer);
        let Event::Link(peer, on_link) = event else {
            return alarms::warn(event, &host.config.roster, &host.warnings);
        };
        match on_link {
            LinkEvent::Closed => drop(self.routes.remove(&peer)),
            LinkEvent::SessionBegan {
                route, reliable, ..
            } => {
                if !reliable {
                    warn_of_two_way(peer, route, host);
                }
                if self.routes.insert(peer, route) != Some(route)
                    && !host.may_be_swept(peer)
                    && self.route_lines.spend()
                {
                    let (name, Route { transport, stamps }) = (name(peer), route);
                    let reason = network.describe(host, Some(peer));
                    tracing::info!(
                        "probing {name} over {transport} with {stamps} stamps; {reason}"
                    );
                }
            }
            LinkEvent::NoCommonRoute => {
                let (name, reason) = (name(peer), network.describe(host, Some(peer)));
                let message = format_args!(
                    "no transport in common with {name}; use the same --transport on both ({reason})"
                );
                host.warnings.warn("route", Some(peer), message);
            }
            _ => alarms::warn(event, &host.config.roster, &host.warnings),
        }
    }

    fn log_source(&mut self, state: State, host: &ThisHost) {
        let (node, name) = (&host.node, |id| host.config.roster.name(id));
        let origin = node.view().map(|it| Origin {
            election: 0,
            ..it.origin
        });
        let source @ (_, parent, _) = (state, node.parent(), origin);
        // A change that must wait is logged later, if it lasts.
        if self.source == source || !self.source_lines.spend() {
            return;
        }
        self.source = source;
        let role = match parent {
            Some(parent) => format!("following {}", name(parent)),
            None if node.is_root() => "as the root".into(),
            None => "with no root".into(),
        };
        let origin = origin.map_or(String::new(), |origin| {
            let (timeline, root, term) = (origin.timeline, name(origin.root), origin.term);
            format!("; timeline {timeline}, root {root}, term {term}")
        });
        match state {
            State::Synced => tracing::info!("{state}, {role}{origin}"),
            _ => tracing::warn!("{state}, {role}{origin}"),
        }
    }

    /// Only of those that point to a mistake in the set-up.
    fn warn_of_rejections(&mut self, host: &ThisHost) {
        for (&cause, &count) in &host.node.counters().rejected {
            let advice = match cause {
                Rejection::Forged => {
                    "were signed with another key; give every host the same key file"
                }
                Rejection::OtherCluster => {
                    "came from another cluster; give every host the same `cluster`"
                }
                Rejection::OtherVersion => {
                    "came in another wire format; run the same release on every host"
                }
                // News of a host that joins or leaves takes a moment to spread.
                Rejection::Stranger | Rejection::Misaddressed if !host.config.roster.is_open() => {
                    "name the wrong hosts; give every host the same `hosts`, and a --name of its own"
                }
                _ => continue,
            };
            if self.rejections.insert(cause, count) != Some(count) {
                host.warnings
                    .warn(advice, None, format_args!("{count} packets {advice}"));
            }
        }
    }
}

fn warn_of_two_way(peer: HostId, route: Route, host: &ThisHost) {
    let (name, mode) = (host.config.roster.name(peer), host.settings().probes.mode);
    // A link that could use the mode is two-way only because a ping or the sweep asked for that.
    // One that starts on UDP is judged by its best ports, and warns by itself if they carry nothing.
    let best = (host.node.link(peer)).and_then(|it| host.node.offer().best_route(it.peer_offer()?));
    let route = best
        .filter(|_| route.transport == Transport::Udp)
        .unwrap_or(route);
    let is_able = (route.transport, route.stamps) == (Transport::Rdma, Stamps::Hardware)
        && !host.node.link(peer).is_some_and(Link::config_differs);
    if mode != Mode::TwoWay && !is_able && !host.may_be_swept(peer) {
        let message = format_args!(
            "probing {name} two-way, since the mode {mode} needs hardware stamps on RDMA and the same `probes.mode` at both ends"
        );
        host.warnings.warn("mode", Some(peer), message);
    }
}
