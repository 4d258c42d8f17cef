//! Decodes a reply of chronyd, raw and under a valid head.
#![no_main]

use unisono_net::chrony::{LENGTH, Tracking};

const HEAD: [u8; 20] = [6, 2, 0, 0, 0, 33, 0, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 7];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for reply in [bytes, &[&HEAD, bytes].concat()] {
        let Ok(tracking) = Tracking::decode(reply, 7) else {
            continue;
        };
        assert!(reply.len() >= LENGTH && reply[4..10] == HEAD[4..10]);
        assert!(tracking.error > 0 && tracking.updated >= 0);
        assert!(
            tracking
                .correction
                .abs()
                .checked_add(tracking.error)
                .is_some()
        );
        assert!(tracking.error >= tracking.correction.abs() >> 24);
        assert!(Tracking::decode(reply, 8).is_err());
        assert!(Tracking::decode(&reply[..LENGTH - 1], 7).is_err());
    }
});
