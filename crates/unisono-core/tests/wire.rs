//! The packet format.

use unisono_core::HostId;
use unisono_core::map::ClockMap;
use unisono_core::reference::{Reading, Refusal};
use unisono_core::route::{Offer, RdmaOffer, Stamps};
use unisono_core::rules::Rules;
use unisono_core::settings::{Allowance, Mode, Pace};
use unisono_core::time::{FineTime, Interval, Rate, Time};
use unisono_core::voters::{Announcement, Change, Membership, VoterId};
use unisono_core::wire::*;
use unisono_core::wire::{SystemReport, UtcReport};
use unisono_core::{Flow, Key, Origin, Promise, Relay};

const HEADER: Header = Header {
    kind: Kind::PROBE,
    sender: HostId(1),
    recipient: HostId(2),
    nonce: 3,
    echo: 4,
    sequence: 5,
    wanted: Some(Pace {
        interval: 5_000_000_000,
        burst: 16,
    }),
    flow: Flow::new(6),
    wanted_flow: Flow::new(127),
};

fn key() -> Key {
    Key::new("cluster", &[7; 32])
}

fn probe(key: &Key, records: &[ProbeRecord]) -> Vec<u8> {
    let mut batch = Batch::default();
    batch.push(key, &HEADER, |out| {
        records.iter().for_each(|record| assert!(record.write(out)))
    });
    batch.packets().next().unwrap().into()
}

fn opened(key: &Key, packet: &[u8]) -> Result<(Header, Vec<ProbeRecord>), Rejection> {
    let ((header, records), mut all) = (open(key, packet)?, Vec::new());
    ProbeRecord::read_each(records, |record| all.push(record));
    Ok((header, all))
}

fn report(index: u32) -> Report {
    use StampedEvent::*;
    Report {
        event: [Sent, Received, ReceivedReliable, Posted][index as usize % 4],
        sequence: Report::MAX_SEQUENCE - index,
        time: Time::new(-i64::from(index) << 50),
        slack: Report::MAX_SLACK - index,
    }
}

