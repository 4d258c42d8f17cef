//! What the command line says.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;
use unisono_api::config::{Config, TransportChoice};
use unisono_core::named_enum;
use unisono_net::clock::Skew;

named_enum! {
    /// What ClockBound's files hold.
    pub enum ClockBoundTime {
        /// UTC, as their clients assume.
        Utc = "utc",
        /// Cluster time.
        Cluster = "cluster",
    }
}

/// How to run a daemon.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each field is a flag of `unisono run`")]
pub struct Options {
    pub config: PathBuf,
    pub name: Option<String>,
    pub join: Option<String>,
    pub run_dir: PathBuf,
    pub state_dir: Option<PathBuf>,
    pub transport: Option<TransportChoice>,
    pub device: Option<String>,
    pub clockbound_dir: Option<PathBuf>,
    pub clockbound_slew_ppm: Option<u32>,
    pub clockbound_time: ClockBoundTime,
    pub chronyd: SocketAddr,
    pub chrony_sock: Option<PathBuf>,
    pub metrics: Option<SocketAddr>,
    pub record: Option<PathBuf>,
    pub record_limit: ByteSize,
    pub skew: Skew,
}

impl Options {
    /// The configuration, with the flags that override it.
    pub(crate) fn load_config(&self) -> Result<Config> {
        let mut config = Config::load(&self.config)?;
        config.network.transport = self.transport.unwrap_or(config.network.transport);
        config.network.device = self.device.clone().or(config.network.device);
        if let Some(address) = &self.join {
            config.set_join(address)?;
        }
        Ok(config)
    }
}
