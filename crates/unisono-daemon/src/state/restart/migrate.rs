//! Reads version 1 of the restart state: a signed packet of 208 bytes, then JSON.

use serde::Deserialize;
use unisono_core::Key;
use unisono_net::clock::Calibration;
use unisono_net::watch::Checkpoint;

use super::format::{Contents, Identity, StoredTime, VERSION};

/// The magic, the wire's version, and the kind of packet that carried time.
const START: &[u8] = b"un\x01\x03";

#[derive(Deserialize)]
struct Scale {
    identity: Counter,
    calibration: Calibration,
    checkpoint: Checkpoint,
}

#[derive(Deserialize)]
struct Counter {
    boot: String,
    counter: String,
    skew: (i64, i64),
}

pub fn from_version_1(bytes: &[u8], key: &Key) -> Option<Contents> {
    let (packet, rest) = bytes.split_first_chunk::<192>()?;
    let (tag, json) = rest.split_first_chunk()?;
    let is_signed = packet.starts_with(START) && key.verifies(packet, tag);
    let scale: Scale = serde_json::from_slice(json).ok().filter(|_| is_signed)?;
    let word = |index: usize| u64::from_le_bytes(packet.as_chunks().0[index]);
    let signed = |index| word(index) as i64;
    Some(Contents {
        version: VERSION,
        identity: Identity {
            host: word(1),
            boot: scale.identity.boot.trim_end().into(),
            counter: scale.identity.counter,
            skew: scale.identity.skew,
        },
        calibration: scale.calibration,
        checkpoint: scale.checkpoint,
        time: StoredTime {
            timeline: word(6),
            root: word(7),
            term: word(8),
            election: word(9),
            confirmed: signed(10),
            lease_end: signed(11),
            expires: signed(12),
            at: signed(13),
            bound: [14, 15].map(signed),
            rates: [16, 17, 18].map(signed),
            estimate: f64::from_bits(word(19)),
            estimated_rate: f64::from_bits(word(20)),
            allowance: [word(21) as u32, (word(21) >> 32) as u32],
            depth: word(23) as u16,
            ..StoredTime::default()
        },
    })
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use unisono_api::config::Config;
    use unisono_core::HostId;
    use unisono_core::time::{Rate, nanos};

    use super::*;
    use crate::state::VoteStore;

    /// The values are those that `inputs/README.md` and the fixture's configuration give.
    #[test]
    fn the_first_releases_restart_state_and_vote_open_whole() {
        let inputs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../unisono/tests/inputs/0.1.0");
        let state_dir = tempfile::tempdir().unwrap();
        for name in ["cluster.toml", "cluster.key", "h0.ballot"] {
            let copy = state_dir.path().join(name);
            std::fs::copy(inputs.join(name), &copy).unwrap();
            rustix::fs::chmod(copy, 0o600.into()).unwrap();
        }
        let roster = Config::load(&state_dir.path().join("cluster.toml"))
            .unwrap()
            .roster;
        let (key, settings) = (roster.key(), roster.settings());
        let mut bytes = std::fs::read(inputs.join("testament")).unwrap();

        let contents = from_version_1(&bytes, key).unwrap();
        let (identity, relay) = (&contents.identity, contents.time.relay().unwrap());
        assert_eq!(
            (identity.host, identity.boot.len()),
            (HostId::of("h1").0, 36)
        );
        assert_eq!(identity.skew, (250_000_000, Rate::from_ppm(20.0).0));
        let (origin, promise) = (relay.origin, relay.promise);
        assert_eq!((origin.timeline, origin.term), (2_914_312_499_845_174, 6));
        assert_eq!((origin.root, relay.depth), (HostId::of("h0"), 1));
        assert_eq!(origin.election, roster.election_id());
        assert_eq!(promise.allowance, settings.failover.allowance());
        let is_about = |span: i64, setting: i64| (span as f64 / setting as f64 - 1.0).abs() < 0.2;
        assert!(is_about(
            promise.lease_end - promise.confirmed,
            settings.lease()
        ));
        assert!(is_about(
            promise.expires - promise.confirmed,
            nanos(settings.holdover.max_age)
        ));
        let map = promise.map;
        assert!(map.bound.contains(map.estimate.whole) && map.bound.half_width() < 100_000);
        let rates = map.slowest.ratio()..map.fastest.ratio();
        assert!(rates.contains(&-20e-6) && rates.contains(&map.rate) && map.rate < 0.0);

        let again = Contents::decode(&contents.encode(key).unwrap(), key).unwrap();
        assert_eq!(format!("{again:?}"), format!("{contents:?}"));
        bytes[100] ^= 1;
        assert!(from_version_1(&bytes, key).is_none());

        let (_, vote) = VoteStore::open(state_dir.path(), "h0").unwrap();
        assert_eq!((vote.term, vote.voted_for), (6, HostId::of("h0").0));
    }
}
