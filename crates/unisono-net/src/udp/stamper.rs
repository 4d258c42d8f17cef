//! Chooses among hardware, kernel and user stamps, and uses one kind at a time.

use std::collections::HashMap;
use std::net::SocketAddr;

use socket2::Socket;
use unisono_core::route::Stamps;
use unisono_core::time::{Cpu, SECOND, Time};
use unisono_core::wire::{Header, Kind};
use unisono_core::{HostId, LocalStamp};

use super::batch::{Ancillary, Datagram};
use super::socket_options::{HARDWARE_FLAGS, KERNEL_FLAGS, set_timestamping};
use crate::ptp::{Direction, Hardware, Hints, Origin};
use crate::system::SystemClock;

/// If this many probes bring back not one transmit stamp, the driver gives none.
const PROBES_UNTIL_FALLBACK: u32 = 256;
/// If this many in a row to one peer bring none, its route gives none, as through macvlan.
const PROBES_UNTIL_UNSTAMPED: u32 = 64;
/// The wait after the kernel has refused a set of flags.
const RETRY: i64 = 10 * SECOND;

#[derive(Debug)]
pub struct Stamper {
    ipv6: bool,
    best: Stamps,
    stamps: Stamps,
    hardware: Option<Hardware>,
    /// The socket's flags.
    flags: u32,
    /// Why the flags are not the wanted ones, and when to ask again.
    refusal: Option<(String, Time<Cpu>)>,
    /// Probes that asked for a kernel stamp, until the first one comes.
    unstamped: Option<u32>,
    /// The same for each peer, since its last one.
    unstamped_to: HashMap<HostId, u32>,
}

impl Stamper {
    pub fn start(socket: &Socket, ipv6: bool, best: Stamps, hints: Hints) -> Self {
        let mut stamper = Self {
            ipv6,
            best,
            stamps: Stamps::User,
            hardware: (best == Stamps::Hardware).then(|| Hardware::start(hints)),
            flags: 0,
            refusal: None,
            unstamped: Some(0),
            unstamped_to: HashMap::new(),
        };
        stamper.choose(socket, Time::MIN);
        stamper
    }

    pub fn stamps(&self) -> Stamps {
        self.stamps
    }

    /// The `SO_TIMESTAMPING` flags that every socket of the port should have.
    pub fn flags(&self) -> u32 {
        self.flags
    }

    /// How many transmit stamps a packet asks for.
    pub fn stamps_per_packet(&self) -> usize {
        let kinds = [KERNEL_FLAGS, HARDWARE_FLAGS].into_iter();
        kinds.filter(|kind| self.flags & kind != 0).count()
    }

    pub fn reason(&self) -> Option<&str> {
        match (&self.refusal, self.stamps) {
            (Some((refusal, _)), _) => Some(refusal),
            _ if self.best == Stamps::User => Some("the configuration asks for user stamps"),
            (_, Stamps::User) => Some(
                "the kernel returns no transmit stamps; check the driver and net.core.tstamp_allow_data",
            ),
            _ => self.hardware.as_ref().map(Hardware::reason),
        }
    }

    /// Whether the kernel stamps probes, but not those that leave for `peer`.
    pub fn is_unstamped(&self, peer: HostId) -> bool {
        let probes = self.unstamped_to.get(&peer);
        self.stamps == Stamps::Kernel && probes >= Some(&PROBES_UNTIL_UNSTAMPED)
    }

    pub fn forget(&mut self, peer: HostId) {
        self.unstamped_to.remove(&peer);
    }

    pub fn take_step(&mut self) -> Option<i64> {
        self.hardware.as_mut()?.take_step()
    }

