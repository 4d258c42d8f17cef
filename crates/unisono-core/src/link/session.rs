//! One agreed run of probes between two hosts. Its route and its clocks never change.

use std::collections::VecDeque;

use super::arrivals::Arrivals;
use super::replay::ReplayWindow;
use super::stamps::{Paired, StampBook, Stamped};
use crate::node::LocalStamp;
use crate::route::{RELIABLE_ENDPOINT_LEN, Route, Stamps, Transport};
use crate::settings::{Mode, ProbeSettings};
use crate::time::{Cpu, Local, MILLISECOND, Time};
use crate::wire::{Body, Hello, Report, StampedEvent, Summary, Tally};

/// This host's end of a reliable connection is repeated this often, in case it was lost.
const CONNECT_INTERVAL: i64 = 100 * MILLISECOND;

/// The two clocks and the path of an edge. Constraints mix only where all of it is equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ends {
    pub route: Route,
    pub mode: Mode,
    /// Whether this end stamps on the adapter's counter.
    pub on_adapter: bool,
    pub remote_clock: u64,
}

/// How far the session's reliable connection has come.
#[derive(Debug, Default)]
pub(super) struct Reliable {
    pub endpoint: Option<[u8; RELIABLE_ENDPOINT_LEN]>,
    pub has_peer_end: bool,
    pub peer_is_ready: bool,
    /// Whether reliable probes must follow the datagrams just sent.
    pub burst_owed: bool,
    announced: Option<Time<Cpu>>,
}

impl Reliable {
    /// This host's end, if it is time to tell it again.
    pub fn announcement(&mut self, now: Time<Cpu>) -> Option<Body> {
        let endpoint = self.endpoint.filter(|_| {
            self.announced
                .is_none_or(|last| now - last >= CONNECT_INTERVAL)
        })?;
        self.announced = Some(now);
        Some(Body::Connect {
            endpoint,
            ready: self.has_peer_end,
        })
    }
}

#[derive(Debug)]
pub(super) struct Session {
    pub nonce: u64,
    pub peer_nonce: u64,
    pub ends: Ends,
    /// When a probe last arrived, or the session began.
    pub heard: Time<Cpu>,
    /// Whether any probe has arrived.
    pub confirmed: bool,
    /// The time between bursts that the peer asked for, if it follows this host.
    pub peer_interval: Option<i64>,
    pub peer_boot: u64,
    pub last_sequence: u32,
    /// The number of the probe that brought the last relay.
    pub newest_relay: u32,
    /// What waits to go in packets of its own.
    pub messages: VecDeque<Body>,
    /// How far the peer last said that this host's clock had fallen behind, and when.
    pub told_behind: Option<(i64, Time<Cpu>)>,
    pub window: ReplayWindow,
    pub arrivals: Arrivals,
    /// The peer's newest count of this host's probes.
    pub peer_tally: Option<Tally>,
    /// This link's figures, for a peer that is not the parent.
    pub summary_owed: Option<Summary>,
    /// How many probes in a row had no room for a waiting summary.
    pub crowded: u8,
    pub stamps: StampBook,
    pub reliable: Reliable,
    own_slack: u32,
}

impl Session {
    /// A session over the best route, if the two hosts share one.
    pub fn new(
        [nonce, peer_nonce]: [u64; 2],
        own: &Hello,
        peer: &Hello,
        settings: &ProbeSettings,
        now: Time<Cpu>,
    ) -> Option<Self> {
        let route = own.offer.best_route(&peer.offer)?;
        let (on_adapter, peer_on_adapter) = (
            own.offer.stamps_on_adapter(route.transport),
            peer.offer.stamps_on_adapter(route.transport),
        );
        // A stamp taken at polling time lies on the wrong side of an acknowledgement.
        let both_hardware = route
            == Route {
                stamps: Stamps::Hardware,
                transport: Transport::Rdma,
            };
        let mode = if both_hardware && own.mode == peer.mode {
            own.mode
        } else {
            Mode::TwoWay
        };
        let tick_ns = own
            .offer
            .rdma
            .and_then(|rdma| rdma.tick_ns)
            .filter(|_| on_adapter);
        Some(Self {
            nonce,
            peer_nonce,
            ends: Ends {
                route,
                mode,
                on_adapter,
                remote_clock: if peer_on_adapter {
                    peer.adapter
                } else {
                    peer.boot
                },
            },
            heard: now,
            confirmed: false,
            peer_interval: None,
            peer_boot: peer.boot,
            last_sequence: 0,
            newest_relay: 0,
            messages: VecDeque::new(),
            told_behind: None,
            window: ReplayWindow::default(),
            arrivals: Arrivals::default(),
            peer_tally: None,
            summary_owed: None,
            crowded: 0,
            stamps: StampBook::default(),
            reliable: Reliable::default(),
            own_slack: settings
                .slack(own.offer.stamps(route.transport)?)
                .saturating_add(tick_ns.unwrap_or(1)),
        })
    }

    pub fn transport(&self) -> Transport {
        self.ends.route.transport
    }

    pub fn nonces(&self) -> [u64; 2] {
        [self.nonce, self.peer_nonce]
    }

    /// Takes one of this host's stamps. One from the wrong clock is dropped.
    pub fn stamped(&mut self, what: Stamped, sequence: u32, stamp: LocalStamp) -> Option<Paired> {
        let (time, slack): (Time<Local>, _) = match stamp {
            LocalStamp::Cpu { time, slack } if !self.ends.on_adapter => (time.rename(), slack),
            LocalStamp::Adapter(time) if self.ends.on_adapter => (time.rename(), 0),
            _ => return None,
        };
        let slack = slack.saturating_add(self.own_slack);
        if let (Stamped::Reportable(event), Some(_)) = (what, self.peer_interval)
            && (event, self.ends.mode) != (StampedEvent::Sent, Mode::OneSided)
        {
            self.stamps.owe(Report {
                event,
                sequence,
                time: time.rename(),
                slack,
            });
        }
        self.stamps.own(what, sequence, time, slack)
    }
}
