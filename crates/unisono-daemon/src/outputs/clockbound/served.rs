//! The file beside the segments that says what clients have been given since the machine booted.

use std::path::Path;
use std::sync::atomic::Ordering;

use anyhow::Result;

use super::shared_file::SharedFile;

pub const FILE_NAME: &str = "unisono-timeline";
const VERSION: u64 = 1;
const WORDS: usize = 5;

/// What clients were given on the last timeline.
#[derive(Clone, Copy, Debug)]
pub struct Served {
    pub timeline: u64,
    /// Cluster time was at most this by the end of any record.
    pub ceiling_ns: i64,
    /// The last such end, on the monotonic clock outside any time namespace.
    pub void_ns: i64,
}

#[derive(Debug)]
pub struct ServedFile {
    file: SharedFile,
    boot: u64,
    served: Option<Served>,
}

impl ServedFile {
    pub fn open(dir: &Path) -> Result<Self> {
        let id = unisono_client::boot::id()?;
        let boot = u128::from_str_radix(&id.replace('-', ""), 16)? as u64;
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
        })
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    pub fn get(&self) -> Option<Served> {
        self.served
    }

    /// In an order that errs toward waiting if the daemon dies midway.
    pub fn set(&mut self, served: Served) {
        let (ceiling, void) = (served.ceiling_ns as u64, served.void_ns as u64);
        let values: [u64; WORDS] = [ceiling, void, served.timeline, self.boot, VERSION];
        for (word, value) in self.file.words().iter().zip(values) {
            word.store(value, Ordering::Release);
        }
        self.served = Some(served);
    }

    pub fn mend(&mut self) -> Result<()> {
        if self.file.check()? {
            self.file = self.file.reopened()?;
            self.served.into_iter().for_each(|served| self.set(served));
        }
        Ok(())
    }
}
