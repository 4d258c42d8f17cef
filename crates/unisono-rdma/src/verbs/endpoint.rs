//! One port's datagram queue pair, reliable connections and clock.

use std::collections::BTreeMap;
use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, Weak};

use super::clock_check::{self, Verdict};
use super::completion_queue::CompletionQueue;
use super::error::in_range;
use super::library::Zeroed;
use super::port::Port;
use super::queue_pair::{QUEUE_KEY, QueuePair, Shape, tag_of};
use super::reliable::{self, LARGEST_ROOM, MAX_RELIABLE, RELIABLE_ENDPOINT_LEN};
use super::sys::*;
use super::{
    ADDRESS_LEN, Address, ClockSpec, Completion, Connector, Error, LinkLayer, Options, PathHints,
    Peer, Reliable,
};
use crate::rate::Rate;

/// After a stall every peer's burst is due at once, so the send queue holds 8 packets for each of
/// 96 peers. The receive queue holds what 32 children send in 32 ms, at 1,000 packets a second.
const DATAGRAMS: Shape = Shape {
    kind: IBV_QPT_UD,
    sends: 768,
    receives: 1024,
};
const DATAGRAM_TAG: u64 = 0;

/// The port that an endpoint runs on, as it was at opening.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    /// The device's name.
    pub device: String,
    /// The port's number, from 1.
    pub port: u8,
    /// The kind of fabric.
    pub link_layer: LinkLayer,
    /// The port's local identifier; 0 on RoCE.
    pub lid: u16,
    /// The global identifier that packets are sent from.
    pub gid: [u8; 16],
    /// Its index in the port's table.
    pub gid_index: u8,
    /// The partition key, with its membership bit.
    pub partition_key: u16,
    /// The link's rate, if it is a known one. XDR shows as NDR.
    pub rate: Option<Rate>,
    /// The frequency that the adapter claims for its clock.
    pub claimed_khz: Option<u64>,
    /// The frequency that a brief check against the host's raw clock found.
    pub measured_khz: Option<u64>,
    /// Why completions carry no stamps, if they do not.
    pub no_clock_reason: Option<String>,
}

/// An open port, to send from and receive at.
pub struct Endpoint {
    datagrams: QueuePair,
    /// The reliable queue pairs, by their tags.
    connections: BTreeMap<u64, Weak<Mutex<QueuePair>>>,
    room: usize,
    completions: Arc<CompletionQueue>,
    local: Connector,
    clock: Option<ClockSpec>,
    description: Description,
}

impl Endpoint {
    /// Opens a port. Checking its clock takes 10 ms, or up to 310 ms where the clock is slow to read.
    pub fn open(options: &Options) -> Result<Self, Error> {
        Self::open_with_room(options, MAX_RELIABLE)
    }

