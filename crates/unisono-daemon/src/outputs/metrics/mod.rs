//! Prometheus metrics. The probe loop does no more than hand over its status, and only when scraped.

mod exposition;
mod http;
mod server;

pub use exposition::Counts;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use unisono_api::status::Status;
use unisono_core::HostId;

use self::exposition::Figures;
use self::server::Server;
use crate::host::ThisHost;

#[derive(Debug)]
pub struct Metrics(Server<Figures>);

impl Metrics {
    pub fn open(address: SocketAddr) -> Result<Self> {
        let server = Server::start(address, Figures::into_text).with_context(|| {
            format!("cannot serve metrics on {address}; pass another --metrics")
        })?;
        tracing::info!("metrics are at http://{}/metrics", server.address);
        Ok(Self(server))
    }

    /// Answers the scrapes that wait, if any do.
    pub fn answer(&self, host: &ThisHost, &counts: &Counts, status: impl FnOnce() -> Status) {
        self.0.answer(|| {
            let mut status = status();
            (status.links).retain(|link| !host.may_be_swept(HostId::of(&link.peer)));
            Figures { status, counts }
        });
    }
}
