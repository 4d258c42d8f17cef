//! Keeps systemd informed.

use super::Daemon;

#[derive(Debug)]
pub struct Service;

impl Service {
    pub fn open() -> Self {
        Self
    }
}

impl Daemon {
    /// Runs at every refresh, with or without time.
    pub(super) fn tend_service(&mut self) {
        let _ = &self.service;
    }

    pub(super) fn reloading(&mut self, reload: impl FnOnce(&mut Self)) {
        reload(self);
    }
}
