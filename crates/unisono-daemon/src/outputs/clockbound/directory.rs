//! Takes over ClockBound's directory from whichever daemon wrote it last.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::statfs;

use super::layout::{Record, Segment, Version};
use super::served::{self, ServedFile};

const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58F6;

#[derive(Debug)]
pub struct Directory {
    pub segments: [Segment; 3],
    pub served: ServedFile,
    /// Whether the operator deleted that one file, to let the time go back. A reboot takes them all.
    pub was_reset: bool,
}

impl Directory {
    /// Records of `timeline` stay, so that clients read on across a restart. All others are
    /// withdrawn, also if this then fails.
    pub fn open(dir: &Path, timeline: Option<u64>) -> Result<Self> {
        let (is_in_memory, was_ours) = (is_in_memory(dir)?, dir.join(served::FILE_NAME).exists());
        let refusal = format!(
            "{} is not on a tmpfs, so after a reboot ClockBound's clients would take an old record as synchronized; choose another --clockbound-dir, such as /run/clockbound",
            dir.display()
        );
        ensure!(is_in_memory || was_ours, refusal);

        let served = ServedFile::open(dir);
        let last = served.as_ref().ok().and_then(ServedFile::get);
        let stays = is_in_memory && last.is_some_and(|last| Some(last.timeline) == timeline);
        let mut was_written = false;
        let [v3, v2, v1] = [Version::V3, Version::V2, Version::V1].map(|version| {
            let mut segment = Segment::open(dir, version)?;
            was_written |= segment.has_header();
            if segment.has_header() && !stays {
                segment.write(&Record::UNKNOWN);
            }
            anyhow::Ok(segment)
        });
        ensure!(is_in_memory, refusal);

        let mut this = Self {
            segments: [v3?, v2?, v1?],
            served: served?,
            was_reset: was_written && !was_ours,
        };
        for segment in &mut this.segments {
            if !segment.has_header() {
                segment.write(&Record::UNKNOWN);
            }
        }
        Ok(this)
    }
}

/// Records must vanish at a reboot: their clocks start again, and they have no field for the boot.
fn is_in_memory(dir: &Path) -> Result<bool> {
    let ask = || {
        let dir = std::path::absolute(dir)?;
        let existing = dir.ancestors().find(|each| each.exists()).unwrap_or(&dir);
        anyhow::Ok(statfs(existing)?.f_type as u32)
    };
    let kind =
        ask().with_context(|| format!("cannot tell the file system of {}", dir.display()))?;
    Ok([TMPFS_MAGIC, RAMFS_MAGIC].contains(&kind))
}
