//! Feeds the history.

use std::path::Path;

use anyhow::Result;
use unisono_client::writer::Publication;
use unisono_net::clock::HostClock;

use super::Daemon;
use crate::config::Config;

#[derive(Debug)]
pub struct Chronicle;

impl Chronicle {
    pub fn open(_state_dir: &Path, _: &Config, _place: usize, _: HostClock) -> Result<Self> {
        Ok(Self)
    }
}

impl Daemon {
    /// Follows each publication on the page. `None` withdraws the time.
    pub(super) fn keep_history(&mut self, _: Option<&Publication>) {
        let _ = &self.chronicle;
    }
}
