//! The packet format.

use unisono_core::map::ClockMap;
use unisono_core::roster::HostId;
use unisono_core::route::{Offer, RdmaOffer, Stamps};
use unisono_core::time::{FineTime, Interval, Rate, Time};
use unisono_core::wire::*;
use unisono_core::{Allowance, Observation, Origin};

const HEADER: Header = Header {
    sender: HostId(1),
    recipient: HostId(2),
    nonce: 3,
    echo: 4,
    sequence: 5,
    wanted_interval_us: 6,
};

fn key() -> Key {
    Key::new("cluster", &[7; 32])
}

fn bodies() -> [Body; 6] {
    let offer = Offer {
        udp: Some(Stamps::Kernel),
        rdma: Some(RdmaOffer {
            address: [9; 48],
            tick_ns: Some(7),
        }),
    };
    let report = |index| Report {
        event: if index % 2 == 0 {
            StampedEvent::Sent
        } else {
            StampedEvent::Received
        },
        sequence: index,
        time: Time::new(-i64::from(index) << 50),
        slack: Report::MAX_SLACK - index,
    };
    let bound = Interval {
        earliest: Time::new(1 << 60),
        latest: Time::new((1 << 60) + 900),
    };
    let estimate = FineTime {
        whole: bound.middle(),
        fraction: 0.25,
    };
    let map = ClockMap {
        at: Time::new(-8),
        bound,
        slowest: Rate(-5),
        fastest: Rate(70),
        ramp: Rate(3),
        estimate,
        rate: 1e-11,
    };
    [
        Body::Hello(Hello {
            boot: 10,
            count: 11,
            adapter: 12,
            offer,
            config: 15,
            machine: 0,
            has_time: true,
            mode: unisono_core::settings::Mode::OneSided,
        }),
        Body::Reports((0..).map(report).collect()),
        Body::Relay(Relay {
            origin: Origin {
                timeline: 13,
                root: HostId(14),
                term: 16,
                council: 17,
            },
            depth: 2,
            observation: Observation {
                map,
                confirmed: Time::new(-99),
                lease_end: Time::new(18),
                expires: Time::new(19),
                allowance: Allowance {
                    rate: Rate(20),
                    ramp: Rate(21),
                },
            },
            correction: 1.5,
            root_correction: -2.0,
        }),
        Body::Connect {
            endpoint: [3; 16],
            ready: true,
        },
        Body::Motion(Motion {
            council: 1,
            kind: MotionKind::VoteReply,
            term: 2,
            refused: true,
            question: Some([4; 8]),
            sole_for_ms: 5,
        }),
        Body::FellBehind { by_ns: 6 },
    ]
}

#[test]
fn every_body_comes_back_as_it_was_sealed() {
    for body in bodies() {
        assert_eq!(key().open(&key().seal(&HEADER, &body)), Ok((HEADER, body)));
    }
}

#[test]
fn no_bit_can_be_flipped_and_no_byte_cut_or_added() {
    let packet = key().seal(&HEADER, &bodies()[2]);
    for bit in 0..PACKET_LEN * 8 {
        let mut damaged = packet;
        damaged[bit / 8] ^= 1 << (bit % 8);
        let cause = match bit / 8 {
            0 | 1 => Rejection::Malformed,
            2 => Rejection::OtherVersion,
            4..8 => Rejection::OtherCluster,
            _ => Rejection::Forged,
        };
        assert_eq!(key().open(&damaged), Err(cause));
    }
    let longer = [packet, packet].concat();
    assert!(
        (0..longer.len())
            .all(|length| key().open(&longer[..length]).is_ok() == (length == PACKET_LEN))
    );
}

#[test]
fn another_key_or_cluster_cannot_open_a_packet() {
    let packet = key().seal(&HEADER, &bodies()[0]);
    assert_eq!(
        Key::new("cluster", &[8; 32]).open(&packet),
        Err(Rejection::Forged)
    );
    assert_eq!(
        Key::new("other", &[7; 32]).open(&packet),
        Err(Rejection::OtherCluster)
    );
}

#[test]
fn a_key_in_rotation_opens_both_and_seals_with_the_first() {
    let (next, body) = (Key::new("cluster", &[8; 32]), bodies()[0]);
    let both = key().also_opening(&[8; 32]);
    assert!(both.open(&next.seal(&HEADER, &body)).is_ok());
    assert_eq!(both.seal(&HEADER, &body), key().seal(&HEADER, &body));
}

#[test]
fn what_cannot_be_stated_soundly_is_not_stated() {
    let [_, _, Body::Relay(mut relay), ..] = bodies() else {
        unreachable!()
    };
    relay.observation.map.slowest = relay.observation.map.fastest + Rate(1);
    assert_eq!(
        key().open(&key().seal(&HEADER, &Body::Relay(relay))),
        Err(Rejection::Malformed)
    );

    let vague = Body::Reports(
        [Report {
            slack: Report::MAX_SLACK + 1,
            ..Report::default()
        }]
        .into_iter()
        .collect(),
    );
    assert_eq!(
        key().open(&key().seal(&HEADER, &vague)),
        Ok((HEADER, Body::Reports(Reports::default())))
    );
}
