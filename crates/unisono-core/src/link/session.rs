//! One agreed run of probes between two hosts. Its route and its clocks never change.

use std::collections::VecDeque;

use super::pairing::{Half, Pairing};
use super::replay::ReplayWindow;
use crate::estimator::{Constraint, Side};
use crate::node::LocalStamp;
use crate::route::{Offer, Route, Transport};
use crate::settings::ProbeSettings;
use crate::time::{Cpu, Local, Remote, SECOND, Time};
use crate::wire::{Hello, Report, Reports, StampedEvent};

/// Stamps wait this long for their other half.
const PAIRING_TIME: i64 = SECOND;
/// The most stamps that wait to be reported. Past it the oldest are dropped.
const MAX_UNREPORTED: usize = 256;

/// The two clocks and the path of an edge. Constraints mix only where all of it is equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ends {
    pub route: Route,
    /// Whether this end stamps on the adapter's counter.
    pub on_adapter: bool,
    pub remote_clock: u64,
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
    pub last_sequence: u32,
    pub window: ReplayWindow,
    own_slack: u32,
    unreported: VecDeque<Report>,
    /// Probes out and probes in. Only a follower pairs them.
    pairings: Option<[Pairing; 2]>,
}

impl Session {
    /// A session over the best route, if the two hosts share one.
    pub fn new(
        [nonce, peer_nonce]: [u64; 2],
        offer: &Offer,
        peer: &Hello,
        settings: &ProbeSettings,
        now: Time<Cpu>,
    ) -> Option<Self> {
        let route = offer.best_route(&peer.offer)?;
        let on_adapter = offer.stamps_on_adapter(route.transport);
        let tick_ns = offer
            .rdma
            .and_then(|rdma| rdma.tick_ns)
            .filter(|_| on_adapter);
        let remote_clock = if peer.offer.stamps_on_adapter(route.transport) {
            peer.adapter
        } else {
            peer.boot
        };
        Some(Self {
            nonce,
            peer_nonce,
            ends: Ends {
                route,
                on_adapter,
                remote_clock,
            },
            heard: now,
            confirmed: false,
            peer_interval: None,
            last_sequence: 0,
            window: ReplayWindow::default(),
            own_slack: settings
                .slack(offer.stamps(route.transport)?)
                .saturating_add(tick_ns.unwrap_or(1)),
            unreported: VecDeque::new(),
            pairings: None,
        })
    }

    pub fn transport(&self) -> Transport {
        self.ends.route.transport
    }

    /// Starts pairing stamps for bursts `interval` apart, or stops.
    pub fn follow(&mut self, interval: Option<i64>, settings: &ProbeSettings) {
        self.pairings = interval.map(|interval| {
            let capacity = (PAIRING_TIME / interval + 1) as usize * settings.burst as usize;
            [Side::Upper, Side::Lower].map(|side| Pairing::new(side, capacity))
        });
    }

    /// Takes one of this host's stamps. One from the wrong clock is dropped.
    pub fn stamped(
        &mut self,
        event: StampedEvent,
        sequence: u32,
        stamp: LocalStamp,
    ) -> Option<Constraint<Local, Remote>> {
        let (time, slack): (Time<Local>, _) = match stamp {
            LocalStamp::Cpu { time, slack } if !self.ends.on_adapter => (time.rename(), slack),
            LocalStamp::Adapter(time) if self.ends.on_adapter => (time.rename(), 0),
            _ => return None,
        };
        let slack = slack.saturating_add(self.own_slack);
        if self.peer_interval.is_some() {
            if self.unreported.len() == MAX_UNREPORTED {
                self.unreported.pop_front();
            }
            self.unreported.push_back(Report {
                event,
                sequence,
                time: time.rename(),
                slack,
            });
        }
        let [outbound, inbound] = self.pairings.as_mut()?;
        match event {
            StampedEvent::Sent => outbound.add(sequence, Half::Here(time), slack),
            StampedEvent::Received => inbound.add(sequence, Half::Here(time), slack),
        }
    }

    /// Takes one of the peer's stamps.
    pub fn reported(&mut self, report: &Report) -> Option<Constraint<Local, Remote>> {
        let [outbound, inbound] = self.pairings.as_mut()?;
        let pairing = match report.event {
            StampedEvent::Sent => inbound,
            StampedEvent::Received => outbound,
        };
        pairing.add(report.sequence, Half::There(report.time), report.slack)
    }

    /// As many waiting stamps as fit in a packet.
    pub fn take_reports(&mut self) -> Reports {
        std::iter::from_fn(|| self.unreported.pop_front()).collect()
    }
}
