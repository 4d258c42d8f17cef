//! Starts the watcher, and makes a port of each that it finds.

use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::{Context as _, Result, bail, ensure};
use unisono_api::config::hosts::Host;
use unisono_api::config::{Config, RdmaSettings, TransportChoice};
use unisono_core::HostId;
use unisono_core::route::Stamps;
use unisono_core::settings::Mode;
use unisono_net::clock::Skew;
use unisono_net::udp::interface_exists;
use unisono_rdma::verbs::{Error, LARGEST_ROOM, Options, device_exists};

use super::paths::Paths;
use super::port::Rdma;
use super::watcher::{Order, Update, Watched, Watcher};
use crate::thread::spawn;

/// The network interface that `network.device` names, if it names no RDMA device. udev gives an
/// InfiniBand device and its IPoIB interface the same name.
pub fn named_interface(config: &Config) -> Option<String> {
    let is_rdma = |name| {
        config.network.transport != TransportChoice::Udp
            && device_exists(&config.rdma.verbs_library, name)
    };
    let name = config.network.device.as_ref()?;
    (interface_exists(name) && !is_rdma(name)).then(|| name.clone())
}

/// Which RDMA ports the host `own` takes.
pub fn verbs_options(config: &Config, own: Option<&Host>) -> Options {
    let own_addresses = own.and_then(|it| it.address.look_up().ok());
    let mut own_ips = own_addresses.iter().flatten().map(|address| address.ip());
    Options {
        library: config.rdma.verbs_library.clone(),
        device: (config.network.device.clone()).filter(|_| named_interface(config).is_none()),
        port: config.rdma.port,
        gid_index: config.rdma.gid_index,
        ip: own_ips.find(|ip| !ip.is_loopback()),
        hardware_timestamps: config.network.timestamps == Stamps::Hardware,
        service_level: config.rdma.service_level,
        partition_key: config.rdma.partition_key,
        traffic_class: config.rdma.traffic_class,
    }
}

/// Whether a port with this error may yet come up by itself, as while the host boots.
fn may_come_up(error: &Error) -> bool {
    matches!(
        error,
        Error::PortDown { .. } | Error::PortInactive { .. } | Error::NoGid { .. }
    )
}

pub struct Finder {
    found: Receiver<Rdma>,
    orders: Sender<Order>,
    /// Why there was no port at the start.
    pub trouble: String,
}

/// Passes each update to its port, which the first one makes.
struct Dispatch {
    ports: Vec<(u8, Sender<Update>)>,
    found: Sender<Rdma>,
    settings: RdmaSettings,
    skew: Skew,
}

impl Dispatch {
    fn pass(&mut self, watched: &Watched, number: u8, update: Update, orders: &Sender<Order>) {
        if let Some((_, port)) = self.ports.iter().find(|it| it.0 == number) {
            let _ = port.send(update);
        } else if let Ok(paths) = Paths::new(&self.settings) {
            let (sender, updates) = channel();
            self.ports.push((number, sender));
            let name = (watched.device.clone(), watched.port);
            let mut port = Rdma::new((number, name), paths, self.skew, (updates, orders.clone()));
            port.take(update);
            let _ = self.found.send(port);
        }
    }
}

impl Finder {
    /// Having no port is an error only if the configuration depends on one, and none may come up.
    pub fn start(config: &Config, own: &Host, skew: Skew) -> Result<Self> {
        let (options, choice) = (verbs_options(config, Some(own)), config.network.transport);
        let mut watcher = Watcher::new(options.clone(), connections(config, own.id())?);
        let searched = (choice != TransportChoice::Udp).then(|| watcher.search());
        let updates = watcher.examine(true);
        let errors = updates.iter().map(|(_, update)| match update {
            Update::Down(error) if !may_come_up(error) => Some(error),
            _ => None,
        });
        let errors = errors.collect::<Option<Vec<_>>>();
        let refusal =
            errors.and_then(|all| all.first().copied().or(searched.as_ref()?.as_ref().err()));
        match (refusal, &options.device) {
            (
                Some(
                    error @ (Error::NoDevice
                    | Error::NoLibrary { .. }
                    | Error::UnknownDevice { .. }),
                ),
                Some(name),
            ) => {
                bail!(
                    "cannot use the device {name:?}: it is no network interface (`ip link` lists those), and {error}"
                )
            }
            (Some(error), Some(name)) => bail!("cannot use the device {name:?}: {error}"),
            (Some(error), _) if choice == TransportChoice::Rdma => {
                bail!("cannot use RDMA: {error}")
            }
            _ => {}
        }
        let trouble = refusal.map_or("the transport is set to udp".into(), Error::to_string);
        check_mode(config, &watcher, &updates, &trouble)?;

        let ((found_sender, found), (orders, taken)) = (channel(), channel());
        let mut dispatch = Dispatch {
            ports: Vec::new(),
            found: found_sender,
            settings: config.rdma.clone(),
            skew,
        };
        for (number, update) in updates {
            dispatch.pass(&watcher.ports[usize::from(number)], number, update, &orders);
        }
        if !matches!(searched, None | Some(Err(Error::NoLibrary { .. }))) {
            let own_orders = orders.clone();
            let report = move |watched: &_, number, update| {
                dispatch.pass(watched, number, update, &own_orders)
            };
            spawn("unisono-ports", move || watcher.run(&taken, report))
                .context("cannot start a thread")?;
        }
        Ok(Self {
            found,
            orders,
            trouble,
        })
    }

    /// A port that is new.
    pub fn next(&self) -> Option<Rdma> {
        self.found.try_recv().ok()
    }
}

impl Drop for Finder {
    fn drop(&mut self) {
        let _ = self.orders.send(Order::Stop);
    }
}

/// Refuses a mode that needs hardware stamps, if no port has them or may get them.
fn check_mode(
    config: &Config,
    watcher: &Watcher,
    updates: &[(u8, Update)],
    trouble: &str,
) -> Result<()> {
    let causes = updates.iter().map(|(number, update)| match update {
        Update::Up(endpoint, _) => endpoint.describe().no_clock_reason.as_deref(),
        _ => watcher.ports[usize::from(*number)]
            .open
            .as_ref()?
            .no_clock_reason(),
    });
    let mode = config.roster.settings().probes.mode;
    match causes.collect::<Option<Vec<_>>>() {
        Some(causes) if mode != Mode::TwoWay => bail!(
            "`probes.mode` is {mode}, which needs hardware stamps on RDMA; mend that, or use two-way: {}",
            causes.first().unwrap_or(&trouble)
        ),
        _ => Ok(()),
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
