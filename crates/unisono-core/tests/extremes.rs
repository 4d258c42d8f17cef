//! Authentic packets that no host of this release sends.

use std::sync::Arc;

use unisono_core::layout::Member;
use unisono_core::link::Arrival;
use unisono_core::roster::Roster;
use unisono_core::route::{Offer, Stamps};
use unisono_core::settings::Settings;
use unisono_core::time::{MILLISECOND, SECOND, Time};
use unisono_core::wire::{self, Batch, Header, Kind, MAX_PACKET_LEN, ProbeRecord, Reader};
use unisono_core::{Key, LocalStamp, Node, Startup, State};

fn key() -> Key {
    Key::new("cluster", &[7; 32])
}

fn nodes(names: &[&str], seed: u64, now: i64) -> Vec<Node> {
    let members = names.iter().map(|&name| Member::new(name, None)).collect();
    let roster = Arc::new(Roster::new(members, Settings::default(), key()).unwrap());
    let offer = Offer {
        udp: Some(Stamps::Kernel),
        rdma: Default::default(),
    };
    let node = |(name, seed)| {
        let startup = Startup {
            offer,
            seed,
            ..Startup::default()
        };
        Node::new(roster.clone(), name, startup, Time::new(now))
    };
    names.iter().copied().zip(seed..).map(node).collect()
}

/// Runs one node or two for three seconds, on one clock. `alter` says what arrives for each packet.
fn run(nodes: &mut [Node], now: &mut i64, alter: impl Fn(&Header, Reader<'_>, &mut Batch)) {
    let mut batch = Batch::default();
    for turn in 0..3000 {
        *now += MILLISECOND;
        let (from, to) = (turn % nodes.len(), (turn + 1) % nodes.len());
        let (sent, received) = (Time::new(*now), Time::new(*now + 1000));
        let stamp = |time| LocalStamp::Cpu { time, slack: 0 };
        nodes[from].refresh(sent, Time::new(1_800_000_000 * SECOND + *now));
        while let Some(transmit) = nodes[from].poll_transmit(sent, &mut batch) {
            let mut altered = Batch::default();
            for packet in batch.packets() {
                let (header, records) = wire::open(&key(), packet).unwrap();
                nodes[from].handle_sent(&header, stamp(sent));
                alter(&header, records, &mut altered);
            }
            let arrival = Arrival::datagram(transmit.port, Some(stamp(received)));
            (altered.packets())
                .for_each(|packet| nodes[to].handle_packet(packet, arrival, received));
        }
    }
}

fn unchanged(header: &Header, records: Reader<'_>, out: &mut Batch) {
    out.push(&key(), header, |out| {
        records.for_each(|(kind, value)| assert!(out.put(kind, value)))
    });
}

/// What a later release might send: new records first, longer old ones, and a new kind of packet.
fn from_a_later_release(header: &Header, records: Reader<'_>, out: &mut Batch) {
    out.push(&key(), header, |out| {
        assert!(out.put(200, &[1, 2]), "even the fullest probe has room");
        let tail = if header.kind == Kind::PROBE {
            &[][..]
        } else {
            &[0xff; 9]
        };
        for (kind, value) in records {
            assert!(out.put(kind, &[value, tail].concat()));
        }
        while out.put(255, &[0xff; 100]) || out.put(201, &[]) {}
    });
    assert!(out.packets().all(|packet| packet.len() <= MAX_PACKET_LEN));
    let kind = Kind(99);
    out.push(&key(), &Header { kind, ..*header }, |out| {
        _ = out.put(1, &[3; 40])
    });
}

#[test]
fn a_peer_that_sends_unknown_records_keeps_its_time() {
    let [plain, later] = [unchanged, from_a_later_release].map(|alter| {
        let (mut nodes, mut now) = (nodes(&["a", "b"], 1, 0), 0);
        run(&mut nodes, &mut now, alter);
        assert!(nodes[1].poll_telemetry(Time::new(now)).is_none());
        run(&mut nodes, &mut now, alter);
        let telemetry = nodes[1].poll_telemetry(Time::new(now)).unwrap().telemetry();
        assert_eq!((telemetry.complete, telemetry.links.len()), (true, 2));
        assert_eq!(nodes[1].state(Time::new(now)), State::Synced);
        let rejected = nodes.iter().map(|node| node.counters().rejected.clone());
        (nodes[1].view(), telemetry, Vec::from_iter(rejected))
    });
    assert_eq!(plain, later);
}

#[test]
fn restart_state_that_never_expires_is_taken_over() {
    let (mut old, mut now) = (nodes(&["a"], 1, 0), 0);
    run(&mut old, &mut now, unchanged);
    let mut last = old[0].restart_state().unwrap();
    (last.promise.confirmed, last.promise.expires) = (Time::new(0), Time::MAX);
    let mut new = nodes(&["a"], 2, now);
    new[0].resume(&last, Time::new(now));
    run(&mut new, &mut now, unchanged);
    assert_eq!(new[0].state(Time::new(now)), State::Synced);
    let timeline = |node: &Node| node.view().unwrap().origin.timeline;
    assert_eq!(timeline(&new[0]), timeline(&old[0]));
}

#[test]
fn opposite_extreme_corrections_leave_the_view_well_formed() {
    let (mut nodes, mut now) = (nodes(&["a", "b"], 1, 0), 0);
    for extreme in [f32::MAX, f32::MIN] {
        run(&mut nodes, &mut now, |header, records, out| {
            if header.kind != Kind::PROBE {
                return unchanged(header, records, out);
            }
            out.push(&key(), header, |out| {
                ProbeRecord::read_each(records, |mut record| {
                    if let ProbeRecord::Relay(relay) = &mut record {
                        relay.root_correction = extreme;
                    }
                    assert!(record.write(out));
                });
            });
        });
        let map = nodes[1].view().unwrap().cpu.map;
        assert!(map.checked().is_some(), "{map:?}");
    }
}
