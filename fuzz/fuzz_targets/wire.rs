//! Opens raw bytes, and the same bytes as each kind of packet under a valid tag.
#![no_main]

use std::sync::Arc;

use unisono_core::layout::Member;
use unisono_core::link::Arrival;
use unisono_core::roster::Roster;
use unisono_core::route::PortId;
use unisono_core::settings::Settings;
use unisono_core::time::Time;
use unisono_core::wire::{
    Batch, Header, Hello, Kind, MAX_PACKET_LEN, PROBE_LEN, ProbeRecord, Reader, Writer, open,
};
use unisono_core::{HostId, Key, Node, Startup};
use unisono_fuzz::{KEY, reseal};

const KIND: usize = 3;
/// The magic, the version, the kind, the cluster, the sender and the recipient.
const PREAMBLE_LEN: usize = 24;
const SHORTEST: usize = 64;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut packet = bytes.to_vec();
    if let Ok((opened, _)) = open(&KEY, bytes) {
        reseal(&mut packet);
        assert_eq!(bytes, packet, "opened without a valid tag");
        assert_eq!(Header::of_own(bytes), Some(opened));
    }

    let kind = Kind(bytes.get(KIND).map_or(0, |kind| kind % 10));
    let length = bytes.len().clamp(SHORTEST, MAX_PACKET_LEN);
    packet.resize(
        if kind == Kind::PROBE {
            PROBE_LEN
        } else {
            length
        },
        0,
    );
    let header = Header::new(kind, HostId::of("b"), HostId::of("a"), [0; 2]);
    packet[..PREAMBLE_LEN].copy_from_slice(&sealed(&header, |_| {})[..PREAMBLE_LEN]);
    reseal(&mut packet);
    let (header, records) = open(&KEY, &packet).expect("it is authentic");
    assert_eq!(Header::of_own(&packet), Some(header));
    assert_round_trips(&header, records);
    give_to_a_node(&packet);

    let tag = &packet[packet.len() - Key::TAG_LEN..];
    let bit = usize::from(u16::from_le_bytes([tag[0], tag[1]])) % (8 * packet.len());
    packet[bit / 8] ^= 1 << (bit % 8);
    assert!(open(&KEY, &packet).is_err(), "opened with a flipped bit");
});

fn sealed(header: &Header, fill: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut batch = Batch::default();
    batch.push(&KEY, header, fill);
    batch.packets().next().unwrap().into()
}

fn assert_round_trips(header: &Header, records: Reader<'_>) {
    if let Some(hello) = Hello::read(&records) {
        let packet = sealed(header, |out| hello.write(out));
        assert_eq!(Hello::read(&open(&KEY, &packet).unwrap().1), Some(hello));
    }
    ProbeRecord::read_each(records, |record| {
        let packet = sealed(header, |out| assert!(record.write(out)));
        let ((header_again, records), mut again) = (open(&KEY, &packet).unwrap(), Vec::new());
        ProbeRecord::read_each(records, |record| again.push(record));
        if let (ProbeRecord::Relay(first), [ProbeRecord::Relay(again)]) = (record, &mut again[..]) {
            // The estimate travels as a float from the bound's lower end, and so is rounded.
            let (map, estimate) = (first.promise.map, &mut again.promise.map.estimate);
            let rounding =
                (map.estimate.since(map.bound.earliest).abs() + 1.0) * 2.0 * f64::EPSILON;
            assert!(
                estimate.since(map.estimate).abs() <= rounding,
                "{map:?} came back with {estimate:?}"
            );
            *estimate = map.estimate;
        }
        assert_eq!((*header, vec![record]), (header_again, again));
    });
}

/// Only a node decodes queries and replies. This one has a query of its own under way.
fn give_to_a_node(packet: &[u8]) {
    let (members, now) = (["b", "a"].map(|name| Member::new(name, None)), Time::new(0));
    let roster = Roster::new(members.into(), Settings::default(), KEY.clone()).unwrap();
    let mut node = Node::new(
        Arc::new(roster.with_open(true)),
        "a",
        Startup::default(),
        now,
    );
    let (mut packet, mut batch) = (packet.to_vec(), Batch::default());
    assert!(node.poll_telemetry(now).is_none());
    while node.poll_transmit(now, &mut batch).is_some() {
        let sent = Header::of_own(batch.packets().next().unwrap()).unwrap();
        let pairs = [(Kind::QUERY, Kind::REPLY), (Kind::FETCH, Kind::CHANGES)];
        if pairs.contains(&(sent.kind, Kind(packet[KIND]))) {
            packet[32..40].copy_from_slice(&sent.nonce.to_le_bytes());
            reseal(&mut packet);
        }
    }
    let arrival = Arrival {
        source: Some(([127, 0, 0, 1], 1).into()),
        ..Arrival::datagram(PortId::Udp, None)
    };
    node.handle_packet(&packet, arrival, now);
    if let Some(table) = node.poll_telemetry(now) {
        assert_eq!(table.telemetry().hosts.len(), 2);
    }
    while node.poll_transmit(now, &mut batch).is_some() {}
}
