//! One port's datagram queue pair, reliable connections and clock.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, Weak};

use super::clock_check::{self, Verdict};
use super::completion_queue::{CompletionQueue, Entry};
use super::device::Event;
use super::error::in_range;
use super::library::Zeroed;
use super::port::Port;
use super::queue_pair::{Outcome, QueuePair, Shape, tag_of};
use super::reliable::{self, LARGEST_ROOM, MAX_RELIABLE, RELIABLE_ENDPOINT_LEN};
use super::route::Origin;
use super::sys::*;
use super::{
    ADDRESS_LEN, Address, ClockSpec, Connector, Error, LinkLayer, Options, PathHints, Peer,
    Reliable, ReliableId,
};

/// After a stall every peer's burst is due at once, so the send queue holds 8 packets for each of
/// 96 peers. The receive queue holds what 32 children send in 32 ms, at 1,000 packets a second.
const DATAGRAMS: Shape = Shape {
    kind: IBV_QPT_UD,
    sends: 768,
    receives: 1024,
};
const DATAGRAM_TAG: u64 = 0;
/// Any key does whose top bit is clear; a set one needs privilege.
const QUEUE_KEY: u32 = u32::from_be_bytes(*b"unis");
const EVENTS_PER_POLL: usize = 64;

/// The port that an endpoint runs on, as it was at opening.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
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
    /// The lane speed as verbs codes it: 1 for SDR, doubling up to 128 for NDR. XDR shows as NDR.
    pub active_speed: u8,
    /// The lane count as verbs codes it: 1, 2, 4, 8 and 16 for 1x, 4x, 8x, 12x and 2x.
    pub active_width: u8,
    /// The frequency that the adapter claims for its clock.
    pub claimed_khz: Option<u64>,
    /// The frequency that a brief check against the host's raw clock found.
    pub measured_khz: Option<u64>,
    /// Why completions carry no stamps, if they do not.
    pub no_clock_reason: Option<String>,
}

/// Something that happened. `ticks` is the adapter's masked counter, if the endpoint has a clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Completion<'a> {
    /// A datagram has left.
    Sent {
        /// What was sent.
        payload: &'a [u8],
        /// When it left.
        ticks: Option<u64>,
    },
    /// A datagram has come, from anyone on the fabric: authenticate it.
    Received {
        /// What came.
        payload: &'a [u8],
        /// When it came.
        ticks: Option<u64>,
    },
    /// The peer's adapter has acknowledged a reliable send.
    Acknowledged {
        /// What was sent.
        payload: &'a [u8],
        /// When the acknowledgement came.
        ticks: Option<u64>,
    },
    /// A packet has come over a reliable connection.
    ReceivedReliable {
        /// What came.
        payload: &'a [u8],
        /// When it came.
        ticks: Option<u64>,
    },
    /// A reliable connection has failed for good, and its unacknowledged sends are lost. Both hosts
    /// must open a new one. Reported once, and usually only to the end that was sending.
    ReliableFailed {
        /// Which one.
        connection: ReliableId,
    },
    /// The port's state, LID, GIDs, partitions or subnet manager changed, or the device or the
    /// datagram queue pair failed. Open a new endpoint, and connect its peers again.
    PortChanged,
}