    pub fn note_sent<'a>(
        &mut self,
        to: SocketAddr,
        packets: impl Iterator<Item = &'a [u8]>,
        now: Time<Cpu>,
    ) {
        if let Some(hardware) = &mut self.hardware {
            hardware.note_peer(to);
        }
        for header in packets.filter_map(probe) {
            if self.stamps == Stamps::Kernel {
                self.unstamped = self.unstamped.map(|probes| probes.saturating_add(1));
                let probes = self.unstamped_to.entry(header.recipient).or_default();
                *probes = probes.saturating_add(1);
            }
            if let Some(hardware) = self.hardware.as_mut().filter(|it| it.is_ready()) {
                (hardware.monitor).probe(header.recipient, Direction::Transmit, now);
            }
        }
    }

    /// Reads the clocks that the stamps of these datagrams are on.
    pub fn follow<'a>(
        &mut self,
        system: &mut SystemClock,
        mut datagrams: impl Iterator<Item = &'a Datagram> + Clone,
    ) {
        if datagrams.clone().next().is_some() {
            system.read();
        }
        if let Some(hardware) = &mut self.hardware {
            let have_stamps = datagrams.any(|datagram| datagram.ancillary.hardware_stamp.is_some());
            hardware.follow(system, have_stamps);
        }
    }

    pub fn of_sent(
        &mut self,
        header: &Header,
        ancillary: Ancillary,
        system: &SystemClock,
    ) -> Option<LocalStamp> {
        if ancillary.kernel_stamp.is_some() {
            self.unstamped = None;
            self.unstamped_to.insert(header.recipient, 0);
        }
        let from_hardware = self.hardware.as_mut().and_then(|hardware| {
            let port = ancillary.interface;
            let stamp = hardware.place(ancillary.hardware_stamp?, Origin::Sent { port })?;
            (hardware.monitor).stamp(header.recipient, Direction::Transmit, system.last().0);
            Some(stamp)
        });
        match self.stamps {
            Stamps::Hardware => from_hardware,
            Stamps::Kernel => system.place(ancillary.kernel_stamp?),
            Stamps::User => None,
        }
    }

    pub fn of_received(
        &mut self,
        datagram: &Datagram,
        polled: LocalStamp,
        system: &SystemClock,
    ) -> Option<LocalStamp> {
        let (ancillary, hardware) = (datagram.ancillary, self.hardware.as_mut());
        let from_hardware = hardware.filter(|it| it.is_ready()).and_then(|hardware| {
            let (peer, now) = (probe(datagram.bytes())?.sender, system.last().0);
            hardware.monitor.probe(peer, Direction::Receive, now);
            let origin = Origin::Received {
                interface: ancillary.interface,
                port: ancillary.receiving_port,
            };
            let stamp = hardware.place(ancillary.hardware_stamp?, origin)?;
            hardware.monitor.stamp(peer, Direction::Receive, now);
            Some(stamp)
        });
        match self.stamps {
            Stamps::Hardware => from_hardware,
            Stamps::Kernel => system.place(ancillary.kernel_stamp?),
            Stamps::User => Some(polled),
        }
    }

    /// Moves to the best stamps that work now.
    pub fn review(&mut self, socket: &Socket, now: Time<Cpu>) {
        if let Some(hardware) = &mut self.hardware {
            hardware.review(now);
        }
        self.choose(socket, now);
    }

    fn choose(&mut self, socket: &Socket, now: Time<Cpu>) {
        // Better stamps than those in use are still asked for, to see when they come.
        let wanted = match &self.hardware {
            _ if self.best == Stamps::User => 0,
            Some(hardware) if hardware.is_in_use() => HARDWARE_FLAGS,
            Some(hardware) if hardware.is_ready() => HARDWARE_FLAGS | KERNEL_FLAGS,
            _ => KERNEL_FLAGS,
        };
        if wanted == self.flags {
            self.refusal = None;
        } else if self.refusal.as_ref().is_none_or(|&(_, due)| now >= due) {
            let set = |flags| set_timestamping(socket, self.ipv6, flags);
            (self.flags, self.refusal) = (wanted, None);
            if let Err(error) = set(wanted) {
                let refusal = format!("the kernel refuses timestamps: {error}");
                self.refusal = Some((refusal, now + RETRY));
                self.flags = set(KERNEL_FLAGS).map_or(0, |()| KERNEL_FLAGS);
            }
        }
        let kernel_works = self.flags & KERNEL_FLAGS != 0
            && (self.unstamped).is_none_or(|probes| probes < PROBES_UNTIL_FALLBACK);
        self.stamps = match (self.flags, kernel_works) {
            (HARDWARE_FLAGS, _) => Stamps::Hardware,
            (_, true) => Stamps::Kernel,
            (_, false) => Stamps::User,
        };
    }
}

/// The unchecked header of a probe. Hellos and telemetry are no probes, and need no stamps.
pub fn probe(packet: &[u8]) -> Option<Header> {
    Header::of_own(packet).filter(|header| header.kind == Kind::PROBE)
}
