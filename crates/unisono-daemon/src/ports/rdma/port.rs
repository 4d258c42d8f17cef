//! One RDMA port, whose clock is followed through its link's flaps.

use std::os::fd::BorrowedFd;
use std::sync::mpsc::{Receiver, Sender};

use unisono_api::status::RdmaLinkStatus;
use unisono_core::HostId;
use unisono_core::link::Transmit;
use unisono_core::route::{Offer, PortId, RdmaOffer, Stamps};
use unisono_core::time::{Cpu, Time, nanos};
use unisono_core::wire::Batch;
use unisono_net::clock::Skew;
use unisono_rdma::verbs::Error;

use super::clock::AdapterClock;
use super::device::Device;
use super::paths::Paths;
use super::watcher::{Order, Update};
use crate::ports::port::{Ability, AdapterScale, Context, Notice, Port, PortEvent};

/// A clock that no session stamps on is read this many times less often, and only when the daemon wakes anyway.
const IDLE: i64 = 8;

pub struct Rdma {
    /// Tells this host's RDMA ports apart.
    number: u8,
    /// The device's name, and the port's number on that.
    name: (String, u8),
    /// The error says why the port cannot be used.
    device: Result<Device, String>,
    clock: Option<AdapterClock>,
    /// Whether programs may have had stamps from it.
    has_stamped: bool,
    rank: u8,
    paths: Paths,
    skew: Skew,
    updates: Receiver<Update>,
    orders: Sender<Order>,
}

impl Rdma {
    pub(super) fn new(
        (number, name): (u8, (String, u8)),
        paths: Paths,
        skew: Skew,
        (updates, orders): (Receiver<Update>, Sender<Order>),
    ) -> Self {
        Self {
            number,
            name,
            device: Err(String::new()),
            clock: None,
            has_stamped: false,
            rank: 0,
            paths,
            skew,
            updates,
            orders,
        }
    }

    pub(super) fn take(&mut self, update: Update) {
        match update {
            Update::Same => self.paths.invalidate(),
            Update::Down(error) => self.replace(Err(error.to_string())),
            Update::Lost => {
                self.clock = None;
                self.replace(Err(format!(
                    "{} has failed, and is being opened again",
                    self.name.0
                )));
            }
            Update::Up(endpoint, rank) => {
                let new = |clock| AdapterClock::new(clock, self.skew);
                self.clock = endpoint
                    .clock()
                    .map(|it| self.clock.take().unwrap_or_else(|| new(it)));
                self.has_stamped |= endpoint.describe().claimed_khz.is_some();
                self.rank = rank;
                self.paths.port_opened(endpoint.describe());
                self.replace(Ok(Device::new(self.number, *endpoint)));
            }
        }
    }

    fn replace(&mut self, device: Result<Device, String>) {
        if let Ok(old) = std::mem::replace(&mut self.device, device) {
            let _ = self.orders.send(Order::Close(old.into()));
        }
    }

    fn is_in_use(&self) -> bool {
        self.device.as_ref().is_ok_and(|it| !it.links.is_empty())
    }

    fn try_poll(&mut self, is_readable: bool, context: &mut Context<'_>) -> Result<(), Error> {
        if let Ok(device) = &mut self.device {
            device.poll(is_readable, self.clock.as_mut(), context)?;
        }
        let (host, is_in_use) = (context.system.host(), self.is_in_use());
        if let Some(clock) = self.clock.as_mut().filter(|it| host.now() >= it.next_read) {
            let settings = context.config.roster.settings();
            let interval = nanos(settings.adapter.read_interval);
            let idle = (IDLE * interval).min(settings.estimator.slice() / 2);
            let (during, value) = clock.read(host, if is_in_use { interval } else { idle })?;
            (context.emit)(PortEvent::ClockRead(self.number, during, value));
        }
        Ok(())
    }
}

impl Port for Rdma {
    fn id(&self) -> PortId {
        PortId::Rdma(self.number)
    }

    fn device(&self) -> Option<(&str, u8)> {
        Some((&self.name.0, self.name.1))
    }

    fn offer(&self, offer: &mut Offer) {
        let endpoint = self.device.as_ref().ok().map(|it| &it.endpoint);
        offer.rdma[usize::from(self.number)] = Some(RdmaOffer {
            address: endpoint.map(|it| it.address()),
            tick_ns: self.clock.as_ref().map(AdapterClock::tick_ns),
            flows: endpoint.map_or(1, |it| it.flows()),
            rank: self.rank,
        });
    }

    fn poll(&mut self, is_readable: bool, context: &mut Context<'_>) {
        if let Err(error) = self.try_poll(is_readable, context) {
            let message = format_args!("{} has failed: {error}", self.name.0);
            context.warnings.warn("device", None, message);
            self.take(Update::Lost);
            let _ = self.orders.send(Order::Reopen(self.number));
            (context.emit)(PortEvent::Closed);
        }
    }

    fn send(&mut self, transmit: Transmit, batch: &Batch, context: &mut Context<'_>) {
        if let Ok(device) = &mut self.device
            && let Err(error) = device.send(transmit, batch, &self.paths, context)
        {
            let name = context.config.roster.name(transmit.to);
            let message = format_args!("cannot send to {name} over RDMA: {error}");
            context.warnings.warn("rdma", Some(transmit.to), message);
        }
    }

    fn notify(&mut self, notice: Notice, context: &mut Context<'_>) {
        while matches!(notice, Notice::Refreshed)
            && let Ok(update) = self.updates.try_recv()
        {
            let is_lost = matches!(update, Update::Lost);
            self.take(update);
            if is_lost {
                (context.emit)(PortEvent::Closed);
            }
        }
        if let Ok(device) = &mut self.device {
            device.notify(notice, &self.paths, context);
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.device.as_ref().ok().map(|device| device.endpoint.fd())
    }

    fn wake_up(&self) -> Time<Cpu> {
        let clock = self.clock.as_ref().filter(|_| self.is_in_use());
        clock.map_or(Time::MAX, |clock| clock.next_read)
    }

    fn ability(&self) -> Result<Ability<'_>, &str> {
        let device = self.device.as_ref().map_err(String::as_str)?;
        Ok(Ability {
            stamps: (self.clock.as_ref()).map_or(Stamps::User, |_| Stamps::Hardware),
            reason: device.endpoint.describe().no_clock_reason.as_deref(),
        })
    }

    fn link_status(&self, peer: HostId) -> Option<RdmaLinkStatus> {
        let link = self.device.as_ref().ok()?.links.get(&peer)?;
        Some(link.status(&self.paths))
    }

    fn adapter(&mut self) -> Option<AdapterScale<'_>> {
        self.has_stamped.then(|| AdapterScale {
            port: self.number,
            device: &self.name.0,
            scale: self.clock.as_mut().and_then(AdapterClock::scale),
        })
    }
}
