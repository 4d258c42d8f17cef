//! The RDMA port, which is opened again after each link flap.

mod clock;
mod device;
mod handles;
mod link;
mod paths;

use std::os::fd::BorrowedFd;

use anyhow::{Context as _, Result, bail, ensure};
use unisono_api::config::hosts::Host;
use unisono_api::config::{Config, TransportChoice};
use unisono_api::status::RdmaLinkStatus;
use unisono_core::HostId;
use unisono_core::link::Transmit;
use unisono_core::route::{Offer, PortId, Stamps};
use unisono_core::settings::Mode;
use unisono_core::time::{Adapter, Cpu, SECOND, Time};
use unisono_core::wire::Batch;
use unisono_net::clock::{Skew, TickScale};
use unisono_net::udp::interface_exists;
use unisono_rdma::verbs::{Error, LARGEST_ROOM, Options};

use self::device::Device;
use self::paths::Paths;
use super::port::{Ability, Context, Notice, Port, PortEvent};

/// The wait between two attempts to open a lost port.
const REOPEN: i64 = SECOND;

pub struct Rdma {
    /// Tells this host's RDMA ports apart.
    number: u8,
    /// The error says why there is none.
    device: Result<Device, String>,
    paths: Paths,
    options: Options,
    /// How many reliable connections the device must hold.
    connections: usize,
    skew: Skew,
    reopen_at: Option<Time<Cpu>>,
}

/// Which RDMA port the host `own` takes.
pub fn verbs_options(config: &Config, own: &Host) -> Options {
    let own_addresses = own.address.look_up().unwrap_or_default();
    let mut own_ips = own_addresses.iter().map(|address| address.ip());
    Options {
        library: config.rdma.verbs_library.clone(),
        device: (config.network.device.clone()).filter(|name| !interface_exists(name)),
        port: config.rdma.port,
        gid_index: config.rdma.gid_index,
        ip: own_ips.find(|ip| !ip.is_loopback()),
        hardware_timestamps: config.network.timestamps == Stamps::Hardware,
        service_level: config.rdma.service_level,
        partition_key: config.rdma.partition_key,
        traffic_class: config.rdma.traffic_class,
    }
}

impl Rdma {
    /// Having no device is an error only if the configuration depends on one.
    pub fn open(number: u8, config: &Config, own: &Host, skew: Skew) -> Result<Self> {
        let mut port = Self {
            number,
            device: Err("the transport is set to udp".into()),
            connections: connections(config, own.id())?,
            paths: Paths::new(&config.rdma)?,
            options: verbs_options(config, own),
            skew,
            reopen_at: None,
        };
        let choice = config.network.transport;
        if choice != TransportChoice::Udp
            && let Err(error) = port.open_device()
        {
            if let Some(name) = &port.options.device {
                return Err(error).with_context(|| format!("cannot use the device {name:?}"));
            } else if choice == TransportChoice::Rdma {
                return Err(error).context("cannot use RDMA");
            }
            // A port that is merely down, or waits for a subnet manager, may come up later.
            let may_come_up = matches!(error, Error::PortDown { .. } | Error::PortInactive { .. });
            port.reopen_at = may_come_up.then_some(Time::MIN);
            port.device = Err(error.to_string());
        }
        let mode = config.roster.settings().probes.mode;
        let no_stamps = port.ability().map_or_else(Some, |ability| ability.reason);
        if let Some(cause) = no_stamps.filter(|_| mode != Mode::TwoWay) {
            bail!(
                "`probes.mode` is {mode}, which needs hardware stamps on RDMA; mend that, or use two-way: {cause}"
            );
        }
        Ok(port)
    }

    fn open_device(&mut self) -> Result<(), Error> {
        let device = Device::open(self.number, &self.options, self.connections, self.skew)?;
        self.paths.port_opened(device.endpoint.describe());
        (self.device, self.reopen_at) = (Ok(device), None);
        Ok(())
    }
}

impl Port for Rdma {
    fn id(&self) -> PortId {
        PortId::Rdma(self.number)
    }

    fn offer(&self, offer: &mut Offer) {
        offer.rdma = self.device.as_ref().ok().map(Device::offer);
    }

    fn poll(&mut self, context: &mut Context<'_>) {
        let cause = match self.device.as_mut().map(|device| device.poll(context)) {
            Ok(Ok(true)) => "the port changed, and is being opened again".into(),
            Ok(Err(error)) => error.to_string(),
            _ => return,
        };
        (self.device, self.reopen_at) = (Err(cause), Some(Time::MIN));
        (context.emit)(PortEvent::Closed);
    }

    fn send(&mut self, transmit: Transmit, batch: &Batch, context: &mut Context<'_>) {
        if let Ok(device) = &mut self.device
            && let Err(error) = device.send(transmit, batch, context)
        {
            let name = context.config.roster.name(transmit.to);
            let message = format_args!("cannot send to {name} over RDMA: {error}");
            context.warnings.warn("rdma", Some(transmit.to), message);
        }
    }

    fn notify(&mut self, notice: Notice, context: &mut Context<'_>) {
        let now = context.system.host().now();
        if matches!(notice, Notice::Refreshed)
            && self.reopen_at.is_some_and(|due| due <= now)
            && let Err(error) = self.open_device()
        {
            (self.device, self.reopen_at) = (Err(error.to_string()), Some(now + REOPEN));
        }
        if let Ok(device) = &mut self.device {
            device.notify(notice, &self.paths, context);
        }
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        let device = self.device.as_ref();
        device.map_or([None; 2], |device| device.endpoint.fds().map(Some))
    }

    fn wake_up(&self) -> Time<Cpu> {
        let clock = self.device.as_ref().ok().and_then(|it| it.clock.as_ref());
        clock.map_or(Time::MAX, |clock| clock.next_read)
    }

    fn ability(&self) -> Result<Ability<'_>, &str> {
        let device = self.device.as_ref().map_err(String::as_str)?;
        let port = device.endpoint.describe();
        Ok(Ability {
            device: Some((&port.device, port.port)),
            stamps: (device.clock.as_ref()).map_or(Stamps::User, |_| Stamps::Hardware),
            reason: port.no_clock_reason.as_deref(),
        })
    }

    fn link_status(&self, peer: HostId) -> Option<RdmaLinkStatus> {
        let link = self.device.as_ref().ok()?.links.get(&peer)?;
        Some(link.status(&self.paths))
    }

    fn adapter_scale(&mut self) -> Option<(TickScale<Adapter>, u64)> {
        self.device.as_mut().ok()?.clock.as_mut()?.scale()
    }
}

/// The most reliable connections that `own` can need: one for each of its links.
fn connections(config: &Config, own: HostId) -> Result<usize> {
    let mode = config.roster.settings().probes.mode;
    if mode == Mode::TwoWay {
        return Ok(0);
    }
    // Nobody knows yet who will follow it.
    if config.roster.is_open() {
        return Ok(LARGEST_ROOM);
    }
    let members = config.roster.members().iter();
    let links = members.filter(|it| config.are_linked(own, it.id)).count();
    ensure!(
        links <= LARGEST_ROOM,
        "`probes.mode` is {mode}, which serves at most {LARGEST_ROOM} links a host, and this host has {links}; use two-way, or a layout with fewer children"
    );
    Ok(links)
}
