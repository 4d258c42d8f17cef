//! Opens raw bytes, and the same bytes under a valid tag.
#![no_main]

use unisono_core::wire::{Body, Header, PACKET_LEN, Packet, Rejection, Reports};
use unisono_fuzz::{KEY, SEALED_LEN, reseal};

const KIND: usize = 3;
/// The magic, the version, the kind and the cluster.
const PREAMBLE_LEN: usize = 8;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut packet = [0; PACKET_LEN];
    let len = bytes.len().min(PACKET_LEN);
    packet[..len].copy_from_slice(&bytes[..len]);
    let (header, kind) = (Header::of_own(bytes), packet[KIND]);
    if let Ok((opened, _)) = KEY.open(bytes) {
        reseal(&mut packet);
        assert_eq!(bytes, packet, "opened without a valid tag");
        assert_eq!(header, Some(opened));
    }

    packet[..PREAMBLE_LEN].copy_from_slice(&authentic()[..PREAMBLE_LEN]);
    packet[KIND] = kind;
    reseal(&mut packet);
    match KEY.open(&packet) {
        Ok((header, body)) => assert_round_trip(&packet, &header, &body),
        Err(rejection) => assert_eq!(rejection, Rejection::Malformed),
    }

    let bit = usize::from(u16::from_le_bytes([
        packet[SEALED_LEN],
        packet[SEALED_LEN + 1],
    ]));
    packet[bit / 8 % PACKET_LEN] ^= 1 << (bit % 8);
    assert!(KEY.open(&packet).is_err(), "opened with a flipped bit");
});

fn authentic() -> Packet {
    let id = unisono_core::roster::HostId(0);
    let header = Header {
        sender: id,
        recipient: id,
        nonce: 0,
        echo: 0,
        sequence: 0,
        wanted_interval_us: 0,
    };
    KEY.seal(&header, &Body::Reports(Reports::default()))
}

fn assert_round_trip(packet: &Packet, header: &Header, body: &Body) {
    assert_eq!(Header::of_own(packet), Some(*header));
    let (header_again, mut body_again) = KEY
        .open(&KEY.seal(header, body))
        .expect("what was decoded can be sent");
    if let (Body::Relay(first), Body::Relay(again)) = (body, &mut body_again) {
        // The estimate travels as a float from the bound's lower end, and so is rounded.
        let (map, estimate) = (first.observation.map, &mut again.observation.map.estimate);
        let rounding = (map.estimate.since(map.bound.earliest).abs() + 1.0) * 2.0 * f64::EPSILON;
        assert!(
            estimate.since(map.estimate).abs() <= rounding,
            "{map:?} came back with {estimate:?}"
        );
        *estimate = map.estimate;
    }
    assert_eq!((header, body), (&header_again, &body_again));
}
