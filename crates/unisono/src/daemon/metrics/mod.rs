//! Prometheus metrics.

use anyhow::Result;
use unisono_core::Event;

use super::Daemon;

#[derive(Debug, clap::Args)]
pub struct MetricsFlags {}

#[derive(Debug)]
pub struct Metrics;

impl Metrics {
    pub fn open(_: &MetricsFlags) -> Result<Self> {
        Ok(Self)
    }

    pub fn count(&mut self, _: &Event) {}
}

impl Daemon {
    /// Runs at every refresh, with or without time.
    pub(super) fn tend_metrics(&mut self) {}
}
