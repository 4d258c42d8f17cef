//! Prometheus metrics. The probe loop does no more than hand over its status, and only when scraped.

mod exposition;
mod http;

pub use exposition::Counts;

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result};
use unisono_api::status::Status;
use unisono_core::HostId;

use self::exposition::Figures;
use crate::host::ThisHost;
use crate::server::{Protocol, Request, Server};

struct Scrapes;

impl Protocol for Scrapes {
    type Question = ();
    type Answer = Figures;
    const LONGEST_REQUEST: usize = http::LONGEST_REQUEST;

    fn parse(bytes: &[u8], _: &socket2::Socket) -> Request<()> {
        http::parse(bytes)
    }

    fn encode(figures: Figures) -> Vec<u8> {
        http::response("200 OK", &figures.into_text())
    }

    fn unanswered() -> Vec<u8> {
        let advice = "The daemon's probe loop does not answer; restart the daemon.\n";
        http::response("503 Service Unavailable", advice)
    }
}

pub struct Metrics(Server<Scrapes>);

impl Metrics {
    pub fn open(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).with_context(|| {
            format!("cannot serve metrics on {address}; pass another --metrics")
        })?;
        tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        Ok(Self(Server::start("metrics", listener.into(), Scrapes)?))
    }

    /// Answers the scrapes that wait, if any do.
    pub fn answer(&self, host: &ThisHost, &counts: &Counts, status: impl FnOnce() -> Status) {
        if self.0.next_question().is_none() {
            return;
        }
        self.0.answer((), || {
            let mut status = status();
            (status.links).retain(|link| !host.may_be_swept(HostId::of(&link.peer)));
            Figures { status, counts }
        });
    }
}
