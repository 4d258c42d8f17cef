//! One port's datagram queue pair, reliable connections and clock.

use std::collections::BTreeMap;
use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::clock::Clock;
use super::completion_queue::CompletionQueue;
use super::error::in_range;
use super::library::Zeroed;
use super::port::{Attachment, Port};
use super::queue_pair::{QUEUE_KEY, QueuePair, Shape, tag_of};
use super::reliable::{self, LARGEST_ROOM, RELIABLE_ENDPOINT_LEN};
use super::sys::*;
use super::{
    ADDRESS_LEN, Address, Completion, Connector, Error, LinkLayer, PathHints, Peer, Reliable,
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
/// How long a datagram to the port itself may take to leave, and to arrive.
const PATIENCE: [Duration; 2] = [Duration::from_secs(1), Duration::from_millis(10)];
/// So many are sent, since the first meet cold caches. Each is polled for without a pause, for this long.
const SELF_PROBES: usize = 32;
const SPIN: Duration = Duration::from_micros(100);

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
    clock: Option<Clock>,
    description: Description,
}

impl Endpoint {
    /// Opens one on `port`, with room for so many reliable connections, or [`LARGEST_ROOM`] if that is fewer.
    pub fn open(port: &Port, attachment: &Attachment, room: usize) -> Result<Self, Error> {
        let (room, name) = (room.min(LARGEST_ROOM), port.device());
        let open = |clock| Self::with_clock(port, attachment, room, clock);
        let refusal = match &port.verdict.clock {
            Err(reason) => reason.clone(),
            // A refusal of timestamps can come as late as the queue pair.
            Ok(clock) => match open(Ok(clock.clone())) {
                Err(cause) => format!("{name} refuses timestamped queues ({cause})"),
                Ok(mut endpoint) => match endpoint.stamps_on(clock)? {
                    true => return Ok(endpoint),
                    false => format!(
                        "{name} stamps a packet before it was sent, or on another counter than the one that can be read; update the driver and firmware"
                    ),
                },
            },
        };
        open(Err(refusal))
    }

    fn with_clock(
        port: &Port,
        attachment: &Attachment,
        room: usize,
        clock: Result<Clock, String>,
    ) -> Result<Self, Error> {
        let service_level = in_range("the service level", port.options.service_level, 0, 15)?;
        let (partition_index, partition_key) = attachment.partition;
        let (completions, datagrams) = open_queues(port, partition_index, room, clock.is_ok())?;
        let address = Address {
            link_layer: attachment.link_layer(),
            lid: attachment.lid,
            lmc: attachment.lmc,
            gid: attachment.gid.bytes,
            partition_key,
            needs_global_route: attachment.needs_global_route,
            mtu: attachment.mtu,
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
                gid_index: attachment.gid.index,
                partition_index,
                service_level,
                traffic_class: port.options.traffic_class,
            },
            clock: clock.as_ref().ok().cloned(),
            description: Description {
                device: port.device.name.clone(),
                port: port.number,
                link_layer: address.link_layer,
                lid: address.lid,
                gid: address.gid,
                gid_index: attachment.gid.index,
                partition_key,
                rate: attachment.rate,
                claimed_khz: port.verdict.claimed_khz,
                measured_khz: port.verdict.measured_khz,
                no_clock_reason: clock.err(),
            },
        })
    }

    /// Whether the completions of datagrams to itself are stamped between two reads of `clock`.
    fn stamps_on(&mut self, clock: &Clock) -> Result<bool, Error> {
        let own = self.local.connect(&self.address(), &PathHints::default())?;
        for _ in 0..SELF_PROBES {
            let began = Instant::now();
            let first = clock.read(|| ())?.ticks;
            let since = |ticks: u64| ticks.wrapping_sub(first) & clock.spec.mask;
            self.send(&own, &[])?;
            let (mut sent, mut received) = (None, None);
            while received.and(sent).is_none()
                && began.elapsed() < PATIENCE[usize::from(sent.is_some())]
            {
                // Any time between a completion and the next read hides an offset as large.
                if began.elapsed() > SPIN {
                    std::thread::sleep(SPIN);
                }
                self.poll(|completion| match completion {
                    Completion::Sent(packet) => sent = packet.ticks,
                    Completion::Received(packet) => received = packet.ticks,
                    _ => {}
                })?;
            }
            let last = since(clock.read(|| ())?.ticks);
            let silence =
                || Error::verb("send to the port itself")(std::io::ErrorKind::TimedOut.into());
            let stamps = [Some(sent.ok_or_else(silence)?), received];
            if stamps.into_iter().flatten().any(|it| since(it) > last) {
                return Ok(false);
            }
            // Not every port delivers to itself.
            if received.is_none() {
                break;
            }
        }
        Ok(true)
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
    /// leaves unreported makes [`fd`](Self::fd) readable. After an error, reopen.
    pub fn poll(&mut self, mut on: impl FnMut(Completion<'_>)) -> Result<(), Error> {
        (self.drain_and_rearm(&mut on)).map_err(Error::verb("poll the completion queue"))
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
            let stamp = entry.ticks.zip(self.clock.as_ref());
            entry.ticks = stamp.map(|(ticks, clock)| ticks & clock.spec.mask);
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

    /// Call [`poll`](Self::poll) when this is readable.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.completions.fd()
    }

    /// The adapter's clock, if completions are stamped with it.
    pub fn clock(&self) -> Option<&Clock> {
        self.clock.as_ref()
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