    /// Opens a port that can hold `room` reliable connections, or [`LARGEST_ROOM`] if that is fewer.
    pub fn open_with_room(options: &Options, room: usize) -> Result<Self, Error> {
        let room = room.min(LARGEST_ROOM);
        let service_level = in_range("the service level", options.service_level, 0, 15)?;
        let port = Port::choose(options)?;
        let (partition_index, partition_key) = port.partition(options.partition_key)?;
        let mut verdict = if options.hardware_timestamps {
            clock_check::check(&port.device)
        } else {
            Verdict::refusal("hardware timestamps are turned off")
        };
        let open = |timestamped| open_queues(&port, partition_index, room, timestamped);
        // A refusal of timestamps can come as late as the queue pair.
        let (completions, datagrams) = match open(verdict.clock.is_ok()) {
            Err(cause) if verdict.clock.is_ok() => {
                let name = &port.device.name;
                verdict.clock = Err(format!("{name} refuses timestamped queues ({cause})"));
                open(false)?
            }
            queues => queues?,
        };
        let address = Address {
            link_layer: port.link_layer(),
            lid: port.attributes.lid,
            lmc: port.attributes.lmc & 7,
            gid: port.gid.bytes,
            partition_key,
            needs_global_route: u32::from(port.attributes.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0,
            mtu: port.attributes.active_mtu as u8,
            queue_pair: datagrams.number(),
            queue_key: QUEUE_KEY,
        };
        Ok(Self {
            datagrams,
            connections: BTreeMap::new(),
            room,
            completions,
            local: Connector {
                device: port.device.clone(),
                address,
                port: port.number,
                gid_index: port.gid.index,
                partition_index,
                service_level,
                traffic_class: options.traffic_class,
            },
            clock: verdict.clock.as_ref().ok().copied(),
            description: Description {
                device: port.device.name.clone(),
                port: port.number,
                link_layer: address.link_layer,
                lid: address.lid,
                gid: address.gid,
                gid_index: port.gid.index,
                partition_key,
                rate: Rate::from_port(
                    port.attributes.active_speed.into(),
                    port.attributes.active_width,
                ),
                claimed_khz: verdict.claimed_khz,
                measured_khz: verdict.measured_khz,
                no_clock_reason: verdict.clock.err(),
            },
        })
    }

    /// The port in use, and the state of its clock.
    pub fn describe(&self) -> &Description {
        &self.description
    }

    /// How many flows lead to this endpoint.
    pub fn flows(&self) -> u8 {
        self.local.address.flows()
    }

    /// What a peer needs in order to reach this endpoint. It changes on reopening.
    pub fn address(&self) -> [u8; ADDRESS_LEN] {
        self.local.address.encode()
    }

    /// Connects to peers. That may wait, so it can be done on another thread.
    pub fn connector(&self) -> Connector {
        self.local.clone()
    }

    /// Posts a datagram, and never blocks. After an error, nothing was sent and no completion follows.
    pub fn send(&mut self, peer: &Peer, payload: &[u8]) -> Result<(), Error> {
        if !peer.is_on(&self.local.device) {
            return Err(Error::StaleHandle);
        }
        self.datagrams.send(Some(peer), payload)
    }

    /// Opens this host's end of a reliable connection. The peer does the same, they swap
    /// [`Reliable::endpoint`], and each calls [`connect_reliable`](Self::connect_reliable).
    pub fn open_reliable(&mut self) -> Result<Reliable, Error> {
        self.connections.retain(|_, pair| pair.strong_count() > 0);
        if self.connections.len() >= self.room {
            return Err(Error::TooManyConnections);
        }
        let connection = Reliable::open(self.completions.clone(), &self.local)?;
        self.connections
            .insert(connection.id().0, connection.weak_pair());
        Ok(connection)
    }

    /// Joins `connection` to the peer's end, once. It can wait as [`Connector::connect`] does.
    pub fn connect_reliable(
        &mut self,
        connection: &mut Reliable,
        address: &[u8; ADDRESS_LEN],
        endpoint: &[u8; RELIABLE_ENDPOINT_LEN],
        path: &PathHints,
    ) -> Result<(), Error> {
        self.check_own(connection)?;
        connection.connect(&self.local, &Address::decode(address)?, endpoint, path)
    }

    /// Posts a reliable send, and never blocks. The connection fails if seven tries go unanswered.
    pub fn send_reliable(&mut self, connection: &Reliable, payload: &[u8]) -> Result<(), Error> {
        self.check_own(connection)?;
        connection.send(payload)
    }

    fn check_own(&self, connection: &Reliable) -> Result<(), Error> {
        let is_own = self.connections.contains_key(&connection.id().0);
        is_own.then_some(()).ok_or(Error::StaleHandle)
    }

    /// Reports what has happened, without blocking or allocating, and in bounded time. Whatever it
    /// leaves unreported makes one of [`fds`](Self::fds) readable. After an error, reopen.
    pub fn poll(&mut self, mut on: impl FnMut(Completion<'_>)) -> Result<(), Error> {
        let drained = self.drain_and_rearm(&mut on);
        if self.local.device.take_change(self.local.port) {
            on(Completion::PortChanged);
            // The change explains any failure above, and has the same fix.
            return Ok(());
        }
        drained.map_err(Error::verb("poll the completion queue"))
    }

    fn drain_and_rearm(&mut self, on: &mut impl FnMut(Completion<'_>)) -> std::io::Result<()> {
        // Draining first reports packets soonest, and mlx5 wakes at once if armed with some waiting.
        self.drain(on)?;
        // Without an event, the queue is still armed or its event is on the way.
        if self.completions.take_event()? {
            self.completions.arm()?;
            // A full drain reaches every completion older than the arming. Newer ones raise an event.
            self.drain(on)?;
        }
        Ok(())
    }

    fn drain(&mut self, on: &mut impl FnMut(Completion<'_>)) -> std::io::Result<()> {
        for _ in 0..self.completions.capacity {
            let Some(mut entry) = self.completions.next()? else {
                break;
            };
            let stamp = entry.ticks.zip(self.clock);
            entry.ticks = stamp.map(|(ticks, clock)| ticks & clock.mask);
            if tag_of(&entry) == DATAGRAM_TAG {
                self.datagrams.complete(&entry, on);
            } else if let Some(pair) = self
                .connections
                .get(&tag_of(&entry))
                .and_then(Weak::upgrade)
            {
                reliable::lock(&pair).complete(&entry, on);
            }
        }
        Ok(())
    }

    /// The completion channel and the device's events. Call [`poll`](Self::poll) when either is readable.
    pub fn fds(&self) -> [BorrowedFd<'_>; 2] {
        [self.completions.fd(), self.local.device.event_fd()]
    }

    /// The adapter's clock, if completions are stamped with it.
    pub fn clock(&self) -> Option<ClockSpec> {
        self.clock
    }

    /// Reads the adapter's masked counter. On mlx4 and mlx5 this makes no system call.
    #[inline]
    pub fn read_clock(&self) -> Result<u64, Error> {
        let mask = self.clock.ok_or(Error::NoClock)?.mask;
        let ticks = self.local.device.read_counter();
        Ok(ticks.map_err(Error::verb("read the adapter's clock"))? & mask)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.description).finish()
    }
}

fn open_queues(
    port: &Port,
    partition_index: u16,
    room: usize,
    timestamped: bool,
) -> Result<(Arc<CompletionQueue>, QueuePair), Error> {
    // An overrun would break the queue. Providers add one entry and round up to a power of two.
    let work = |shape: Shape| shape.sends + shape.receives;
    let capacity = (work(DATAGRAMS) + room * work(reliable::SHAPE) + 1).next_power_of_two() - 1;
    let completions = CompletionQueue::new(port.device.clone(), capacity, timestamped)?;
    let completions = Arc::new(completions);
    let mut pair = QueuePair::new(completions.clone(), DATAGRAMS, DATAGRAM_TAG)?;
    pair.initialize(port.number, partition_index)
        .and_then(|()| pair.enter(IBV_QPS_RTR, Zeroed::zeroed(), 0))
        .and_then(|()| pair.enter(IBV_QPS_RTS, Zeroed::zeroed(), IBV_QP_SQ_PSN))
        .map_err(Error::verb("start the datagram queue pair"))?;
    Ok((completions, pair))
}
