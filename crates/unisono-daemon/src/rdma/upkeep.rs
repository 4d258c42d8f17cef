//! Keeps the RDMA links in step with the node's sessions and with the fabric, and accounts for them.

use unisono_api::status::{PathSource, RdmaLinkStatus};
use unisono_core::roster::HostId;
use unisono_core::route::{RDMA_ADDRESS_LEN, RELIABLE_ENDPOINT_LEN};
use unisono_rdma::rate::Rate;

use super::link::Link;
use crate::Daemon;

impl Daemon {
    /// Prepares for a session, which has an `address` if it runs over RDMA.
    pub(crate) fn begin_rdma_session(
        &mut self,
        peer: HostId,
        address: Option<[u8; RDMA_ADDRESS_LEN]>,
        reliable: bool,
    ) {
        let name = self.config.roster.name(peer);
        let (Some(rdma), paths) = (&mut self.ports.rdma, &self.ports.paths) else {
            return;
        };
        let known = rdma.links.remove(&peer);
        let Some(address) = address else { return };
        let known = known.filter(|link| link.address == address);
        match known.map_or_else(|| Link::new(address, paths), Ok) {
            Ok(mut link) => {
                if let Some(end) = link.begin_session(&mut rdma.endpoint, reliable) {
                    self.node.set_reliable_endpoint(peer, end);
                }
                link.follow_path(&mut rdma.endpoint, paths, self.clock.now());
                rdma.links.insert(peer, link);
            }
            Err(error) => {
                let message = format_args!("cannot reach {name} over RDMA: {error}");
                self.warnings.warn("connect", Some(peer), message);
            }
        }
    }

    pub(crate) fn join_reliable(&mut self, peer: HostId, end: [u8; RELIABLE_ENDPOINT_LEN]) {
        if let Some(rdma) = &mut self.ports.rdma
            && let Some(link) = rdma.links.get_mut(&peer)
        {
            link.take_peer_end(end);
            link.follow_path(&mut rdma.endpoint, &self.ports.paths, self.clock.now());
        }
    }

    /// Takes up new path records, replaces failed connections, and logs what is new.
    pub(crate) fn tend_rdma(&mut self) {
        let (Some(rdma), paths) = (&mut self.ports.rdma, &self.ports.paths) else {
            return;
        };
        let now = self.clock.now();
        let mut say_once = |news: String| {
            if !rdma.logged.contains(&news) {
                tracing::info!("{news}");
                rdma.logged.insert(news);
            }
        };
        for (&peer, link) in &mut rdma.links {
            link.follow_path(&mut rdma.endpoint, paths, now);
            if link.take_restart(now) {
                self.node.restart_session(peer, now);
            }
            if let Some(trouble) = &link.trouble {
                let name = self.config.roster.name(peer);
                let message = format_args!("cannot reach {name} over RDMA: {trouble}");
                self.warnings.warn("connect", Some(peer), message);
            }
            let (source, failure) = (link.path.source, paths.failure(link.lid));
            if source == PathSource::Administrator || failure.is_some() {
                say_once(format!(
                    "paths come {}",
                    source.describe(failure.as_deref())
                ));
            }
            if let Some(rate) = refused_rate(link).map(Rate::from_code) {
                say_once(format!(
                    "the driver refuses the rate {rate}, so handles carry none; `rdma.max_rate_enum` selects an older code"
                ));
            }
        }
    }

    pub(crate) fn rdma_status(&self, peer: HostId) -> Option<RdmaLinkStatus> {
        let link = self.ports.rdma.as_ref()?.links.get(&peer)?;
        let path_reason = (link.path.source == PathSource::Port).then(|| {
            let failure = self.ports.paths.failure(link.lid);
            failure.unwrap_or_else(|| "waiting for the subnet administrator".into())
        });
        let compensation = self.node.measured_compensation(peer);
        Some(RdmaLinkStatus {
            mode: self.node.mode(peer),
            path_source: link.path.source,
            path_reason,
            static_rate: link.handle.as_ref().and_then(|made| made.0.static_rate()),
            refused_rate: refused_rate(link),
            burst_gap_ns: link.path.gap_ns,
            measured_rc_compensation_ns: compensation.map(|nanos| nanos.round() as i64),
            problem: link.trouble.clone(),
        })
    }
}

fn refused_rate(link: &Link) -> Option<u8> {
    let (handle, hints) = link.handle.as_ref()?;
    hints.static_rate.filter(|_| handle.static_rate().is_none())
}
