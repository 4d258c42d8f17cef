//! What holds on every device. Running it on Soft-RoCE and on the model keeps the model honest.

use std::time::Duration;

use unisono_rdma::verbs::{Endpoint, Error, MAX_PAYLOAD, MAX_RELIABLE, PathHints};

use super::{Kind, collect, datagram, expect, join, poll_when_woken, reliable};

pub fn datagrams_arrive_whole(a: &mut Endpoint, b: &mut Endpoint) {
    for length in [0, 1, 100, MAX_PAYLOAD] {
        let payload: Vec<u8> = (0..length).map(|i| i as u8).collect();
        datagram(a, b, &payload);
        datagram(b, a, &payload);
    }
    let peer = a
        .connector()
        .connect(&b.address(), &PathHints::default())
        .unwrap();
    assert!(matches!(
        a.send(&peer, &[0; MAX_PAYLOAD + 1]),
        Err(Error::PayloadTooLong(_))
    ));
    assert!(matches!(b.send(&peer, b"foreign"), Err(Error::StaleHandle)));

    // An idle endpoint must let its caller sleep.
    poll_when_woken(a, Duration::ZERO);
    assert_eq!(poll_when_woken(a, Duration::ZERO), None);
}

/// Sends more than there are receive buffers, and drops each peer with its sends in flight.
pub fn full_queues_refuse_and_recover(a: &mut Endpoint, b: &mut Endpoint) {
    for _ in 0..5 {
        let peer = a
            .connector()
            .connect(&b.address(), &PathHints::default())
            .unwrap();
        let payloads: Vec<_> = (0..768u32).map(|i| i.to_be_bytes().to_vec()).collect();
        for payload in &payloads {
            a.send(&peer, payload).unwrap();
        }
        assert!(matches!(a.send(&peer, b"one more"), Err(Error::QueueFull)));
        drop(peer);
        for (endpoint, kind) in [(&mut *a, Kind::Sent), (&mut *b, Kind::Received)] {
            let mut seen = collect(endpoint, payloads.len());
            seen.sort_by(|x, y| x.payload.cmp(&y.payload));
            assert!(seen.iter().all(|seen| seen.kind == kind));
            assert!(seen.iter().map(|seen| &seen.payload).eq(&payloads));
        }
    }
}

pub fn reliable_connections_carry_fail_and_recover(a: &mut Endpoint, b: &mut Endpoint) {
    let hints = PathHints {
        timeout_exponent: Some(14),
        mtu: Some(5),
        static_rate: Some(16),
        ..Default::default()
    };
    let (mut at_a, at_b) = join(a, b, &hints);
    let (bystander, _its_other_end) = join(a, b, &PathHints::default());
    for round in 0..60 {
        reliable(a, &at_a, b, &[round; MAX_PAYLOAD]);
    }
    reliable(b, &at_b, a, b"back");
    let again = a.connect_reliable(&mut at_a, &b.address(), &at_b.endpoint(), &hints);
    assert!(matches!(again, Err(Error::AlreadyConnected)));
    assert!(matches!(
        b.send_reliable(&at_a, b"foreign"),
        Err(Error::StaleHandle)
    ));

    drop(at_b);
    a.send_reliable(&at_a, b"unanswered").unwrap();
    a.send_reliable(&at_a, b"flushed").unwrap();
    expect(a, Kind::Failed(at_a.id()), b"");
    assert!(matches!(
        a.send_reliable(&at_a, b"late"),
        Err(Error::NotConnected)
    ));
    reliable(a, &bystander, b, b"unharmed");
    datagram(a, b, b"unharmed");

    drop(at_a);
    let (at_a, _at_b) = join(a, b, &hints);
    reliable(a, &at_a, b, b"rebuilt");
}

pub fn connections_are_limited(a: &mut Endpoint) {
    let mut open: Vec<_> = (0..MAX_RELIABLE)
        .map(|_| a.open_reliable().unwrap())
        .collect();
    assert!(matches!(a.open_reliable(), Err(Error::TooManyConnections)));
    assert!(matches!(
        a.send_reliable(&open[0], b"early"),
        Err(Error::NotConnected)
    ));
    open.pop();
    a.open_reliable().unwrap();
}
