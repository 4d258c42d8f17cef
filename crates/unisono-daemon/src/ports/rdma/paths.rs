//! What is known of the path to each peer: the administrator's record, or else the port's attributes.

use unisono_api::config::RdmaSettings;
use unisono_api::status::PathSource;
use unisono_core::wire::PROBE_LEN;
use unisono_rdma::rate::{Rate, RateLimit, UD_OVERHEAD_BYTES, burst_gap_ns};
use unisono_rdma::sa::{self, PathRecord, PathService};
use unisono_rdma::verbs::{Description, LinkLayer, PathHints};

/// How to send to one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub source: PathSource,
    pub hints: PathHints,
    /// The least time between two packets.
    pub gap_ns: u64,
}

/// It outlives a port that is opened anew, so that the queries which follow are spread out.
pub struct Paths {
    settings: RdmaSettings,
    limit: RateLimit,
    /// The device, port and partition that `service` asks for.
    asking_from: Option<(String, u8, u16)>,
    /// The error says why nobody is asked.
    service: Result<PathService, String>,
    port_rate: Option<Rate>,
}

impl Paths {
    pub fn new(settings: &RdmaSettings) -> anyhow::Result<Self> {
        Ok(Self {
            limit: settings.rate_limit()?,
            settings: settings.clone(),
            asking_from: None,
            service: Err("no port is open".into()),
            port_rate: None,
        })
    }

    /// Forgets every path, since the port is new or has changed.
    pub fn port_opened(&mut self, port: &Description) {
        self.port_rate = port.rate;
        let from = (port.device.clone(), port.port, port.partition_key);
        let same_port = self.asking_from.replace(from.clone()) == Some(from);
        match &self.service {
            Ok(service) if same_port => service.invalidate(),
            _ => self.service = self.start_service(port),
        }
    }

    /// Has every path asked for again. The old records serve meanwhile.
    pub fn invalidate(&self) {
        self.service.iter().for_each(PathService::invalidate);
    }

    fn start_service(&self, port: &Description) -> Result<PathService, String> {
        if port.link_layer != LinkLayer::InfiniBand {
            return Err("RoCE has no subnet administrator".into());
        }
        if !self.settings.query_administrator {
            return Err("`rdma.query_administrator` is false".into());
        }
        let options = sa::Options {
            library: self.settings.umad_library.clone(),
            device: Some(port.device.clone()),
            port: Some(port.port),
            pkey: Some(port.partition_key),
        };
        PathService::start(options).map_err(|error| format!("cannot start a thread: {error}"))
    }

    /// The best that is known now. It never waits.
    pub fn to(&self, lid: u16) -> Path {
        let service = self.service.as_ref().ok();
        self.of(service.and_then(|service| service.lookup(lid)))
    }

    /// By a record, or else by the port's attributes.
    pub fn of(&self, record: Option<PathRecord>) -> Path {
        let unlimited = record.map(|record| record.rate).or(self.port_rate);
        let rate = unlimited.map(|rate| self.limit.apply(rate));
        // A limit only lowers a rate, so this gap is long enough for the real path too.
        let gap = |(port, path)| burst_gap_ns(port, path, PROBE_LEN as u32 + UD_OVERHEAD_BYTES);
        Path {
            source: record.map_or(PathSource::Port, |_| PathSource::Administrator),
            hints: PathHints {
                static_rate: rate.map(Rate::code),
                service_level: record.map(|record| record.service_level),
                // Code 1 is 256 bytes, and each further code doubles that.
                mtu: record.map(|record| (record.mtu / 128).max(2).ilog2() as u8),
                timeout_exponent: record.map(|record| record.rc_timeout()),
            },
            gap_ns: self.port_rate.zip(rate).map_or(0, gap),
        }
    }

    /// Why there is no record for `lid`, unless there is one or it is still awaited.
    pub fn failure(&self, lid: u16) -> Option<String> {
        match &self.service {
            Ok(service) => service.error(lid).map(|error| error.to_string()),
            Err(cause) => Some(cause.clone()),
        }
    }
}