fn relay() -> Relay<unisono_core::time::Remote> {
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
    Relay {
        origin: Origin {
            timeline: 13,
            root: HostId(14),
            term: 16,
            election: 17,
        },
        depth: 2,
        clock: 22,
        is_in_doubt: true,
        is_in_handover: true,
        gives_notice: true,
        promise: Promise {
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
    }
}

#[test]
fn every_record_of_a_probe_comes_back_as_it_was_sent() {
    let stamps = (0..MAX_REPORTS as u32).map(report).map(ProbeRecord::Stamp);
    let voter = VoterId {
        host: HostId(13),
        nonce: 14,
    };
    let announcement = Announcement {
        nonce: 15,
        membership: Some(Membership {
            cluster: 16,
            replaces: 17,
            generation: 18,
            rules: Rules::of(&Default::default()),
            founded: 20,
            index: 21,
            term: 22,
            voters: [None, Some(voter), None, None, None],
            learner: Some(VoterId { nonce: 23, ..voter }),
        }),
        age: Some(0),
        is_new: false,
        is_retiring: true,
    };
    let (at, earliest, latest) = (Time::new(24), Time::new(25), Time::new(26));
    let utc = |reading| {
        let (host, timeline) = (HostId(27), 28);
        ProbeRecord::Utc([
            Some(UtcReport {
                host,
                timeline,
                reading,
            }),
            None,
            None,
        ])
    };
    let of_clocks = vec![
        utc(Ok(Reading {
            at,
            utc: Interval { earliest, latest },
            may_leap: true,
        })),
        utc(Err((at, Refusal::Outdated))),
        ProbeRecord::SystemClock(SystemReport {
            system: Time::new(29),
            timeline: 30,
            is_vouched_for: true,
            ahead_ns: -31,
            rate: 0.5,
        }),
    ];
    let small = vec![
        ProbeRecord::Connect {
            endpoint: [3; 16],
            ready: true,
        },
        ProbeRecord::Stamp(report(0)),
        ProbeRecord::BackOff(2),
        ProbeRecord::Stamp(report(1)),
        ProbeRecord::FellBehind { by_ns: 6 },
    ];
    let repeated = vec![
        ProbeRecord::Receipt(Receipt {
            highest: 7,
            seen: 1 << 127 | 8,
            count: 9,
        }),
        ProbeRecord::Tally(Tally::default()),
        ProbeRecord::Retry(Flow::new(10)),
    ];
    for records in [
        stamps.collect(),
        vec![ProbeRecord::Relay(relay())],
        vec![ProbeRecord::Announcement(announcement)],
        vec![
            ProbeRecord::Stamp(report(2)),
            ProbeRecord::Election(ElectionMessage {
                cluster: 1,
                nonces: [7, 8],
                position: [9, 10],
                commit: 11,
                entry: Some((12, Change::Promote(voter))),
                kind: ElectionKind::VoteReply,
                term: 2,
                flag: true,
                question: Some([4; 8]),
                span_ms: 5,
            }),
        ],
        small,
        of_clocks,
        repeated,
        vec![],
    ] {
        let packet = probe(&key(), &records);
        assert_eq!(packet.len(), PROBE_LEN);
        assert_eq!(opened(&key(), &packet), Ok((HEADER, records)));
    }
}

#[test]
fn a_hello_comes_back_as_it_was_sent() {
    let hello = Hello {
        boot: 10,
        count: 11,
        counters: std::array::from_fn(|port| 12 + port as u64),
        rail: Some([3, 4]),
        offer: Offer {
            udp: Some(Stamps::Kernel),
            rdma: std::array::from_fn(|port| {
                Some(RdmaOffer {
                    address: Some([9; 36]),
                    tick_ns: Some(7),
                    flows: 8,
                    rank: port as u8,
                })
            }),
        },
        config: 15,
        machine: 16,
        has_time: true,
        mode: Mode::OneSided,
    };
    let (mut batch, header) = (
        Batch::default(),
        Header::new(Kind::HELLO, HostId(1), HostId(2), [3, 0]),
    );
    batch.push(&key(), &header, |out| hello.write(out));
    let (again, records) = open(&key(), batch.packets().next().unwrap()).unwrap();
    assert_eq!((again, Hello::read(&records)), (header, Some(hello)));
}

#[test]
fn a_probe_has_one_length_and_other_packets_any_up_to_the_limit() {
    let template = probe(&key(), &[]);
    for (kind, lengths) in [(Kind::PROBE, 208..=208), (Kind::HELLO, 64..=1200)] {
        for length in 20..1300 {
            let mut packet = template[..48].to_vec();
            packet[3] = kind.0;
            packet.resize(length - Key::TAG_LEN, 0);
            packet.extend(key().sign(&packet));
            assert_eq!(open(&key(), &packet).is_ok(), lengths.contains(&length));
        }
    }
}

#[test]
fn no_bit_can_be_flipped_and_no_byte_cut_or_added() {
    let packet = probe(&key(), &[ProbeRecord::Relay(relay())]);
    for bit in 0..PROBE_LEN * 8 {
        let mut damaged = packet.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let cause = match bit / 8 {
            0 | 1 => Rejection::Malformed,
            2 => Rejection::OtherVersion,
            4..6 => Rejection::OtherCluster,
            _ => Rejection::Forged,
        };
        assert_eq!(opened(&key(), &damaged), Err(cause));
    }
    let longer = packet.repeat(2);
    assert!(
        (0..longer.len())
            .all(|length| open(&key(), &longer[..length]).is_ok() == (length == PROBE_LEN))
    );
}

#[test]
fn another_key_or_cluster_cannot_open_a_packet() {
    let packet = probe(&key(), &[]);
    assert_eq!(
        opened(&Key::new("cluster", &[8; 32]), &packet),
        Err(Rejection::Forged)
    );
    assert_eq!(
        opened(&Key::new("other", &[7; 32]), &packet),
        Err(Rejection::OtherCluster)
    );
}

#[test]
fn a_key_in_rotation_opens_both_and_signs_with_the_first() {
    let both = key().also_accepting(&[8; 32]);
    assert!(open(&both, &probe(&Key::new("cluster", &[8; 32]), &[])).is_ok());
    assert_eq!(probe(&both, &[]), probe(&key(), &[]));
}

#[test]
fn what_cannot_be_stated_soundly_is_not_stated() {
    let mut relay = relay();
    relay.promise.map.slowest = relay.promise.map.fastest + Rate(1);
    let (mut vague, mut late) = (report(0), report(0));
    vague.slack += 1;
    late.sequence += 1;
    for record in [
        ProbeRecord::Relay(relay),
        ProbeRecord::Stamp(vague),
        ProbeRecord::Stamp(late),
    ] {
        assert_eq!(
            opened(&key(), &probe(&key(), &[record])),
            Ok((HEADER, vec![]))
        );
    }
}
