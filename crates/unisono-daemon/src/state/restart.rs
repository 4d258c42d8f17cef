//! What a daemon leaves in its run directory, so that the next one carries on with the same time.
//!
//! The file holds the node's last promise as a sealed packet, then JSON that says which counter and scale it is
//! on. It is of use only until it expires, so a file that does not fit is simply replaced.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use unisono_client::counter::Counter;
use unisono_core::roster::HostId;
use unisono_core::wire::{Body, Key, PACKET_LEN, Packet};
use unisono_net::clock::{Calibration, HostClock, Skew};
use unisono_net::watch::Checkpoint;

use crate::counter;

const FILE_NAME: &str = "testament";
const VERSION: u32 = 1;
const LENGTH: usize = 1024;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Identity {
    version: u32,
    boot: String,
    counter: String,
    skew: (i64, i64),
}

impl Identity {
    fn new(counter: Counter, skew: Skew) -> Self {
        Self {
            version: VERSION,
            // The stored id ends in a line break, as the kernel gives it.
            boot: unisono_client::boot::id().unwrap_or_default() + "\n",
            counter: counter.name().into(),
            skew: (skew.offset_ns, skew.rate.0),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Scale {
    identity: Identity,
    calibration: Calibration,
    checkpoint: Checkpoint,
}

/// What the last daemon knew. Only this shows that the time which it published is this cluster's, and still true.
#[derive(Clone, Copy, Debug)]
pub struct Inherited {
    pub packet: Packet,
    pub timeline: u64,
    calibration: Calibration,
}

impl Inherited {
    /// Nothing, unless that daemon was this host of this cluster, on a counter that has not broken since.
    pub fn read(
        run_dir: &Path,
        counter: Counter,
        skew: Skew,
        key: &Key,
        own: HostId,
    ) -> Option<Self> {
        let bytes = fs::read(run_dir.join(FILE_NAME)).ok()?;
        let (&packet, json) = bytes.split_first_chunk::<PACKET_LEN>()?;
        let scale = serde_json::from_slice::<Scale>(json)
            .ok()
            .filter(|scale| scale.identity == Identity::new(counter, skew))?;
        let calibration = scale.calibration.checked()?;
        let clock = HostClock::new(counter, calibration, skew);
        if let Err(cause) = counter::check(&clock, &scale.checkpoint) {
            tracing::warn!("{cause} since the last daemon ran; its time is withdrawn");
            return None;
        }
        match key.open(&packet) {
            Ok((header, Body::Relay(relay))) if header.sender == own => Some(Self {
                packet,
                timeline: relay.origin.timeline,
                calibration,
            }),
            _ => None,
        }
    }
}

/// Without the file, as on a full disk, a restart merely starts afresh.
#[derive(Debug)]
pub struct RestartState {
    file: Option<File>,
    scale: Scale,
}

impl RestartState {
    /// Also returns the clock. It keeps the last daemon's scale, on which the promise was made.
    pub fn open(
        run_dir: &Path,
        counter: Counter,
        skew: Skew,
        last: Option<Inherited>,
    ) -> (Self, HostClock) {
        let calibration =
            last.map_or_else(|| Calibration::measure(counter), |last| last.calibration);
        let clock = HostClock::new(counter, calibration, skew);
        let checkpoint = Checkpoint::take(&clock);
        let mut options = File::options();
        options.write(true).create(true).truncate(last.is_none());
        let mut state = Self {
            file: options.open(run_dir.join(FILE_NAME)).ok(),
            scale: Scale {
                identity: Identity::new(counter, skew),
                calibration,
                checkpoint,
            },
        };
        state.update(
            &last.map_or([0; PACKET_LEN], |last| last.packet),
            checkpoint,
        );
        (state, clock)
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
