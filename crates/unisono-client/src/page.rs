//! The layout of the shared file, as docs/reference/page.md specifies it.

use std::mem::offset_of;
use std::path::Path;
use std::sync::atomic::AtomicU64;

use crate::Error;
use crate::fit::Line;
use crate::sequenced::{Ring, Slots, Word};

pub(crate) const FILE_NAME: &str = "page";
pub(crate) const MAGIC: u64 = u64::from_le_bytes(*b"unisono\0");
/// Rises only for a change that older readers cannot ignore.
pub(crate) const VERSION: u64 = 1;
pub(crate) const SIZE: usize = size_of::<Page>();
pub(crate) const SLOT_WORDS: usize = 64;
pub(crate) const ENTRY_WORDS: usize = 47;
pub(crate) const ENTRIES: usize = 512;
/// Where the devices' fits begin. A file may end there, so they are touched only if an entry names some.
pub(crate) const LEAST_SIZE: usize = offset_of!(Page, devices);
pub(crate) const DEVICE_WORDS: usize = 12;
/// The most devices in one entry.
pub(crate) const MAX_DEVICES: usize = 16;

#[repr(C)]
pub(crate) struct Page {
    pub magic: AtomicU64,
    pub version: AtomicU64,
    /// The code of the counter that stamps should read.
    pub counter: AtomicU64,
    _reserved_header: [AtomicU64; 13],
    pub slots: Slots<AtomicU64, SLOT_WORDS>,
    _reserved: [AtomicU64; 336],
    pub history: Ring<AtomicU64, ENTRY_WORDS, ENTRIES>,
    pub devices: Ring<AtomicU64, DEVICE_WORDS, { MAX_DEVICES * ENTRIES }>,
}

const _: () = assert!(
    offset_of!(Page, slots) == 128
        && offset_of!(Page, history) == 3968
        && LEAST_SIZE == 200_704
        && SIZE == 1_052_800
);

impl Page {
    #[cfg(feature = "writer")]
    pub fn has_header(&self) -> bool {
        self.magic.get() == MAGIC && self.version.get() == VERSION
    }

    pub fn check_header(&self, path: &Path) -> Result<(), Error> {
        match (self.magic.get(), self.version.get()) {
            (MAGIC, VERSION) => Ok(()),
            (MAGIC, version) if version > VERSION => Err(Error::NewerVersion(path.to_owned())),
            _ => Err(Error::Foreign(path.to_owned())),
        }
    }
}

/// A value that fills consecutive words of the page.
pub(crate) trait Field: Sized {
    fn load(words: &[AtomicU64], at: usize) -> Self;
    #[cfg(feature = "writer")]
    fn store(&self, words: &mut [u64], at: usize);
}

macro_rules! scalar_fields {
    ($($type:ty),*) => {$(
        impl Field for $type {
            #[inline(always)]
            fn load(words: &[AtomicU64], at: usize) -> Self {
                words[at].get() as Self
            }

            #[cfg(feature = "writer")]
            fn store(&self, words: &mut [u64], at: usize) {
                words[at] = *self as u64;
            }
        }
    )*};
}

/// Lays out a struct, from the word offset of each field.
macro_rules! layout {
    ($type:ty { $($field:ident: $offset:expr),* $(,)? }) => {
        impl $crate::page::Field for $type {
            #[inline(always)]
            fn load(words: &[std::sync::atomic::AtomicU64], at: usize) -> Self {
                Self { $($field: $crate::page::Field::load(words, at + $offset)),* }
            }

            #[cfg(feature = "writer")]
            fn store(&self, words: &mut [u64], at: usize) {
                $($crate::page::Field::store(&self.$field, words, at + $offset);)*
            }
        }
    };
}
pub(crate) use layout;

scalar_fields!(u64, i64);
layout!(Line { ns: 0, slope: 1 });
layout!(crate::curve::Segment { start: 0, line: 1 });
layout!(crate::curve::Curve {
    committed: 0,
    slew: 3,
    tail: 6
});
layout!(crate::fit::Fit {
    base: 0,
    earliest: 1,
    estimate: 3,
    latest: 5,
    horizon: 7,
    tail_growth: 8,
    expires: 9
});
layout!(crate::fit::AdapterFit { fit: 0, mask: 10 });
layout!(crate::fit::DeviceFit {
    name: 0,
    adapter: 1
});
layout!(crate::fit::SystemSample {
    before: 0,
    system_ns: 1,
    after: 2,
    slack_ns: 3
});
