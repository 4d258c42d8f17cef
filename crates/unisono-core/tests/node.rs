//! Nodes on a perfect network, with an eavesdropper. It is one test, since it counts allocations.

use std::alloc::System;
use std::sync::Arc;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use unisono_core::layout::Member;
use unisono_core::link::{Arrival, LinkEvent};
use unisono_core::roster::Roster;
use unisono_core::route::{Offer, PortId, Stamps};
use unisono_core::settings::Settings;
use unisono_core::time::{Cpu, MILLISECOND, SECOND, Time};
use unisono_core::wire::{self, Batch, Header, Kind, Rejection};
use unisono_core::{Event, Key, LocalStamp, Node, Startup, State};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

type Packet = Vec<u8>;

fn key() -> Key {
    Key::new("test", &[1; 32])
}

/// The packets of this kind, each with the count of its records.
fn of_kind(kind: Kind, packets: &[Packet]) -> (Vec<Packet>, Vec<usize>) {
    let counted = packets.iter().filter_map(|packet| {
        let (header, records) = wire::open(&key(), packet).unwrap();
        (header.kind == kind).then(|| (packet.clone(), records.count()))
    });
    counted.unzip()
}

fn node(place: usize, seed: u64, now: Time<Cpu>) -> Node {
    let members = vec![Member::new("root", None), Member::new("leaf", None)];
    let id = members[place].id;
    let roster = Roster::new(members, Settings::default(), key()).unwrap();
    let startup = Startup {
        offer: Offer::single(Some(Stamps::Kernel), None),
        seed,
        ..Startup::default()
    };
    let name = roster.name(id).to_owned();
    Node::new(Arc::new(roster), &name, startup, now)
}

fn udp(stamp: Option<LocalStamp>) -> Arrival {
    Arrival::datagram(PortId::Udp, stamp)
}

fn stamp(time: Time<Cpu>) -> LocalStamp {
    LocalStamp::Cpu { time, slack: 0 }
}

/// The root is first, and the leaf at its configured address second. Any others can only send.
struct Network {
    nodes: Vec<Node>,
    now: Time<Cpu>,
    to_root: Vec<Packet>,
    to_leaf: Vec<Packet>,
    root_events: Vec<Event>,
}

impl Network {
    fn run(&mut self, span: i64) {
        let mut burst = Batch::default();
        for _ in 0..span / MILLISECOND {
            self.now = self.now + MILLISECOND;
            let now = self.now;
            for from in 0..self.nodes.len() {
                self.nodes[from].refresh(now, Time::new(now.nanos()));
                while self.nodes[from].poll_transmit(now, &mut burst).is_some() {
                    for packet in burst.packets() {
                        self.nodes[from].handle_sent(&Header::of_own(packet).unwrap(), stamp(now));
                        self.nodes[usize::from(from == 0)].handle_packet(
                            packet,
                            udp(Some(stamp(now + 2000))),
                            now,
                        );
                    }
                    if from == 0 {
                        &mut self.to_leaf
                    } else {
                        &mut self.to_root
                    }
                    .extend(burst.packets().map(Vec::from));
                }
            }
            self.root_events
                .extend(std::iter::from_fn(|| self.nodes[0].poll_event()));
        }
    }

    /// Gives the root packets that it must drop, with no reply and no allocation. Returns the causes.
    fn refused(&mut self, packets: &[Packet]) -> Vec<Rejection> {
        let (root, now) = (&mut self.nodes[0], self.now);
        while root.poll_transmit(now, &mut Batch::default()).is_some() {}
        let before = root.counters().clone();
        let region = Region::new(ALLOCATOR);
        packets
            .iter()
            .for_each(|packet| root.handle_packet(packet, udp(Some(stamp(now))), now));
        // The table of causes is made at the very first refusal.
        assert!(region.change().allocations <= usize::from(before.rejected.is_empty()));
        assert_eq!(
            (
                root.poll_transmit(now, &mut Batch::default()),
                root.counters().received
            ),
            (None, before.received)
        );
        let grown = root
            .counters()
            .rejected
            .iter()
            .filter(|(cause, count)| before.rejected.get(cause) != Some(count));
        grown.map(|(&cause, _)| cause).collect()
    }
}

