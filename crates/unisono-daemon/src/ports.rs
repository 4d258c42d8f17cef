//! Chooses and opens this host's ports, and keeps the RDMA one open through link flaps.

use std::fmt::Display;

use anyhow::{Context, Result, bail, ensure};
use unisono_api::config::{Config, TransportChoice};
use unisono_core::route::{Offer, Stamps};
use unisono_core::settings::Mode;
use unisono_core::time::{Cpu, SECOND, Time};
use unisono_net::clock::Skew;
use unisono_rdma::verbs::{Error, LARGEST_ROOM, Options};

use super::rdma::{Paths, Rdma};
use super::udp::Udp;

/// How long a lost RDMA port rests between attempts to open it.
const REOPEN: i64 = SECOND;

#[derive(Debug)]
pub struct Ports {
    pub udp: Udp,
    pub rdma: Option<Rdma>,
    /// Why there is no RDMA port.
    pub rdma_absence: String,
    pub choice: TransportChoice,
    pub paths: Paths,
    options: Options,
    /// How many reliable connections the RDMA port must hold.
    connections: usize,
    skew: Skew,
    reopen_at: Option<Time<Cpu>>,
}

/// Which RDMA port the host at `place` takes.
pub fn verbs_options(config: &Config, place: usize) -> Options {
    let own_addresses = config.hosts[place].address.look_up().unwrap_or_default();
    Options {
        library: config.rdma.verbs_library.clone(),
        device: config
            .network
            .device
            .clone()
            .filter(|name| !unisono_net::udp::interface_exists(name)),
        port: config.rdma.port,
        gid_index: config.rdma.gid_index,
        ip: own_addresses
            .iter()
            .map(|address| address.ip())
            .find(|ip| !ip.is_loopback()),
        hardware_timestamps: config.network.timestamps == Stamps::Hardware,
        service_level: config.rdma.service_level,
        partition_key: config.rdma.partition_key,
        traffic_class: config.rdma.traffic_class,
    }
}

impl Ports {
    pub fn open(config: &Config, place: usize, skew: Skew) -> Result<Self> {
        let ports = Self::open_any(config, place, skew)?;
        let mode = config.roster.settings().probes.mode;
        let no_stamps = match &ports.rdma {
            Some(rdma) => rdma.describe().no_clock_reason.as_ref(),
            None => Some(&ports.rdma_absence),
        };
        if let Some(cause) = no_stamps.filter(|_| mode != Mode::TwoWay) {
            bail!(
                "`probes.mode` is {mode}, which needs hardware stamps on RDMA; mend that, or use two-way: {cause}"
            );
        }
        Ok(ports)
    }

    fn open_any(config: &Config, place: usize, skew: Skew) -> Result<Self> {
        let connections = connections(config, place)?;
        let (choice, device) = (config.network.transport, config.network.device.clone());
        let interface = device
            .clone()
            .filter(|name| unisono_net::udp::interface_exists(name));
        if let Some(name) = device.as_ref().filter(|_| choice == TransportChoice::Udp) {
            ensure!(
                interface.is_some(),
                "there is no network interface called {name:?}; `ip link` lists them"
            );
        }

        let options = verbs_options(config, place);
        let udp = Udp::open(config, place, interface)?;
        let rdma_absence = "the transport is set to udp".into();
        let mut ports = Self {
            udp,
            rdma: None,
            rdma_absence,
            choice,
            paths: Paths::new(&config.rdma)?,
            options,
            connections,
            skew,
            reopen_at: None,
        };
        if choice == TransportChoice::Udp {
            return Ok(ports);
        }
        match (ports.open_rdma(), &ports.options.device) {
            (Ok(()), _) => {}
            (Err(error), Some(name)) => {
                return Err(error).with_context(|| format!("cannot use the device {name:?}"));
            }
            (Err(error), None) if choice == TransportChoice::Rdma => {
                return Err(error).context("cannot use RDMA");
            }
            (Err(error), None) => {
                // A port that is merely down, or waits for a subnet manager, may come up later.
                ports.reopen_at =
                    matches!(error, Error::PortDown { .. } | Error::PortInactive { .. })
                        .then_some(Time::MIN);
                ports.rdma_absence = error.to_string();
            }
        }
        Ok(ports)
    }

    fn open_rdma(&mut self) -> Result<(), Error> {
        let rdma = Rdma::open(&self.options, self.connections, self.skew)?;
        self.paths.port_opened(rdma.describe());
        (self.rdma, self.reopen_at) = (Some(rdma), None);
        Ok(())
    }

    pub fn offer(&self) -> Offer {
        Offer {
            udp: (self.choice != TransportChoice::Rdma).then(|| self.udp.port.stamps()),
            rdma: self.rdma.as_ref().map(Rdma::offer),
        }
    }

    /// Closes the RDMA port, to be opened again shortly.
    pub fn lose_rdma(&mut self, cause: impl Display) {
        self.rdma_absence = cause.to_string();
        (self.rdma, self.reopen_at) = (None, Some(Time::MIN));
    }

    pub fn reopen_rdma(&mut self, now: Time<Cpu>) {
        if self.reopen_at.is_some_and(|due| due <= now)
            && let Err(error) = self.open_rdma()
        {
            (self.rdma_absence, self.reopen_at) = (error.to_string(), Some(now + REOPEN));
        }
    }
}

/// The most reliable connections that the host at `place` can need: one for each of its links.
fn connections(config: &Config, place: usize) -> Result<usize> {
    let roster = &config.roster;
    let mode = roster.settings().probes.mode;
    if mode == Mode::TwoWay {
        return Ok(0);
    }
    let seats = roster.layout().seats();
    let follows = |one: usize, other| {
        let seat = &seats[one];
        [seat.parent, seat.backup].contains(&Some(other)) || seat.neighbors.contains(&other)
    };
    let linked = |&other: &usize| follows(place, other) || follows(other, place);
    let links = (0..seats.len()).filter(linked).count();
    ensure!(
        links <= LARGEST_ROOM,
        "`probes.mode` is {mode}, which serves at most {LARGEST_ROOM} links a host, and this host has {links}; use two-way, or a layout with fewer children"
    );
    Ok(links)
}
