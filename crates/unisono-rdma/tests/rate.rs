//! Rates against tables taken from verbs, the kernel and a running OpenSM.

use unisono_rdma::rate::{Link, Rate, RateLimit, burst_gap_ns, inter_packet_delay};

fn rate(code: u8) -> Rate {
    Rate::from_code(code)
}

fn limit(code: u8) -> RateLimit {
    RateLimit::new(Some(code), false).unwrap()
}

/// Code, nominal Gb/s, signaling Mb/s and data Gb/s, in OpenSM's order of rank. 25 is the kernel's.
const BY_RANK: [(u8, f64, u32, f64); 24] = [
    (2, 2.5, 2_500, 2.0),
    (5, 5.0, 5_000, 4.0),
    (3, 10.0, 10_000, 8.0),
    (11, 14.0, 14_062, 13.64),
    (6, 20.0, 20_000, 16.0),
    (4, 30.0, 30_000, 24.0),
    (15, 25.0, 25_781, 25.0),
    (19, 28.0, 28_125, 27.27),
    (7, 40.0, 40_000, 32.0),
    (8, 60.0, 60_000, 48.0),
    (20, 50.0, 53_125, 50.0),
    (12, 56.0, 56_250, 54.55),
    (9, 80.0, 80_000, 64.0),
    (10, 120.0, 120_000, 96.0),
    (16, 100.0, 103_125, 100.0),
    (13, 112.0, 112_500, 109.09),
    (14, 168.0, 168_750, 163.64),
    (17, 200.0, 206_250, 200.0),
    (18, 300.0, 309_375, 300.0),
    (21, 400.0, 425_000, 400.0),
    (22, 600.0, 637_500, 600.0),
    (23, 800.0, 850_000, 800.0),
    (24, 1200.0, 1_275_000, 1200.0),
    (25, 1600.0, 1_700_000, 1600.0),
];

fn signaling_mbps(rate: Rate) -> Option<u32> {
    rate.signaling_gbps()
        .map(|gbps| (gbps * 1000.0 + 1e-6) as u32)
}

#[test]
fn every_code_has_its_figures_and_its_rank() {
    assert_eq!(Rate::known().count(), BY_RANK.len());
    for (code, nominal, signaling, data) in BY_RANK {
        assert_eq!(rate(code).nominal_mbps(), Some((nominal * 1000.0) as u32));
        assert_eq!(signaling_mbps(rate(code)), Some(signaling));
        assert!(
            (rate(code).data_gbps().unwrap() - data).abs() < 0.005,
            "code {code}"
        );
    }
    for pair in BY_RANK.windows(2) {
        assert!(rate(pair[0].0) < rate(pair[1].0), "{pair:?}");
    }
}

#[test]
#[ignore = "needs libibverbs1"]
#[allow(unsafe_code)]
fn the_table_agrees_with_libibverbs() {
    // SAFETY: this is the system's libibverbs, and loading it opens no device.
    let verbs = unsafe { libloading::Library::new("libibverbs.so.1") }.unwrap();
    // SAFETY: the signature is the header's, and the function is a pure one of any integer.
    let to_mbps = unsafe { verbs.get::<extern "C" fn(u32) -> i32>(b"ibv_rate_to_mbps") }.unwrap();
    let mut compared = 0;
    for code in 0..64 {
        if let Ok(mbps) = u32::try_from(to_mbps(code.into())) {
            assert_eq!(signaling_mbps(rate(code)), Some(mbps), "code {code}");
            compared += 1;
        }
    }
    assert!(compared >= 21, "libibverbs knew only {compared} codes");
}

#[test]
fn unknown_codes_are_kept_and_reported() {
    for code in [0, 1].into_iter().chain(26..=255) {
        let unknown = rate(code);
        assert_eq!(unknown.to_string(), format!("unknown rate (code {code})"));
        assert_eq!(
            (unknown.data_gbps(), unknown.partial_cmp(&rate(7))),
            (None, None)
        );
        assert_eq!(RateLimit::default().apply(unknown), unknown);
        assert_eq!(inter_packet_delay(rate(17), unknown), None);
        assert_eq!(burst_gap_ns(unknown, rate(2), 100), 0);
    }
}

