//! Acts on the node's events, and logs what an operator should know.

use tracing::info;
use unisono_core::roster::HostId;
use unisono_core::route::{Route, Stamps, Transport};
use unisono_core::settings::Mode;
use unisono_core::wire::Rejection;
use unisono_core::{Event, State};

use super::Daemon;

impl Daemon {
    pub(super) fn handle_events(&mut self) {
        while let Some(event) = self.node.poll_event() {
            self.metrics.count(&event);
            self.handle(event);
        }
    }

    fn handle(&mut self, event: Event) {
        let (roster, warnings) = (&self.config.roster, &mut self.warnings);
        match event {
            Event::Recorded { peer, record } => {
                if let Some(recorder) = &mut self.recorder {
                    recorder.take(peer, roster, record);
                }
            }
            Event::ReliableOffered { peer, endpoint } => self.join_reliable(peer, endpoint),
            Event::LinkOpened { peer } => self.ports.udp.add_peer(peer, &self.config, warnings),
            Event::LinkClosed { peer } => {
                self.ports.udp.remove_peer(peer);
                self.ports
                    .rdma
                    .iter_mut()
                    .for_each(|rdma| rdma.disconnect(peer));
                self.logged_routes.remove(&peer);
            }
            Event::SessionBegan {
                peer,
                route,
                rdma_address,
                reliable,
            } => {
                if !reliable {
                    self.warn_of_two_way(peer, route);
                }
                self.begin_rdma_session(peer, rdma_address, reliable);
                let name = self.config.roster.name(peer);
                let is_news = self.logged_routes.insert(peer, route) != Some(route);
                if is_news && !self.may_be_swept(peer) {
                    info!(
                        "probing {name} over {} with {} stamps; {}",
                        route.transport,
                        route.stamps,
                        self.reason(Some(peer))
                    );
                }
            }
            Event::NoCommonRoute { peer } => {
                let (name, reason) = (roster.name(peer), self.reason(Some(peer)));
                let message = format_args!(
                    "no transport in common with {name}; use the same --transport on both ({reason})"
                );
                self.warnings.warn("route", Some(peer), message);
            }
            Event::StoreBallot(ballot) => self.ballots.store(ballot),
            other => {
                if let Some((topic, peer, message)) = super::alarms::describe(other, roster) {
                    warnings.warn(topic, peer, format_args!("{message}"));
                }
            }
        }
    }

    fn warn_of_two_way(&mut self, peer: HostId, route: Route) {
        let roster = &self.config.roster;
        let (name, mode) = (roster.name(peer), roster.settings().probes.mode);
        // With all that the mode needs, it is a ping or the sweep that asks for two-way probes.
        let is_able = (route.transport, route.stamps) == (Transport::Rdma, Stamps::Hardware)
            && !self.node.config_differs(peer);
        if mode != Mode::TwoWay && !is_able && !self.may_be_swept(peer) {
            let message = format_args!(
                "probing {name} two-way, since the mode {mode} needs hardware stamps on RDMA and the same `probes.mode` at both ends"
            );
            self.warnings.warn("mode", Some(peer), message);
        }
    }

    /// The sweep opens a link every few seconds, which would flood the log and the metrics.
    pub(super) fn may_be_swept(&self, peer: HostId) -> bool {
        let roster = &self.config.roster;
        let follows = |one: usize, other: usize| {
            let seat = &roster.layout().seats()[one];
            [seat.parent, seat.backup].contains(&Some(other)) || seat.neighbors.contains(&other)
        };
        let is_laid_out = |place| follows(place, self.place) || follows(self.place, place);
        roster.settings().probes.sweep_rate > 0
            && !self.node.follows(peer)
            && !roster.place(peer).is_some_and(is_laid_out)
    }

    /// Logs changes of state, and rejections that point to a mistake in the set-up.
    pub(super) fn log_changes(&mut self) {
        let standing = (
            self.state(),
            self.node.parent(),
            self.node.view().map(|view| view.origin),
        );
        let believed = self.node.state(self.clock.now());
        self.node
            .set_withheld(standing.0 == State::Stale && believed != State::Stale);
        if standing != std::mem::replace(&mut self.logged_standing, standing) {
            let ((state, parent, origin), name) = (standing, |host| self.config.roster.name(host));
            let role = parent.map_or(
                if self.node.is_root() {
                    "as the root"
                } else {
                    "with no root"
                }
                .into(),
                |parent| format!("following {}", name(parent)),
            );
            let origin = origin.map_or(String::new(), |origin| {
                format!(
                    "; timeline {}, root {}, term {}",
                    origin.timeline,
                    name(origin.root),
                    origin.term
                )
            });
            let message = format!("{state}, {role}{origin}");
            if state == State::Synced {
                info!("{message}")
            } else {
                tracing::warn!("{message}")
            }
        }
        let roster = &self.config.roster;
        let own = roster.members()[self.place].id;
        let silent = || {
            roster
                .candidates()
                .filter(|&peer| peer != own && self.node.route(peer).is_none())
        };
        let outvoted = roster.is_candidate(own) && 2 * silent().count() > roster.candidates().len();
        if outvoted && matches!(standing.0, State::Holdover | State::Stale) {
            let names = Vec::from_iter(silent().map(|peer| roster.name(peer))).join(", ");
            self.warnings.warn(
                "majority",
                None,
                format_args!("no root can be elected while these candidates are silent: {names}"),
            );
        }
        for (&cause, &count) in &self.node.counters().rejected {
            let advice = match cause {
                Rejection::Forged => {
                    "were sealed with another key; give every host the same key file"
                }
                Rejection::OtherCluster => {
                    "came from another cluster; give every host the same `cluster`"
                }
                Rejection::OtherVersion => {
                    "came in another wire format; run the same release on every host"
                }
                Rejection::Stranger | Rejection::Misaddressed => {
                    "name the wrong hosts; give every host the same `hosts`"
                }
                _ => continue,
            };
            if self.logged_rejections.insert(cause, count) != Some(count) {
                self.warnings
                    .warn(advice, None, format_args!("{count} packets {advice}"));
            }
        }
    }
}
