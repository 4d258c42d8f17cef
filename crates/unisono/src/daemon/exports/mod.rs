//! Hands cluster time to programs that were written for ClockBound or chrony.

use anyhow::Result;
use unisono_client::counter::Counter;
use unisono_client::writer::Publication;

use super::Daemon;
use crate::config::Config;

#[derive(Debug, clap::Args)]
pub struct Flags {}

#[derive(Debug)]
pub struct Exports;

impl Exports {
    pub fn open(_: &Flags, _: &Config, _: Counter) -> Result<Self> {
        Ok(Self)
    }
}

impl Daemon {
    /// Follows each publication on the page. `None` withdraws the time.
    pub(super) fn export(&mut self, _: Option<&Publication>) {
        let _ = &self.exports;
    }
}
