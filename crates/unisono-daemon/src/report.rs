//! The daemon's account of itself.

use unisono_api::config::TransportChoice;
use unisono_api::control::{Echo, PingReply};
use unisono_api::status::{LinkStatus, Status};
use unisono_core::roster::HostId;
use unisono_core::route::{Route, Stamps, Transport};
use unisono_core::{MAX_VISITS, State};

use super::Daemon;
use crate::control::Request;

impl Daemon {
    pub(super) fn serve_control(&mut self) {
        // A client that has gone wants no reply.
        match self.control.next_request() {
            Some(Request::Status(reply)) => drop(reply.send(self.status())),
            Some(Request::Ping(host, reply)) => drop(reply.send(self.ping(&host))),
            Some(Request::Survey(reply)) => self.control.surveyor = Some(reply),
            None => {}
        }
        if let Some(reply) = &self.control.surveyor
            && let Some(findings) = self.node.poll_survey(self.clock.now())
        {
            let _ = reply.send(findings);
            self.control.surveyor = None;
        }
    }

    fn ping(&mut self, host: &str) -> PingReply {
        let (members, now) = (self.config.roster.members(), self.clock.now());
        let Ok(place) = self.config.place_of(host) else {
            return PingReply::Refused(format!(
                "no host is called {host:?}; `unisono status --all` lists them"
            ));
        };
        let (own, peer) = (&members[self.place], &members[place]);
        if place == self.place {
            return PingReply::Refused(format!("{} is this host; name another", own.name));
        }
        if !self.node.visit(peer.id, now) {
            return PingReply::Refused(format!(
                "{} is pinging {MAX_VISITS} hosts already; try again in two seconds",
                own.name
            ));
        }
        match self.node.delays(peer.id, now) {
            Some([forward, back]) if self.node.hears(peer.id, now) => {
                PingReply::Measured(Box::new(Echo {
                    from: own.name.clone(),
                    to: peer.name.clone(),
                    forward,
                    back,
                }))
            }
            _ => PingReply::Waiting,
        }
    }

    /// The node's state, unless the page refuses to serve what the node believes.
    pub(super) fn state(&self) -> State {
        match self.node.state(self.clock.now()) {
            State::Synced | State::Holdover if !self.page.is_serving() => State::Stale,
            state => state,
        }
    }

    pub(super) fn status(&self) -> Status {
        let (roster, node) = (&self.config.roster, &self.node);
        let (now, (system_at, system)) = (self.clock.now(), self.system.last());
        let (view, name) = (node.view(), |id| roster.name(id).to_owned());
        let map = view.map(|view| view.cpu.map);
        // The root has no parent, and speaks of its best edge instead.
        let main_peer = node
            .parent()
            .or_else(|| node.peers().max_by_key(|&peer| node.route(peer)));
        let route = main_peer
            .and_then(|peer| node.route(peer))
            .or(node.offer().best_route(node.offer()));
        let route = route.unwrap_or(Route {
            stamps: Stamps::User,
            transport: Transport::Rdma,
        });
        let link = |peer| LinkStatus {
            peer: name(peer),
            transport: node.route(peer).map(|route| route.transport),
            timestamps: node.route(peer).map(|route| route.stamps),
            round_trip_ns: node
                .margin(peer)
                .map(|margin| (2.0 * margin).round() as i64),
            loop_error_ns: node.loop_error(peer, now),
            outbound: node.delays(peer, now).map(|[outbound, _]| outbound),
            inbound: node.delays(peer, now).map(|[_, inbound]| inbound),
            rdma: self.rdma_status(peer),
            config_differs: node.config_differs(peer),
        };
        let mut links = Vec::from_iter(
            node.peers()
                .filter(|&peer| !node.only_surveys(peer))
                .map(link),
        );
        links.sort_by(|one, other| one.peer.cmp(&other.peer));
        Status {
            name: self.config.hosts[self.place].name.clone(),
            state: self.state(),
            root: name(view.map_or(roster.members()[0].id, |view| view.origin.root)),
            parent: node.parent().map(name),
            transport: route.transport,
            timestamps: route.stamps,
            reason: self.reason(main_peer),
            bound_ns: view
                .and_then(|view| view.cpu.bound_at(now))
                .map(|bound| bound.half_width()),
            bound_parts: node.bound_parts(now),
            estimated_error_ns: node.estimated_error(now),
            timeline: view.map(|view| view.origin.timeline),
            term: view.map(|view| view.origin.term),
            depth: view.map(|view| view.depth),
            drift_ppm: view.map(|view| view.drift_ppm()),
            system_offset_ns: map.map(|map| {
                system
                    .nanos()
                    .saturating_sub(map.estimate_at(system_at).rounded().nanos())
            }),
            age_ns: view.map(|view| now - view.cpu.confirmed),
            counter: self.clock.counter().name().into(),
            // JSON has no way to spell any other path.
            state_dir: self.state_dir.path.to_str().map(Into::into),
            history_failure: self.chronicle.loss.describe(),
            links,
            warnings: self.warnings.recent(),
            packets: node.counters().clone(),
        }
    }

    /// What each transport has to give on the edge to `peer`. The best stamps win.
    pub(super) fn reason(&self, peer: Option<HostId>) -> String {
        let theirs = peer
            .and_then(|peer| Some((self.config.roster.name(peer), self.node.peer_offer(peer)?)));
        let usable = |transport, own: Stamps, cause: Option<&str>| {
            let here = cause.map_or(format!("{own} stamps"), |cause| {
                format!("{own} stamps ({cause})")
            });
            match theirs.map(|(name, offer)| (name, offer.stamps(transport))) {
                Some((name, None)) => format!("not offered by {name}"),
                Some((name, Some(stamps))) if stamps < own => {
                    format!("{name} has only {stamps} stamps")
                }
                _ => here,
            }
        };
        let udp = match self.ports.choice {
            TransportChoice::Rdma => "the transport is set to rdma".into(),
            _ => usable(
                Transport::Udp,
                self.ports.udp.port.stamps(),
                self.ports.udp.port.stamps_reason(),
            ),
        };
        let rdma = match (&self.ports.rdma, self.node.offer().stamps(Transport::Rdma)) {
            _ if peer.is_some_and(|peer| self.node.rdma_is_paused(peer)) => {
                "no probe came through".into()
            }
            (Some(rdma), Some(own)) => {
                let port = rdma.describe();
                format!(
                    "{} port {}, {}",
                    port.device,
                    port.port,
                    usable(Transport::Rdma, own, port.no_clock_reason.as_deref())
                )
            }
            _ => self.ports.rdma_absence.clone(),
        };
        format!("udp: {udp}; rdma: {rdma}")
    }
}