#[test]
fn recorded_reflected_and_rival_packets_change_nothing() {
    let now = Time::new(SECOND);
    let nodes = vec![node(0, 1, now), node(1, 2, now)];
    let mut network = Network {
        nodes,
        now,
        to_root: Vec::new(),
        to_leaf: Vec::new(),
        root_events: Vec::new(),
    };
    network.run(2 * SECOND);
    assert_eq!(network.nodes[1].state(network.now), State::Synced);

    let (recorded, reflected) = (network.to_root.clone(), network.to_leaf.clone());
    assert_eq!(network.refused(&recorded), [Rejection::Replayed]);
    assert_eq!(network.refused(&reflected), [Rejection::Misaddressed]);
    let forged = Vec::from_iter(recorded.iter().map(|packet| {
        Vec::from_iter(
            packet
                .iter()
                .zip(0..)
                .map(|(byte, at)| byte ^ u8::from(at == 50)),
        )
    }));
    assert_eq!(network.refused(&forged), [Rejection::Forged]);

    // After either end restarts, the old packets are of no more use.
    for (place, seed) in [(1, 3), (0, 4)] {
        network.nodes[place] = node(place, seed, network.now);
        network.run(3 * SECOND);
        assert_eq!(network.nodes[1].state(network.now), State::Synced);
        if place == 0 {
            // A boot that this daemon never knew is noted once.
            network.nodes[0].handle_packet(&recorded[0], udp(None), network.now);
        }
        assert_eq!(
            network.refused(&recorded),
            [Rejection::Replayed, Rejection::NoSession]
        );
    }

    // A query is answered once, and its replies serve no later fetch.
    network.to_root.clear();
    network.to_leaf.clear();
    assert!(network.nodes[1].poll_telemetry(network.now).is_none());
    network.run(10 * MILLISECOND);
    let table = network.nodes[1].poll_telemetry(network.now).unwrap();
    assert_eq!(table.telemetry().links.len(), 2);
    let (queries, _) = of_kind(Kind::QUERY, &network.to_root);
    let (replies, records) = of_kind(Kind::REPLY, &network.to_leaf);
    // A cookie, then a page with three lines.
    assert_eq!((queries.len(), records), (2, vec![0, 4]));
    assert_eq!(network.refused(&queries[1..]), [Rejection::Replayed]);
    assert!(network.nodes[1].poll_telemetry(network.now).is_none());
    for reply in &replies {
        network.nodes[1].handle_packet(reply, udp(None), network.now);
    }
    assert!(network.nodes[1].poll_telemetry(network.now).is_none());

    // A root that never knew the asker's boot gives a recorded query one packet, and no page.
    network.run(10 * MILLISECOND);
    network.nodes[0] = node(0, 6, network.now);
    network.run(3 * SECOND);
    network.to_leaf.clear();
    for query in &queries {
        network.nodes[0].handle_packet(query, udp(None), network.now);
        network.run(10 * MILLISECOND);
    }
    assert_eq!(of_kind(Kind::REPLY, &network.to_leaf).1, [0, 0]);

    let is_duplicate = |event: &Event| matches!(event, Event::Link(_, LinkEvent::DuplicateName));
    assert!(!network.root_events.iter().any(is_duplicate));
    network.root_events.clear();
    network.nodes.push(node(1, 5, network.now));
    network.run(3 * SECOND);
    assert!(!network.root_events.is_empty() && network.root_events.iter().all(is_duplicate));
    assert_eq!(
        [1, 2].map(|place| network.nodes[place].state(network.now)),
        [State::Synced, State::Starting]
    );
}
