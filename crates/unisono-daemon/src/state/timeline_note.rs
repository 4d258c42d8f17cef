//! A candidate's note that the cluster has had a timeline. Other hosts may still be serving that
//! timeline when the candidate comes back from a reboot.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use unisono_core::time::nanos;

use super::file;
use crate::thread::spawn;

#[derive(Serialize, Deserialize)]
struct Note {
    max_age_ns: i64,
}

impl file::Stored for Note {}

/// The file's path, until this daemon has written it.
#[derive(Debug)]
pub struct TimelineNote(Option<PathBuf>);

impl TimelineNote {
    /// Also returns that timeline's `holdover.max_age`. A file that cannot be read still counts.
    pub fn open(state_dir: &Path, host: &str) -> (Self, Option<i64>) {
        let path = file::path(state_dir, host, "timeline");
        let note = file::read::<Note>(&path).unwrap_or_default();
        let max_age = (path.exists()).then(|| note.map_or(0, |note| note.max_age_ns));
        (Self(Some(path)), max_age)
    }

    pub fn write_once(&mut self, max_age: Duration) {
        let Some(path) = self.0.take() else { return };
        let max_age_ns = nanos(max_age);
        let write = move || {
            if let Err(error) = file::write(&path, &Note { max_age_ns }) {
                tracing::warn!(
                    "cannot store {}: {error}; after a reboot, this host may not know that there was a timeline",
                    path.display()
                );
            }
        };
        if let Err(error) = spawn("timeline", write) {
            tracing::warn!("cannot start the thread that notes the timeline: {error}");
        }
    }
}
