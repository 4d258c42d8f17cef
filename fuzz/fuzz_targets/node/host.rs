//! One node with its clocks, driven as a daemon would, and the checks on it.

use std::sync::Arc;

use unisono_core::HostId;
use unisono_core::link::{LinkEvent, Transmit};
use unisono_core::reference::Reading;
use unisono_core::roster::Roster;
use unisono_core::route::{Offer, PortId, RELIABLE_ENDPOINT_LEN};
use unisono_core::time::{Adapter, Clock, Cpu, Interval, SECOND, Time};
use unisono_core::wire::{Batch, Header};
use unisono_core::{
    ClockId, ElectionEvent, Event, LocalStamp, Node, Promise, Relay, Startup, State, Vote,
};

use crate::script::Treatment;
use crate::tampering::Tampering;

/// Far more events and bursts than one wake-up can bring.
const MAX_POLLS: usize = 2000;
/// A packet's time in flight, in nanoseconds.
pub const LATENCY: i64 = 1000;

pub struct Host {
    pub id: HostId,
    pub node: Node,
    pub roster: Arc<Roster>,
    vote: Vote,
    pub cpu_offset: i64,
    pub adapter_offset: i64,
    pub system_offset: i64,
    pub stamp_error: i64,
    pub stamp_slack: u32,
    pub treatment: Treatment,
    pub tamperings: Vec<Tampering>,
}

impl Host {
    pub fn new(roster: Arc<Roster>, place: usize, offer: Offer) -> Self {
        let cpu_offset = place as i64 * 1000 * SECOND;
        let (id, start) = (roster.members()[place].id, Time::new(cpu_offset));
        let startup = Startup {
            offer,
            seed: id.0,
            ..Startup::default()
        };
        let mut node = Node::new(roster.clone(), roster.name(id), startup, start);
        node.start_recording();
        Self {
            id,
            node,
            roster,
            vote: Vote::default(),
            cpu_offset,
            adapter_offset: SECOND + 7 * cpu_offset,
            system_offset: 1_800_000_000 * SECOND,
            stamp_error: 0,
            stamp_slack: 1,
            treatment: Treatment::Deliver,
            tamperings: Vec::new(),
        }
    }

    pub fn cpu(&self, now: i64) -> Time<Cpu> {
        Time::new(now) + self.cpu_offset
    }

    fn adapter(&self, now: i64) -> Time<Adapter> {
        Time::new(now) + self.adapter_offset
    }

    pub fn stamp(&self, port: PortId, now: i64) -> LocalStamp {
        if self.node.offer().clock(port) != ClockId::Cpu {
            LocalStamp::Adapter {
                port: 0,
                time: self.adapter(now) + self.stamp_error,
                slack: self.stamp_slack,
            }
        } else {
            LocalStamp::Cpu {
                time: self.cpu(now) + self.stamp_error,
                slack: self.stamp_slack,
            }
        }
    }

    pub fn read_adapter(&mut self, now: i64, took: i64, error: i64) {
        let during = Interval {
            earliest: self.cpu(now - took),
            latest: self.cpu(now),
        };
        let value = self.adapter(now - took / 2) + error;
        self.node.handle_adapter_read(0, during, value);
    }

    pub fn restart(&mut self, now: i64, keeps_vote: bool, last: Option<Relay<Cpu>>) {
        let startup = Startup {
            offer: *self.node.offer(),
            seed: self.id.0 ^ now as u64,
            vote: if keeps_vote {
                self.vote.clone()
            } else {
                Vote::default()
            },
            ..Startup::default()
        };
        let cpu = self.cpu(now);
        self.node = Node::new(self.roster.clone(), self.roster.name(self.id), startup, cpu);
        if let Some(last) = last {
            self.node.resume(&last, cpu);
        }
        self.check(cpu);
    }

    /// Does all that is due, and returns the packets sent.
    pub fn wake(&mut self, now: i64) -> Vec<(Transmit, Vec<u8>)> {
        let cpu = self.cpu(now);
        self.read_adapter(now, 200, 0);
        if self.node.refresh(cpu, Time::new(now) + self.system_offset) {
            self.check(cpu);
            let (earliest, latest) = (Time::new(now - 1000), Time::new(now + 1000));
            let (utc, may_leap) = (Interval { earliest, latest }, true);
            self.node.handle_utc(
                Ok(Reading {
                    at: cpu,
                    utc,
                    may_leap,
                }),
                cpu,
            );
        }
        let (mut sent, mut burst) = (Vec::new(), Batch::default());
        for _ in 0..MAX_POLLS {
            if let Some(event) = self.node.poll_event() {
                self.handle(event, cpu);
            } else if let Some(transmit) = self.node.poll_transmit(cpu, &mut burst) {
                assert!(burst.packets().len() > 0 && transmit.to != self.id);
                for packet in burst.packets() {
                    self.stamp_sent(&transmit, packet, now);
                    sent.push((transmit, packet.into()));
                }
            } else {
                assert!(self.node.next_wake_up() > cpu, "the daemon would spin");
                return sent;
            }
        }
        panic!("polling does not end");
    }

    fn stamp_sent(&mut self, transmit: &Transmit, packet: &[u8], now: i64) {
        let header = Header::of_own(packet).unwrap();
        assert_eq!((header.sender, header.recipient), (self.id, transmit.to));
        if transmit.reliable {
            let stamp = self.stamp(transmit.port, now + 2 * LATENCY);
            self.node.handle_acknowledged(&header, stamp);
        } else {
            let stamp = self.stamp(transmit.port, now);
            self.node.handle_sent(&header, stamp);
        }
    }

    fn handle(&mut self, event: Event, cpu: Time<Cpu>) {
        match event {
            Event::Election(ElectionEvent::StoreVote) => {
                self.vote = self.node.vote().clone();
                self.node.vote_stored(self.vote.clone(), cpu);
            }
            Event::Link(peer, LinkEvent::SessionBegan { reliable: true, .. }) => self
                .node
                .set_reliable_endpoint(peer, [1; RELIABLE_ENDPOINT_LEN]),
            _ => {}
        }
    }

    fn check(&self, now: Time<Cpu>) {
        let (state, holdover) = (self.node.state(now), &self.roster.settings().holdover);
        assert_ne!(self.node.parent(), Some(self.id));
        for (_, link) in self.node.links() {
            assert!(!link.margin().is_some_and(f64::is_nan));
        }
        let Some(view) = self.node.view() else {
            return assert_eq!(state, State::Starting);
        };
        assert_well_formed(&view.cpu);
        self.node.on_adapter(0).iter().for_each(assert_well_formed);
        let serves = matches!(state, State::Synced | State::Holdover);
        assert_eq!(serves, view.cpu.expiry(now, holdover) > now);
        if serves {
            let bound = view.cpu.bound_at(now).unwrap();
            assert!(bound.earliest <= bound.latest, "{view:?}");
        }
    }
}

fn assert_well_formed<C: Clock>(promise: &Promise<C>) {
    assert!(promise.map.checked().is_some(), "{promise:?}");
}
