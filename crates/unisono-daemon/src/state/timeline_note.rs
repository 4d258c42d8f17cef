//! A host's note of its last timeline. Other hosts may still be serving that one when it comes back
//! from a reboot, and if they do not, it must say so.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use unisono_core::time::nanos;

use super::file;
use crate::thread::spawn;

#[derive(Default, Serialize, Deserialize)]
struct Note {
    max_age_ns: i64,
    timeline: Option<u64>,
}

impl file::Stored for Note {}

#[derive(Debug)]
pub struct TimelineNote {
    path: PathBuf,
    /// What an earlier daemon noted: the timeline, and its `holdover.max_age`.
    pub earlier: (Option<u64>, Option<i64>),
    written: Option<u64>,
}

impl TimelineNote {
    /// A file that cannot be read still shows that there was a timeline.
    pub fn open(state_dir: &Path, host: &str) -> Self {
        let path = file::path(state_dir, host, "timeline");
        let note = file::read::<Note>(&path).ok().flatten().unwrap_or_default();
        Self {
            earlier: (note.timeline, path.exists().then_some(note.max_age_ns)),
            path,
            written: None,
        }
    }

    pub fn note(&mut self, timeline: u64, max_age: Duration) {
        if self.written.replace(timeline) == Some(timeline) {
            return;
        }
        let (path, max_age_ns, timeline) = (self.path.clone(), nanos(max_age), Some(timeline));
        let write = move || {
            if let Err(error) = file::write(
                &path,
                &Note {
                    max_age_ns,
                    timeline,
                },
            ) {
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
