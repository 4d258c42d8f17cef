//! Prometheus metrics. The probe loop does no more than hand over its status, and only when scraped.

mod exposition;
mod http;
mod server;

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result};
use unisono_core::roster::HostId;
use unisono_core::{Event, View};

use super::Daemon;
use exposition::{Changes, Figures};
use server::Server;

#[derive(Debug, clap::Args)]
pub struct MetricsFlags {
    /// Serve Prometheus metrics at http://ADDRESS/metrics; give 127.0.0.1:9477, or :9477 for every interface
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    metrics: Option<SocketAddr>,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let any = if text.starts_with(':') { "0.0.0.0" } else { "" };
    let found = format!("{any}{text}").to_socket_addrs();
    let found = found.and_then(|mut all| all.next().ok_or(std::io::ErrorKind::NotFound.into()));
    found.map_err(|error| format!("{error}; give a host and a port, such as 127.0.0.1:9477"))
}

#[derive(Debug)]
pub struct Metrics {
    server: Option<Server<Figures>>,
    pub memory: Memory,
}

/// What outlasts a daemon that starts over, so that the counters show why it did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    changes: Changes,
    last_view: Option<View>,
    pub earlier_alarms: u64,
}

impl Metrics {
    pub fn open(flags: &MetricsFlags) -> Result<Self> {
        let serve = |address| {
            let server = Server::start(address, Figures::into_text).with_context(|| {
                format!("cannot serve metrics on {address}; pass another --metrics")
            })?;
            tracing::info!("metrics are at http://{}/metrics", server.address());
            anyhow::Ok(server)
        };
        Ok(Self {
            server: flags.metrics.map(serve).transpose()?,
            memory: Memory::default(),
        })
    }

    pub fn count(&mut self, event: &Event) {
        self.memory.changes.path += u64::from(matches!(event, Event::PathChanged { .. }));
    }

    fn follow(&mut self, view: View) {
        if let Some(last) = self.memory.last_view.replace(view) {
            self.memory.changes.parent += u64::from(last.parent != view.parent);
            self.memory.changes.root += u64::from(last.origin.root != view.origin.root);
            self.memory.changes.timeline += u64::from(last.origin.timeline != view.origin.timeline);
        }
    }
}

impl Daemon {
    /// Runs at every refresh, with or without time.
    pub(super) fn tend_metrics(&mut self) {
        if let (Some(_), Some(view)) = (&self.metrics.server, self.node.view()) {
            self.metrics.follow(view);
        }
        if let Some(server) = &self.metrics.server {
            server.answer(|| {
                let (mut status, changes) = (self.status(), self.metrics.memory.changes);
                status.packets.alarms += self.metrics.memory.earlier_alarms;
                (status.links).retain(|link| !self.may_be_swept(HostId::of(&link.peer)));
                Figures { status, changes }
            });
        }
    }
}
