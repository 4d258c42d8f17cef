//! The subnet administrator's encodings, and what is derived from them.

use std::time::Duration;

use unisono_rdma::rate::RateLimit;
use unisono_rdma::sa::{
    Answer, DecodeError, PathRecord, RetryPolicy, TimeCode, decode_reply, transaction,
};

fn code(n: u8) -> TimeCode {
    TimeCode::new(n).unwrap()
}

/// A reply whose fields all differ, with the bits around them set.
fn path_reply() -> [u8; 256] {
    let mut mad = [0; 256];
    mad[..4].copy_from_slice(&[1, 3, 2, 0x81]);
    mad[8..18].copy_from_slice(&[9, 9, 9, 9, 0, 0, 1, 2, 0, 0x35]);
    mad[96..114].copy_from_slice(&[
        1, 40, 2, 12, 0, 0, 0, 0, 0, 0x80, 0x80, 0x01, 0xff, 0xf5, 0x85, 0x95, 0x92, 0xff,
    ]);
    mad
}

fn record(mad: &[u8]) -> PathRecord {
    match decode_reply(mad).unwrap() {
        Answer::Path(record) => record,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_path_record_is_read_without_its_selectors() {
    assert_eq!(transaction(&path_reply()), Ok(0x0102));
    let path = record(&path_reply());
    assert_eq!(path.dlid, 0x0128);
    let limited = RateLimit::new(None, true).unwrap().apply(path.rate);
    assert_eq!((path.pkey, path.service_level, path.mtu), (0x8001, 5, 4096));
    assert_eq!((path.rate.code(), limited.code()), (21, 18));
    assert_eq!(path.packet_lifetime, code(18));
}

#[test]
fn the_response_time_is_read_without_the_capability_bits() {
    let mut mad = path_reply();
    mad[17] = 1;
    mad[60..64].copy_from_slice(&[0xff, 0xff, 0xff, 0xf0]);
    assert_eq!(decode_reply(&mad).unwrap(), Answer::ResponseTime(code(16)));
}

#[test]
fn bad_replies_are_named() {
    let with = |at: usize, byte| {
        let mut mad = path_reply();
        mad[at] = byte;
        decode_reply(&mad)
    };
    assert_eq!(with(3, 1), Err(DecodeError::Header([1, 3, 2, 1])));
    assert_eq!(with(17, 0x11), Err(DecodeError::Attribute(0x11)));
    assert_eq!(with(110, 0x86), Err(DecodeError::Mtu(6)));
    assert_eq!(with(4, 3), Ok(Answer::Failed(0x0300)));
    assert_eq!(with(5, 1), Ok(Answer::Busy));
    for length in 0..=112 {
        assert_eq!(
            decode_reply(&path_reply()[..length]),
            Err(DecodeError::Truncated(length))
        );
    }
}

#[test]
fn damaged_replies_never_panic_nor_give_values_out_of_range() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut paths = 0;
    for _ in 0..50_000 {
        let mut mad = path_reply();
        for _ in 0..rng.usize(1..30) {
            mad[rng.usize(..120)] = rng.u8(..);
        }
        if let Ok(Answer::Path(path)) = decode_reply(&mad[..rng.usize(..=256)]) {
            let limited = RateLimit::new(Some(16), false).unwrap().apply(path.rate);
            assert!((256..=4096).contains(&path.mtu) && path.service_level < 16);
            assert!(limited.code() <= 16 && (14..=31).contains(&path.rc_timeout()));
            paths += 1;
        }
    }
    assert!(paths > 1000, "only {paths} replies got through");
}

#[test]
fn the_rc_timeout_is_two_lifetimes_and_never_infinite() {
    let timeouts = [0, 13, 14, 18, 30, 31, 63].map(|lifetime| {
        let mut mad = path_reply();
        mad[112] = 0x80 | lifetime;
        record(&mad).rc_timeout()
    });
    assert_eq!(timeouts, [14, 14, 15, 19, 31, 31, 31]);
}

#[test]
fn time_codes_are_exact_at_both_ends() {
    let ns = [0, 16, 31, 63].map(|n| code(n).duration().as_nanos());
    assert_eq!(ns, [4096, 268_435_456, 8_796_093_022_208, 1 << 75]);
    assert_eq!(TimeCode::new(64), None);
    assert_eq!(TimeCode::covering(Duration::ZERO), code(0));
    assert_eq!(TimeCode::covering(Duration::MAX), code(31));
    for n in 0..=31 {
        let exact = code(n).duration();
        assert_eq!(TimeCode::covering(exact), code(n));
        assert_eq!(
            TimeCode::covering(exact + Duration::from_nanos(1)),
            code((n + 1).min(31))
        );
    }
}

#[test]
fn opensm_announcements_are_predicted() {
    let announced = [
        0, 1, 2, 3, 100, 134, 135, 200, 268, 269, 1000, 5000, 9_000_000,
    ]
    .map(|ms| TimeCode::announced_by_opensm(Duration::from_millis(ms)).exponent());
    assert_eq!(announced, [8, 8, 9, 10, 15, 15, 16, 16, 16, 17, 18, 21, 31]);
}

#[test]
fn every_response_time_gives_a_retry_within_the_cap() {
    for n in 0..64 {
        let policy = RetryPolicy::for_response_time(code(n));
        assert!(policy.attempts >= 2 && policy.timeout * policy.attempts <= Duration::from_secs(4));
        assert!(policy.timeout >= code(n).duration().min(Duration::from_secs(2)));
    }
    let usual = RetryPolicy::for_response_time(code(16));
    assert_eq!((usual.timeout.as_millis(), usual.attempts), (536, 5));
}