/// An open port, to send from and receive at.
pub struct Endpoint {
    datagrams: QueuePair,
    /// In the order of their ids.
    connections: Vec<(ReliableId, Weak<Mutex<QueuePair>>)>,
    room: usize,
    completions: Arc<CompletionQueue>,
    origin: Origin,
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
        // A refusal of timestamps can come as late as the queue pair.
        let (completions, datagrams) =
            match open_queues(&port, partition_index, room, verdict.clock.is_ok()) {
                Err(cause) if verdict.clock.is_ok() => {
                    verdict.clock = Err(format!(
                        "{} refuses timestamped queues ({cause})",
                        port.device.name
                    ));
                    open_queues(&port, partition_index, room, false)?
                }
                queues => queues?,
            };
        let address = Address {
            link_layer: port.link_layer(),
            lid: port.attributes.lid,
            gid: port.gid.bytes,
            partition_key,
            needs_global_route: u32::from(port.attributes.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0,
            mtu: port.attributes.active_mtu as u8,
            queue_pair: datagrams.number(),
            queue_key: QUEUE_KEY,
        };
        Ok(Self {
            datagrams,
            connections: Vec::new(),
            room,
            completions,
            origin: Origin {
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
                active_speed: port.attributes.active_speed,
                active_width: port.attributes.active_width,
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

    /// What a peer needs in order to reach this endpoint. It changes on reopening.
    pub fn address(&self) -> [u8; ADDRESS_LEN] {
        self.origin.address.encode()
    }

    /// Connects to peers. That may wait, so it can be done on another thread.
    pub fn connector(&self) -> Connector {
        Connector {
            device: self.completions.device.clone(),
            origin: self.origin.clone(),
        }
    }

    /// Posts a datagram, and never blocks. After an error, nothing was sent and no completion follows.
    pub fn send(&mut self, peer: &Peer, payload: &[u8]) -> Result<(), Error> {
        if !peer.is_on(&self.completions.device) {
            return Err(Error::StaleHandle);
        }
        self.datagrams.send(Some(peer), payload)
    }

    /// Opens this host's end of a reliable connection. The peer does the same, they swap
    /// [`Reliable::endpoint`], and each calls [`connect_reliable`](Self::connect_reliable).
    pub fn open_reliable(&mut self) -> Result<Reliable, Error> {
        self.connections.retain(|(_, pair)| pair.strong_count() > 0);
        if self.connections.len() >= self.room {
            return Err(Error::TooManyConnections);
        }
        let connection = Reliable::open(self.completions.clone(), &self.origin)?;
        self.connections
            .push((connection.id(), connection.weak_pair()));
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
        connection.connect(
            &self.completions,
            &self.origin,
            &Address::decode(address)?,
            endpoint,
            path,
        )
    }

    /// Posts a reliable send, and never blocks. The connection fails if seven tries go unanswered.
    pub fn send_reliable(&mut self, connection: &Reliable, payload: &[u8]) -> Result<(), Error> {
        connection.send(&self.completions, payload)
    }

    /// Reports what has happened, without blocking or allocating, and in bounded time. Whatever it
    /// leaves unreported makes one of [`fds`](Self::fds) readable. After an error, reopen.
    pub fn poll(&mut self, mut on: impl FnMut(Completion<'_>)) -> Result<(), Error> {
        let drained = self.drain_and_rearm(&mut on);
        let events =
            std::iter::from_fn(|| self.completions.device.next_event()).take(EVENTS_PER_POLL);
        let changes = events.filter(|event| match event {
            Event::Port(number) => *number == self.origin.port,
            Event::Fatal => true,
            Event::Other => false,
        });
        if changes.count() > 0 {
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
            let Some(entry) = self.completions.next()? else {
                break;
            };
            self.dispatch(&entry, on);
        }
        Ok(())
    }

    fn dispatch(&mut self, entry: &Entry, on: &mut impl FnMut(Completion<'_>)) {
        let ticks = entry
            .ticks
            .zip(self.clock)
            .map(|(ticks, clock)| ticks & clock.mask);
        if tag_of(entry) == DATAGRAM_TAG {
            return self.datagrams.complete(entry, |outcome| {
                on(match outcome {
                    Outcome::Sent(payload) => Completion::Sent { payload, ticks },
                    Outcome::Received(payload) => Completion::Received { payload, ticks },
                    Outcome::Broken => Completion::PortChanged,
                });
            });
        }
        let connection = ReliableId(tag_of(entry));
        let known = self
            .connections
            .binary_search_by_key(&connection.0, |(id, _)| id.0);
        if let Some(pair) = known.ok().and_then(|at| self.connections[at].1.upgrade()) {
            reliable::lock(&pair).complete(entry, |outcome| {
                on(match outcome {
                    Outcome::Sent(payload) => Completion::Acknowledged { payload, ticks },
                    Outcome::Received(payload) => Completion::ReceivedReliable { payload, ticks },
                    Outcome::Broken => Completion::ReliableFailed { connection },
                });
            });
        }
    }

    /// The completion channel and the device's events. Call [`poll`](Self::poll) when either is readable.
    pub fn fds(&self) -> [BorrowedFd<'_>; 2] {
        [self.completions.fd(), self.completions.device.event_fd()]
    }

    /// The adapter's clock, if completions are stamped with it.
    pub fn clock(&self) -> Option<ClockSpec> {
        self.clock
    }

    /// Reads the adapter's masked counter. On mlx4 and mlx5 this makes no system call.
    #[inline]
    pub fn read_clock(&self) -> Result<u64, Error> {
        let Some(clock) = self.clock else {
            return Err(Error::NoClock);
        };
        let ticks = self
            .completions
            .device
            .read_counter()
            .map_err(Error::verb("read the adapter's clock"))?;
        Ok(ticks & clock.mask)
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
    let completions = Arc::new(CompletionQueue::new(
        port.device.clone(),
        capacity,
        timestamped,
    )?);
    let mut pair = QueuePair::new(completions.clone(), DATAGRAMS, DATAGRAM_TAG)?;
    let attributes = ibv_qp_attr {
        pkey_index: partition_index,
        port_num: port.number,
        qkey: QUEUE_KEY,
        ..Zeroed::zeroed()
    };
    pair.initialize(attributes, IBV_QP_QKEY)
        .and_then(|()| pair.enter(IBV_QPS_RTR, attributes, 0))
        .and_then(|()| pair.enter(IBV_QPS_RTS, attributes, IBV_QP_SQ_PSN))
        .map_err(Error::verb("start the datagram queue pair"))?;
    Ok((completions, pair))
}
