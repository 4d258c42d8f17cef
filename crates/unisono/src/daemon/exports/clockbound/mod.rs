//! Writes the files that AWS's ClockBound clients read.
//!
//! Clients keep a record until they see a newer one, and the daemon may die at any time. So each
//! record holds by itself until it is void, and says "synchronized" for as long as a bound holds.

mod cone;
mod layout;
mod shared_file;
mod succession;
mod system;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::statfs;
use rustix::time::{ClockId, clock_getres};
use unisono_client::counter::Counter;
use unisono_core::View;
use unisono_core::settings::HoldoverSettings;
use unisono_core::time::SECOND;
use unisono_net::clock::{Bracket, HostClock, kernel_ns};

use self::cone::Cone;
use self::layout::{Record, Segment, Version};
use self::succession::Succession;
use self::system::{Assumptions, SystemReads};
use crate::daemon::PUBLICATION_LEAD;
use crate::daemon::warnings::Warnings;

const TOPIC: &str = "clockbound";
const DISK_TOPIC: &str = "clockbound directory";
const TMPFS_MAGIC: u32 = 0x0102_1994;

#[derive(Debug)]
pub struct ClockBound {
    segments: [Segment; 3],
    succession: Succession,
    /// Whether the daemon keeps time on the counter that clients of version 3 read.
    has_cpu_counter: bool,
    assumptions: Assumptions,
    previous_read: Bracket<i64>,
    /// The warning about a directory that outlasts a reboot.
    on_disk: Option<String>,
}

impl ClockBound {
    /// What an earlier daemon of this boot wrote stays, so that clients read on across a restart.
    pub fn open(
        dir: &Path,
        counter: Counter,
        slew_ppm: u32,
        timeline: Option<u64>,
    ) -> Result<Self> {
        let open = |version| Segment::open(dir, version);
        // Nothing is written until all the locks are held.
        let segments = [open(Version::V3)?, open(Version::V2)?, open(Version::V1)?];
        let succession = Succession::open(dir)?;
        let tick = clock_getres(ClockId::MonotonicCoarse);
        let mut this = Self {
            segments,
            succession,
            has_cpu_counter: counter != Counter::MONOTONIC_RAW,
            assumptions: Assumptions {
                slew_ppb: i64::from(slew_ppm) * 1000,
                // The kernel advances that clock by whole ticks, once a tick.
                coarse_lag_ns: 2 * (tick.tv_sec * SECOND + tick.tv_nsec),
            },
            previous_read: Bracket {
                before: counter.read(),
                value: kernel_ns(ClockId::Realtime),
                after: counter.read(),
            },
            on_disk: disk_warning(dir)?,
        };
        for segment in &mut this.segments {
            if !(timeline.is_some() && this.succession.has_served() && segment.has_header()) {
                segment.write(&Record::UNKNOWN);
            }
        }
        if !this.has_cpu_counter {
            tracing::warn!(
                "clients of ClockBound 3 get no time, because the kernel does not keep time with the CPU counter that they read; use versions 1 or 2, or the clocksource tsc"
            );
        }
        Ok(this)
    }

    /// Without a view, the status turns to "unknown".
    pub fn write(
        &mut self,
        view: Option<&View>,
        clock: &HostClock,
        holdover: &HoldoverSettings,
        warnings: &mut Warnings,
    ) {
        if let Err(error) = self.mend() {
            warnings.hold(TOPIC, format!("{error:#}"));
        }
        if let Some(message) = &self.on_disk {
            warnings.hold(DISK_TOPIC, message.clone());
        }
        let ruler = clock.ruler_ago(PUBLICATION_LEAD);
        let reads = SystemReads {
            coarse_ns: kernel_ns(ClockId::MonotonicCoarse),
            previous: self.previous_read,
            last: clock.read_system(),
        };
        self.previous_read = reads.last;

        let cone = view.and_then(|view| {
            let cone = Cone::new(&view.cpu, ruler, holdover)?;
            let timeline = view.origin.timeline;
            self.succession
                .admit(timeline, &cone, reads.coarse_ns, warnings)
                .then_some(cone)
        });
        let on_counter = cone
            .filter(|_| self.has_cpu_counter)
            .map(|cone| cone.record());
        let on_system = cone.and_then(|cone| system::record(&cone, &reads, self.assumptions));
        for segment in &mut self.segments {
            let record = match segment.version() {
                Version::V3 => &on_counter,
                Version::V2 | Version::V1 => &on_system,
            };
            segment.write(record.as_ref().unwrap_or(&Record::UNKNOWN));
        }
    }

    /// Tends every file, and reports the first that had a fault.
    fn mend(&mut self) -> Result<()> {
        let segments = self.segments.each_mut().map(Segment::mend);
        let succession = self.succession.mend();
        segments.into_iter().chain([succession]).collect()
    }
}

/// The counter and the monotonic clock start again at a boot, and a record cannot name its own.
fn disk_warning(dir: &Path) -> Result<Option<String>> {
    let name = dir.display();
    let found = statfs(dir).with_context(|| format!("cannot tell the file system of {name}"))?;
    Ok((found.f_type as u32 != TMPFS_MAGIC).then(|| {
        format!(
            "{name} is not on a tmpfs, so after a reboot ClockBound's clients get a wrong time as synchronized until this daemon starts; choose another --clockbound-dir"
        )
    }))
}