#[test]
fn port_attributes_give_the_code() {
    // Columns: 1x, 2x, 4x, 8x, 12x. 0 stands for no code.
    let widths = [1, 16, 2, 4, 8];
    for (speed, codes) in [
        (1, [2, 5, 3, 6, 4]),
        (2, [5, 3, 6, 7, 8]),
        (4, [3, 6, 7, 9, 10]),
        (8, [3, 6, 7, 9, 10]),
        (16, [11, 19, 12, 13, 14]),
        (32, [15, 20, 16, 17, 18]),
        (64, [20, 16, 17, 21, 22]),
        (128, [16, 17, 21, 23, 24]),
        (256, [17, 21, 23, 25, 0]),
    ] {
        let found = widths.map(|width| Rate::from_port(speed, width).map_or(0, Rate::code));
        assert_eq!(found, codes, "speed {speed}");
    }
    for (speed, width) in [
        (0, 2),
        (3, 2),
        (512, 2),
        (u32::MAX, 2),
        (64, 0),
        (64, 3),
        (64, 32),
    ] {
        assert_eq!(Link::from_port(speed, width), None);
    }
}

#[test]
fn a_link_knows_what_its_code_does_not() {
    let ndr = Link::from_port(128, 1).unwrap();
    assert_eq!(
        (ndr.to_string().as_str(), ndr.signaling_gbps()),
        ("1x NDR", 106.25)
    );
    let fdr10 = Link::from_port(8, 2).unwrap();
    assert_eq!(
        (fdr10.data_gbps(), Rate::of_link(fdr10).unwrap().data_gbps()),
        (40.0, Some(32.0))
    );
}

#[test]
fn limits_give_what_opensm_gave() {
    let true_rates = [24, 23, 21, 18, 17, 16, 12, 20, 19, 15, 11, 7];
    for (max, reported) in [
        (22, [22, 22, 21, 18, 17, 16, 12, 20, 19, 15, 11, 7]),
        (20, [20, 20, 20, 18, 17, 16, 12, 20, 19, 15, 11, 7]),
        (18, [18, 18, 18, 18, 17, 16, 12, 8, 15, 15, 11, 7]),
        (16, [16, 16, 16, 16, 16, 16, 12, 8, 15, 15, 11, 7]),
        (63, true_rates),
    ] {
        assert_eq!(
            true_rates.map(|code| limit(max).apply(rate(code)).code()),
            reported
        );
    }
}

#[test]
fn a_limit_hides_every_higher_code_and_never_raises_a_rate() {
    for max in Rate::known().map(Rate::code) {
        for code in 0..=255 {
            assert!(limit(max).apply(rate(code)).code() <= max);
        }
        assert!(Rate::known().all(|rate| limit(max).apply(rate) <= rate));
        assert_eq!(limit(max).apply(rate(40)), rate(max));
    }
}

#[test]
fn the_lower_setting_wins_and_nonsense_is_refused() {
    let both = |max| RateLimit::new(max, true).unwrap().max_rate_enum();
    assert_eq!(
        [None, Some(63), Some(22), Some(16)].map(both),
        [18, 18, 18, 16].map(Some)
    );
    assert_eq!(RateLimit::new(None, false), Ok(RateLimit::default()));
    for code in [0, 1, 26, 62, 64, 255] {
        let message = RateLimit::new(Some(code), true).unwrap_err().to_string();
        assert!(
            message.contains(&format!("max_rate_enum {code} ")),
            "{message}"
        );
    }
}

#[test]
fn the_delay_is_exact_at_whole_ratios() {
    let delay = |local, path| inter_packet_delay(rate(local), rate(path)).unwrap();
    // 4x into 1x and 12x into 4x: SDR, then FDR, whose data rate is no round number.
    assert_eq!(
        [delay(3, 2), delay(4, 3), delay(12, 11), delay(14, 12)],
        [3, 2, 3, 2]
    );
    assert_eq!(
        [delay(17, 17), delay(7, 17), delay(17, 7), delay(25, 2)],
        [0, 0, 6, 799]
    );
    // "56" into "60" needs a delay, and the other way does not.
    assert_eq!([delay(12, 8), delay(8, 12)], [1, 0]);
}

#[test]
fn a_spaced_burst_never_outruns_the_path() {
    // 1,000 bytes take 40 ns at 200 Gb/s, and six idle packet times follow.
    assert_eq!(burst_gap_ns(rate(17), rate(7), 1000), 280);
    for (local, path) in Rate::known().flat_map(|a| Rate::known().map(move |b| (a, b))) {
        for bytes in [1, 138, 4170, u32::MAX] {
            let gap = burst_gap_ns(local, path, bytes) as f64;
            let on_path = f64::from(bytes) * 8.0 / path.data_gbps().unwrap();
            if path < local {
                assert!(gap >= on_path * (1.0 - 1e-12) && gap < 2.0 * on_path + 1.0);
            } else {
                assert_eq!(gap, 0.0);
            }
        }
    }
}
