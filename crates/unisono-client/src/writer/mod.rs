//! The daemon's side of the page.

mod file;
mod plan;
mod publisher;
#[cfg(test)]
mod tests;

use std::path::Path;

use self::file::PageFile;
pub use self::file::{create_readable_dir, open_for_mapping};
use self::publisher::Publisher;
pub use self::publisher::{Publication, UtcFit};
use crate::counter::Counter;
pub use crate::fit::{AdapterFit, DeviceFit, Fit, Line, SLOPE_SHIFT, SystemSample};
use crate::identity::Boot;
use crate::{Error, time_namespace};

/// The one writer of a run directory's page.
///
/// Dropping it leaves the last publication to expire, so that readers hold over across a restart.
#[derive(Debug)]
pub struct PageWriter {
    file: PageFile,
    counter: Counter,
    publisher: Publisher,
}

impl PageWriter {
    /// Locks the page in `run_dir`, creating or repairing both as needed.
    ///
    /// A record that is still valid stays readable, and the next publication continues its curve.
    pub fn open(run_dir: &Path, counter: Counter) -> Result<Self, Error> {
        let boot = Boot::current()?;
        let namespace_offset = if counter == Counter::MONOTONIC_RAW {
            time_namespace::offset_ns().ok_or(Error::TimeNamespace)?
        } else {
            0
        };
        let (mut file, was_whole) = PageFile::open(run_dir)?;
        let publisher = Publisher::take_over(
            file.page(),
            was_whole,
            boot,
            (counter, namespace_offset),
            Counter::read_after_stores,
        );
        file.reveal()?;
        Ok(Self {
            file,
            counter,
            publisher,
        })
    }

    /// Gives readers a new bound, and steers their estimate to the new line. Does not allocate.
    ///
    /// It withdraws instead if the fit is malformed, or if readers may have seen a time well ahead of it.
    pub fn publish(&mut self, publication: &Publication) {
        if self.repair() {
            self.publisher
                .publish(self.file.page(), publication, &mut || {
                    self.counter.read_after_stores()
                });
        }
    }

    /// Makes reads fail until the next publication, which cannot go below any time already read.
    pub fn withdraw(&mut self) {
        if self.repair() {
            self.publisher
                .withdraw(self.file.page(), &mut || self.counter.read_after_stores());
        }
    }

    /// Withdraws the time, and drops the history that conversions draw on.
    pub fn withdraw_with_history(&mut self) {
        self.withdraw();
        if self.repair() {
            self.publisher.rewrite(self.file.page());
        }
    }

    /// Whether the page has never served. It may then replace one that did, and then the highest time
    /// that was read from that one is unknown.
    pub fn is_new(&self) -> bool {
        self.publisher.is_new()
    }

    /// Whether the page was deleted or moved, so that no new reader can find it.
    pub fn is_deleted(&self) -> bool {
        self.file.is_deleted()
    }

    /// Whether a read would succeed now.
    pub fn is_serving(&self) -> bool {
        self.publisher.is_serving(self.counter.read())
    }

    /// Restores a page that something truncated under the daemon, and says whether it is safe to touch.
    fn repair(&mut self) -> bool {
        let Ok(was_whole) = self.file.allocate() else {
            return false;
        };
        if !was_whole || !self.file.page().has_header() {
            self.publisher.rewrite(self.file.page());
        }
        true
    }
}
