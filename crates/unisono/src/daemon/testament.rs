//! What a daemon leaves in its run directory, so that the next one carries on with the same time.
//!
//! The file holds the node's sealed testament, then JSON that says which counter and scale it is
//! on. It is of use only until it expires, so a file that does not fit is simply replaced.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use unisono_client::counter::Counter;
use unisono_core::wire::{PACKET_LEN, Packet};
use unisono_net::clock::{Calibration, HostClock, Skew};
use unisono_net::watch::Checkpoint;

const VERSION: u32 = 1;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(PartialEq, Serialize, Deserialize)]
struct Identity {
    version: u32,
    boot: String,
    counter: String,
    skew: (i64, i64),
}

#[derive(Serialize, Deserialize)]
struct Scale {
    identity: Identity,
    calibration: Calibration,
    checkpoint: Checkpoint,
}

/// Without the file, as on a full disk, a restart merely starts afresh.
#[derive(Debug)]
pub struct Testament(Option<File>);

impl Testament {
    /// Returns the clock to run on, and what the last daemon on that very clock knew.
    pub fn open(run_dir: &Path, counter: Counter, skew: Skew) -> (Self, HostClock, Option<Packet>) {
        let path = run_dir.join("testament");
        let boot = fs::read_to_string(BOOT_ID).unwrap_or_default();
        let identity = Identity {
            version: VERSION,
            boot,
            counter: counter.name().into(),
            skew: (skew.offset_ns, skew.rate.0),
        };
        let inherited = fs::read(&path).ok().and_then(|bytes| {
            let (&packet, json) = bytes.split_first_chunk::<PACKET_LEN>()?;
            let scale = serde_json::from_slice::<Scale>(json)
                .ok()
                .filter(|scale| scale.identity == identity)?;
            let clock = HostClock::new(counter, scale.calibration.checked()?, skew);
            Checkpoint::take(&clock)
                .since(&scale.checkpoint)
                .is_none()
                .then_some((scale.calibration, packet))
        });
        let calibration = inherited.map_or_else(
            || Calibration::measure(counter),
            |(calibration, _)| calibration,
        );
        let (clock, packet) = (
            HostClock::new(counter, calibration, skew),
            inherited.map(|(_, packet)| packet),
        );

        let json = serde_json::to_vec(&Scale {
            identity,
            calibration,
            checkpoint: Checkpoint::take(&clock),
        })
        .unwrap_or_default();
        let file = File::create(path).ok().filter(|file| {
            file.write_all_at(&[&packet.unwrap_or([0; PACKET_LEN]), &json[..]].concat(), 0)
                .is_ok()
        });
        (Self(file), clock, packet)
    }

    pub fn update(&self, packet: &Packet) {
        // If this fails the older one stands, and is still true.
        self.0
            .iter()
            .for_each(|file| drop(file.write_all_at(packet, 0)));
    }

    /// The counter broke, and nothing that was stated on it holds.
    pub fn revoke(&self) {
        self.0.iter().for_each(|file| drop(file.set_len(0)));
    }
}
