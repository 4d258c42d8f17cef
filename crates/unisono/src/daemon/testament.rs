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
use unisono_net::watch::{Break, Checkpoint};

const VERSION: u32 = 1;
const LENGTH: usize = 1024;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Identity {
    version: u32,
    boot: String,
    counter: String,
    skew: (i64, i64),
}

#[derive(Debug, Serialize, Deserialize)]
struct Scale {
    identity: Identity,
    calibration: Calibration,
    checkpoint: Checkpoint,
}

/// Without the file, as on a full disk, a restart merely starts afresh.
#[derive(Debug)]
pub struct Testament {
    file: Option<File>,
    scale: Scale,
    pub clock: HostClock,
    /// What the last daemon on this very clock knew, or how its counter has broken since.
    pub inherited: Result<Option<Packet>, Break>,
}

impl Testament {
    pub fn open(run_dir: &Path, counter: Counter, skew: Skew) -> Self {
        let path = run_dir.join("testament");
        let boot = fs::read_to_string(BOOT_ID).unwrap_or_default();
        let identity = Identity {
            version: VERSION,
            boot,
            counter: counter.name().into(),
            skew: (skew.offset_ns, skew.rate.0),
        };
        let found = fs::read(&path).ok().and_then(|bytes| {
            let (&packet, json) = bytes.split_first_chunk::<PACKET_LEN>()?;
            let scale = serde_json::from_slice::<Scale>(json)
                .ok()
                .filter(|scale| scale.identity == identity)?;
            let clock = HostClock::new(counter, scale.calibration.checked()?, skew);
            Some(
                Checkpoint::take(&clock)
                    .since(&scale.checkpoint)
                    .map_or(Ok((scale.calibration, packet)), Err),
            )
        });
        let calibration = match found {
            Some(Ok((calibration, _))) => calibration,
            _ => Calibration::measure(counter),
        };
        let clock = HostClock::new(counter, calibration, skew);
        let scale = Scale {
            identity,
            calibration,
            checkpoint: Checkpoint::take(&clock),
        };
        let inherited = found
            .map(|found| found.map(|(_, packet)| packet))
            .transpose();
        let mut testament = Self {
            file: File::create(path).ok(),
            scale,
            clock,
            inherited,
        };
        testament.update(
            &inherited.ok().flatten().unwrap_or([0; PACKET_LEN]),
            testament.scale.checkpoint,
        );
        testament
    }

    /// The counter must have been sound at `checkpoint`.
    pub fn update(&mut self, packet: &Packet, checkpoint: Checkpoint) {
        self.scale.checkpoint = checkpoint;
        let mut bytes = [b' '; LENGTH];
        bytes[..PACKET_LEN].copy_from_slice(packet);
        if let (Some(file), Ok(())) = (
            &self.file,
            serde_json::to_writer(&mut bytes[PACKET_LEN..], &self.scale),
        ) {
            // If this fails the older one stands, and is still true.
            let _ = file.write_all_at(&bytes, 0);
        }
    }

    /// Nothing that was stated on the counter holds any longer.
    pub fn revoke(&self) {
        self.file.iter().for_each(|file| drop(file.set_len(0)));
    }
}
