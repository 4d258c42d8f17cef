//! Names the lasting conditions that keep a host from good time, each with its mend.

use std::fmt::Arguments;
use std::time::{Duration, Instant};

use itertools::Itertools;
use unisono_api::units::span;
use unisono_core::link::Link;
use unisono_core::settings::Role;
use unisono_core::time::nanos;
use unisono_core::{HostId, MAX_JOINED, Obstacle, State};

use crate::host::ThisHost;
use crate::network::Network;

/// A parent may take this long to start, and a successor to be elected.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub struct Conditions {
    last_synced: Instant,
}

impl Conditions {
    pub fn new() -> Self {
        let last_synced = Instant::now();
        Self { last_synced }
    }

    pub fn observe(&mut self, state: State, host: &ThisHost, network: &Network) {
        if let Some(share) = host.node.status().starvation() {
            let message = format_args!(
                "this daemon is starved: it waits for the CPU {:.0}% of the time, so it probes less and its bound is wider; raise its CPU quota or its priority",
                share * 100.0
            );
            host.warnings.observe("starved", None, message);
            if state != State::Synced && host.config.roster.is_candidate(host.id) {
                let message = "starved candidates cannot keep a root's lease; if most must stay so, raise `failover.lease` and `failover.election_timeout` to three times their longest stall";
                host.warnings.observe("starved candidate", None, message);
            }
        }
        let obstacle = host.node.status().obstacle(host.now());
        obstacle.inspect(|&it| observe_obstacle(it, host));
        if state == State::Synced {
            self.last_synced = Instant::now();
        }
        let is_overdue = self.last_synced.elapsed() > PATIENCE;
        // If another host has this one's name, the candidates answer only that one.
        if is_overdue && state != State::Starting && obstacle != Some(Obstacle::NameInUse) {
            observe_majority(host);
        }
        for (peer, link) in host.node.links() {
            let observe =
                |topic, text: Arguments<'_>| host.warnings.observe(topic, Some(peer), text);
            observe_way(peer, link, is_overdue, (host, network), observe);
            if link.role().is_some_and(Role::is_for_time) && link.is_heard(host.now()) {
                observe_source(peer, link, is_overdue, host, observe);
            }
        }
    }
}

fn observe_obstacle(obstacle: Obstacle, host: &ThisHost) {
    let (roster, own) = (&host.config.roster, host.name());
    let names = roster.candidates().map(|id| roster.name(id)).join(", ");
    let seeds = match &host.config.join {
        Some(address) => format!(", nor any host at {}", address.host),
        None => " (if they are gone for good, pass --join with a host that runs)".into(),
    };
    let (topic, why) = match obstacle {
        Obstacle::Unanswered => (
            "join",
            format!(
                "none of {names} answers{seeds}; see that they run with the same key and `open = true`, and that UDP passes both ways"
            ),
        ),
        Obstacle::NoRoot => (
            "join root",
            format!("the cluster has no root; see that most of {names} run"),
        ),
        Obstacle::NameInUse => (
            "join name",
            format!("another running host is called {own}; stop it, or pass another --name"),
        ),
        Obstacle::Full => (
            "join full",
            format!("{MAX_JOINED} hosts have joined already; list some in `hosts`"),
        ),
    };
    host.warnings
        .observe(topic, None, format_args!("this host cannot join: {why}"));
}

fn observe_majority(host: &ThisHost) {
    let roster = &host.config.roster;
    let missing = || host.node.status().missing_candidates();
    if roster.is_candidate(host.id) && 2 * missing().count() >= roster.candidates().len() {
        let names = missing().map(|peer| roster.name(peer)).join(", ");
        let stored = host.node.vote().membership.map(|it| it.generation);
        let next = stored.unwrap_or(roster.generation()).saturating_add(1);
        let message = format_args!(
            "no root can be elected while these candidates are silent or have lost their votes: {names}; start them, or if they are gone for good, list living hosts first, set `generation = {next}` everywhere and reload, or restart a host that was not listed, which starts a new timeline"
        );
        host.warnings.observe("majority", None, message);
    }
}

/// Whether packets pass. `is_overdue` says that this host has long had no fresh time.
fn observe_way(
    peer: HostId,
    link: &Link,
    is_overdue: bool,
    (host, network): (&ThisHost, &Network),
    observe: impl Fn(&'static str, Arguments<'_>),
) {
    let (name, oddities) = (host.config.roster.name(peer), network.oddities(peer));
    let port = host.config.host(peer).map_or(0, |it| it.address.port);
    match (link.is_one_way(host.now()), oddities.translated) {
        (true, Some([source, listed])) => observe(
            "nat",
            format_args!(
                "packets from {name} come from {source}, and answers to its listed address {listed} do not reach it, as behind NAT; forward UDP port {port} to it, and list it by a DNS name for the outer address"
            ),
        ),
        (true, None) => observe(
            "one way",
            format_args!(
                "one direction is blocked: packets from {name} arrive, but none reaches it; let UDP port {port} through the firewall to {name}, and check its listed address"
            ),
        ),
        _ if is_overdue && host.node.parent() == Some(peer) && link.route().is_none() => observe(
            "unheard",
            format_args!(
                "no probe arrives from {name}; see that its daemon runs and gets the CPU, and that no firewall or NAT keeps it from this host's listed address; `unisono status` on {name} shows if one direction is blocked"
            ),
        ),
        _ if oddities.is_unstamped && link.route().is_some() => observe(
            "unstamped",
            format_args!(
                "the route to {name} gives no send stamps, as through macvlan, so user stamps stand in and the bound is wider; use a route through a physical interface or veth"
            ),
        ),
        _ => {}
    }
}

/// Whether a peer that is heard gives time worth having.
fn observe_source(
    peer: HostId,
    link: &Link,
    is_overdue: bool,
    host: &ThisHost,
    observe: impl Fn(&'static str, Arguments<'_>),
) {
    let (roster, settings) = (&host.config.roster, host.settings());
    let (name, margin) = (roster.name(peer), link.margin().unwrap_or(0.0) as i64);
    let is_usual = link.role() == Some(Role::Primary) || peer == roster.preferred_root();
    if link.peer_backs_off() {
        observe(
            "peer starved",
            format_args!(
                "{name} is starved of CPU time, or lately was, and is probed less; raise its daemon's CPU quota or priority"
            ),
        );
    }
    if is_usual && margin > 0 && host.node.status().avoids(peer) {
        observe(
            "avoided",
            format_args!(
                "{name} gives much worse time than other hosts, with a round trip of {}, so this host avoids it; look for a queue on its port, or a starved daemon",
                span(2 * margin)
            ),
        );
    }
    let (most, through) = (
        nanos(settings.holdover.max_bound),
        host.node.status().bound_through(peer, host.now()),
    );
    let needed = through.unwrap_or(margin);
    let parent = host.node.parent();
    if needed > most && parent.map_or(is_overdue, |parent| parent == peer) {
        observe(
            "too long",
            format_args!(
                "the path to {name} is too long for the settings: a round trip of {} gives a bound of ±{}, and reads fail past {}; raise `holdover.max_bound`",
                span(2 * margin),
                span(needed),
                span(most)
            ),
        );
    }
    let are_candidates = roster.is_candidate(host.id) && roster.is_candidate(peer);
    let lease = settings.lease().min(settings.election_timeout());
    if are_candidates && 2 * (margin + settings.estimator.slice()) > lease {
        observe(
            "lease",
            format_args!(
                "the path to {name} is too long for an election: raise `failover.lease` and `failover.election_timeout` to three times its round trip of {}",
                span(2 * margin)
            ),
        );
    }
}
