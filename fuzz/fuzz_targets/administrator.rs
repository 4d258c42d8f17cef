//! Decodes a subnet administrator's reply, and derives what a sender would from it.
#![no_main]

use std::time::Duration;

use unisono_rdma::rate::RateLimit;
use unisono_rdma::sa::{Answer, DecodeError, RetryPolicy, decode_reply, transaction};

libfuzzer_sys::fuzz_target!(|mad: &[u8]| {
    let reply = match decode_reply(mad) {
        Ok(reply) => reply,
        Err(error) => {
            if let DecodeError::Truncated(len) = error {
                assert_eq!(len, mad.len());
            }
            return;
        }
    };
    let word = |at: usize| u16::from_be_bytes([mad[at], mad[at + 1]]);
    assert_eq!(mad[..4], [1, 3, 2, 0x81]);
    assert_eq!(transaction(mad).unwrap().to_be_bytes(), mad[12..16]);
    let status = word(4);
    match reply {
        Answer::Path(record) => {
            assert_eq!((status, record.dlid), (0, word(96)));
            assert!([256, 512, 1024, 2048, 4096].contains(&record.mtu));
            assert!(record.service_level < 16);
            assert!(!record.rate.to_string().is_empty());
            let limited = RateLimit::new(Some(16), false).unwrap().apply(record.rate);
            assert!(limited.code() <= 16 && (14..=31).contains(&record.rc_timeout()));
        }
        Answer::ResponseTime(code) => {
            assert!(status == 0 && code.exponent() < 32);
            let policy = RetryPolicy::for_response_time(code);
            assert!(policy.attempts >= 2);
            assert!(policy.timeout * policy.attempts <= Duration::from_secs(4));
        }
        Answer::Failed(failure) => assert!(failure == status && status != 0),
        Answer::Busy => assert_ne!(status, 0),
    }

    // A reply that was cut short is refused, or says the same.
    for len in 0..mad.len().min(256) {
        let cut = decode_reply(&mad[..len]);
        assert!(cut == Ok(reply) || cut == Err(DecodeError::Truncated(len)));
    }
});
