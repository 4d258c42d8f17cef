//! Keeps two timelines apart for clients that cannot tell them apart.
//!
//! A new timeline is held back until the last record of the old one is void, and until its time is
//! past all that the old one gave. A file beside the segments carries that across restarts.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use unisono_core::time::MILLISECOND;

use super::cone::Cone;
use super::shared_file::SharedFile;
use crate::daemon::warnings::Warnings;
use crate::units::duration;

const TOPIC: &str = "clockbound timeline";
const FILE_NAME: &str = "unisono-timeline";
const VERSION: u64 = 1;
const WORDS: usize = 5;
const COARSE_LAG_NS: i64 = 100 * MILLISECOND;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// What clients were given on the last timeline.
#[derive(Clone, Copy, Debug)]
struct Served {
    timeline: u64,
    /// Cluster time was at most this by the end of any record.
    ceiling_ns: i64,
    /// The last such end, on the monotonic clock.
    void_ns: i64,
}

#[derive(Debug)]
pub struct Succession {
    file: SharedFile,
    boot: u64,
    served: Option<Served>,
    /// The timeline that is held back, and the warning about it.
    held: Option<(u64, String)>,
}

impl Succession {
    pub fn open(dir: &Path) -> Result<Self> {
        let id = fs::read_to_string(BOOT_ID).with_context(|| format!("cannot read {BOOT_ID}"))?;
        let boot = u128::from_str_radix(&id.trim().replace('-', ""), 16)? as u64;
        let file = SharedFile::open(dir.join(FILE_NAME), WORDS)?;
        let [ceiling, void, timeline, found_boot, version]: [u64; WORDS] =
            std::array::from_fn(|word| file.words()[word].load(Ordering::Relaxed));
        Ok(Self {
            file,
            boot,
            served: ((version, found_boot) == (VERSION, boot)).then_some(Served {
                timeline,
                ceiling_ns: ceiling as i64,
                void_ns: void as i64,
            }),
            held: None,
        })
    }

    /// Whether a daemon has served time here since the machine booted. Older records mean nothing.
    pub fn has_served(&self) -> bool {
        self.served.is_some()
    }

    /// Says whether clients may be given `cone`, and if so notes that they were.
    pub fn admit(
        &mut self,
        timeline: u64,
        cone: &Cone,
        monotonic_ns: i64,
        warnings: &mut Warnings,
    ) -> bool {
        let earliest = cone.center_ns.saturating_sub(cone.half_width_ns);
        let old = self.served.filter(|old| old.timeline != timeline);
        let wait_ns = old.map_or(0, |old| {
            let until_void = old.void_ns.saturating_sub(monotonic_ns);
            until_void.max(old.ceiling_ns.saturating_sub(earliest))
        });
        if wait_ns > 0 {
            let held = self.held.take().filter(|(held, _)| *held == timeline);
            let message = held.map_or_else(|| self.explain(wait_ns), |(_, message)| message);
            warnings.hold(TOPIC, message.clone());
            self.held = Some((timeline, message));
            return false;
        }
        if self.held.take().is_some() {
            warnings.forget(TOPIC);
            tracing::info!("ClockBound's clients have time again");
        }
        let widest = cone.half_width_after(cone.life_ns.into()) as i64;
        let ceiling_ns = cone.center_ns.saturating_add(cone.life_ns + widest);
        // The monotonic clock may be slewed by a tenth, and this reading of it lags.
        let void_ns = monotonic_ns + cone.life_ns + cone.life_ns / 8 + COARSE_LAG_NS;
        // A client may still hold an earlier record, which may outlast this one.
        let earlier = self.served.filter(|old| old.timeline == timeline);
        self.store(Served {
            timeline,
            ceiling_ns: earlier.map_or(ceiling_ns, |old| old.ceiling_ns.max(ceiling_ns)),
            void_ns: earlier.map_or(void_ns, |old| old.void_ns.max(void_ns)),
        });
        true
    }

    pub fn mend(&mut self) -> Result<()> {
        if self.file.check()? {
            self.file = self.file.reopened()?;
            self.served
                .into_iter()
                .for_each(|served| self.store(served));
        }
        Ok(())
    }

    /// In an order that errs toward waiting if the daemon dies midway.
    fn store(&mut self, served: Served) {
        let (ceiling, void) = (served.ceiling_ns as u64, served.void_ns as u64);
        let values: [u64; WORDS] = [ceiling, void, served.timeline, self.boot, VERSION];
        for (word, value) in self.file.words().iter().zip(values) {
            word.store(value, Ordering::Release);
        }
        self.served = Some(served);
    }

    fn explain(&self, wait_ns: i64) -> String {
        format!(
            "a new timeline began, so ClockBound's status is unknown for {}, until it is past the old one; to let its time go back instead, stop this daemon and delete {}",
            duration(wait_ns as f64),
            self.file.path().display()
        )
    }
}
