//! What a daemon leaves in its run directory, so that the next one carries on with the same time.
//!
//! It is of use only until its promise expires, so a file that does not fit is simply replaced.

mod format;
mod migrate;

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::OFlags;
use unisono_client::counter::Counter;
use unisono_core::time::Cpu;
use unisono_core::{HostId, Key, Relay};
use unisono_net::clock::{Calibration, HostClock, Skew};
use unisono_net::watch::Checkpoint;

use self::format::{Contents, Identity, StoredTime, VERSION};
use crate::counter;

const FILE_NAME: &str = "testament";

fn identity(host: HostId, counter: Counter, skew: Skew) -> Identity {
    Identity {
        host: host.0,
        boot: unisono_client::boot::id().unwrap_or_default(),
        counter: counter.name().into(),
        skew: (skew.offset_ns, skew.rate.0),
    }
}

/// What the last daemon knew. Only this shows that the time which it published is this cluster's, and still true.
#[derive(Clone, Copy, Debug)]
pub struct Inherited {
    pub time: Relay<Cpu>,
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
        let path = run_dir.join(FILE_NAME);
        let bytes =
            (path.is_file().then(|| fs::read(&path).ok())?).filter(|bytes| !bytes.is_empty())?;
        let last = Contents::decode(&bytes, key).or_else(|| migrate::from_version_1(&bytes, key));
        let Some(last) = last.filter(|last| last.identity == identity(own, counter, skew)) else {
            tracing::warn!(
                "the restart state {} is damaged, or of another host, key, boot or release; starting without its time",
                path.display()
            );
            return None;
        };
        let (time, calibration) = (last.time.relay()?, last.calibration.checked()?);
        let clock = HostClock::new(counter, calibration, skew);
        if let Err(cause) = counter::check(&clock, &last.checkpoint) {
            tracing::warn!("{cause} since the last daemon ran; its time is withdrawn");
            return None;
        }
        Some(Self { time, calibration })
    }
}

/// Without the file, as on a full disk, a restart merely starts afresh.
#[derive(Debug)]
pub struct RestartState {
    file: Option<File>,
    contents: Contents,
}

impl RestartState {
    /// Also returns the clock. It keeps the last daemon's scale, on which the promise was made.
    pub fn open(
        run_dir: &Path,
        counter: Counter,
        skew: Skew,
        own: HostId,
        last: Option<Inherited>,
    ) -> (Self, HostClock) {
        let calibration =
            last.map_or_else(|| Calibration::measure(counter), |last| last.calibration);
        let clock = HostClock::new(counter, calibration, skew);
        let mut options = File::options();
        // Opening a FIFO of that name would block.
        options.custom_flags(OFlags::NONBLOCK.bits() as i32);
        options.write(true).create(true).truncate(last.is_none());
        let file = options.open(run_dir.join(FILE_NAME)).ok();
        let contents = Contents {
            version: VERSION,
            identity: identity(own, counter, skew),
            calibration,
            checkpoint: Checkpoint::take(&clock),
            time: StoredTime::default(),
        };
        (Self { file, contents }, clock)
    }

    /// The counter must have been sound at `checkpoint`.
    pub fn update(&mut self, time: &Relay<Cpu>, checkpoint: Checkpoint, key: &Key) {
        (self.contents.time, self.contents.checkpoint) = (StoredTime::new(time), checkpoint);
        if let Some((file, bytes)) = self.file.as_ref().zip(self.contents.encode(key)) {
            // If this fails the older one stands, and is still true.
            let _ = file.write_all_at(&bytes, 0);
        }
    }

    /// Nothing that was stated on the counter holds any longer.
    pub fn revoke(&self) {
        self.file.iter().for_each(|file| drop(file.set_len(0)));
    }
}
