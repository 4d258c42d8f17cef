//! Reliable connections, whose sends complete when the acknowledgement is back.
//!
//! One end of a connection travels as 16 bytes: the version (1), three zeros, the queue pair number
//! and the first packet sequence number as big-endian 32-bit words, and four zeros.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::address::{ORDINARY_QUEUE_PAIRS, field};
use super::completion_queue::CompletionQueue;
use super::error::in_range;
use super::library::Zeroed;
use super::queue_pair::{QueuePair, Shape};
use super::route::with_rate_fallback;
use super::sys::*;
use super::{Address, Connector, Error, PathHints, ReliableId};

/// The length of [`Reliable::endpoint`].
pub const RELIABLE_ENDPOINT_LEN: usize = 16;
/// The most reliable connections that an endpoint holds at a time, unless it was opened with more room.
pub const MAX_RELIABLE: usize = 64;
/// The most room for reliable connections. Their completions then fit the 32,767 that Soft-RoCE allows.
pub const LARGEST_ROOM: usize = 768;

pub(super) const SHAPE: Shape = Shape {
    kind: IBV_QPT_RC,
    sends: 16,
    receives: 24,
};

const VERSION: u8 = 1;
const SEQUENCE_MASK: u32 = 0xff_ffff;
const DEFAULT_TIMEOUT_EXPONENT: u8 = 14;
/// The most that ends: Soft-RoCE takes 7 to mean forever.
const RETRIES: u8 = 6;
/// A peer that is slow to post receives is waited for: its sender sees a full queue, not a failure.
const RETRY_FOREVER: u8 = 7;
/// The code for asking a sender to wait 1.28 ms when no receive is posted.
const NOT_READY_WAIT: u8 = 14;

/// One end of a reliable connection. Dropping it closes it, and discards its pending completions.
pub struct Reliable {
    id: ReliableId,
    pair: Arc<Mutex<QueuePair>>,
    ours: End,
    connected: bool,
    static_rate: Option<u8>,
}

#[derive(Clone, Copy)]
struct End {
    queue_pair: u32,
    first_sequence: u32,
}

impl End {
    fn decode(bytes: &[u8; RELIABLE_ENDPOINT_LEN]) -> Result<Self, Error> {
        if bytes[0] != VERSION {
            return Err(Error::AddressVersion(bytes[0]));
        }
        let end = Self {
            queue_pair: u32::from_be_bytes(field(bytes, 4)),
            first_sequence: u32::from_be_bytes(field(bytes, 8)),
        };
        if !ORDINARY_QUEUE_PAIRS.contains(&end.queue_pair) || end.first_sequence > SEQUENCE_MASK {
            return Err(Error::BadAddress(
                "queue pair or sequence number out of range",
            ));
        }
        Ok(end)
    }
}

impl Reliable {
    /// The name that [`Completion::ReliableFailed`](super::Completion::ReliableFailed) gives.
    pub fn id(&self) -> ReliableId {
        self.id
    }

    /// What the other end needs in order to connect, besides this host's address.
    pub fn endpoint(&self) -> [u8; RELIABLE_ENDPOINT_LEN] {
        let mut bytes = [0; RELIABLE_ENDPOINT_LEN];
        bytes[0] = VERSION;
        bytes[4..8].copy_from_slice(&self.ours.queue_pair.to_be_bytes());
        bytes[8..12].copy_from_slice(&self.ours.first_sequence.to_be_bytes());
        bytes
    }

    /// The rate code that the driver accepted, if it was given one and did.
    pub fn static_rate(&self) -> Option<u8> {
        self.static_rate
    }

    pub(super) fn open(
        completions: Arc<CompletionQueue>,
        local: &Connector,
    ) -> Result<Self, Error> {
        // Tag 0 is the datagram pair's.
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = ReliableId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let mut pair = QueuePair::new(completions, SHAPE, id.0)?;
        pair.initialize(local.port, local.partition_index)
            .map_err(Error::verb("prepare a reliable queue pair"))?;
        // Queue pair numbers are reused. A random start keeps an old connection's acknowledgement
        // from completing a new one's probe early.
        let first_sequence = RandomState::new().hash_one(id) as u32 & SEQUENCE_MASK;
        let ours = End {
            queue_pair: pair.number(),
            first_sequence,
        };
        Ok(Self {
            id,
            pair: Arc::new(Mutex::new(pair)),
            ours,
            connected: false,
            static_rate: None,
        })
    }

    pub(super) fn connect(
        &mut self,
        local: &Connector,
        peer: &Address,
        endpoint: &[u8; RELIABLE_ENDPOINT_LEN],
        hints: &PathHints,
    ) -> Result<(), Error> {
        let mut pair = lock(&self.pair);
        if self.connected {
            return Err(Error::AlreadyConnected);
        }
        let theirs = End::decode(endpoint)?;
        // Every payload fits the smallest MTU, so the two ends need not agree on this.
        let mtu = in_range("the MTU code", hints.mtu.unwrap_or(1), 1, 5)?;
        let timeout = hints.timeout_exponent.unwrap_or(DEFAULT_TIMEOUT_EXPONENT);
        let mut attributes = ibv_qp_attr {
            path_mtu: mtu.min(peer.mtu).min(local.address.mtu).into(),
            dest_qp_num: theirs.queue_pair,
            rq_psn: theirs.first_sequence,
            sq_psn: self.ours.first_sequence,
            min_rnr_timer: NOT_READY_WAIT,
            // Exponent 0 would wait forever, and so never report a dead peer.
            timeout: in_range("the timeout exponent", timeout, 1, 31)?,
            retry_cnt: RETRIES,
            rnr_retry: RETRY_FOREVER,
            ..Zeroed::zeroed()
        };
        let to_receive = IBV_QP_AV
            | IBV_QP_PATH_MTU
            | IBV_QP_DEST_QPN
            | IBV_QP_RQ_PSN
            | IBV_QP_MAX_DEST_RD_ATOMIC
            | IBV_QP_MIN_RNR_TIMER;
        let to_send = IBV_QP_SQ_PSN
            | IBV_QP_TIMEOUT
            | IBV_QP_RETRY_CNT
            | IBV_QP_RNR_RETRY
            | IBV_QP_MAX_QP_RD_ATOMIC;
        let ((), static_rate) = with_rate_fallback(local.route(peer, hints)?, |route| {
            attributes.ah_attr = route;
            pair.enter(IBV_QPS_RTR, attributes, to_receive)
        })
        .map_err(Error::verb("connect a reliable queue pair"))?;
        pair.enter(IBV_QPS_RTS, attributes, to_send)
            .map_err(Error::verb("start a reliable queue pair"))?;
        (self.connected, self.static_rate) = (true, static_rate);
        Ok(())
    }

    pub(super) fn send(&self, payload: &[u8]) -> Result<(), Error> {
        let mut pair = lock(&self.pair);
        if !self.connected || pair.is_broken() {
            return Err(Error::NotConnected);
        }
        pair.send(None, payload)
    }

    /// Lets the endpoint deliver completions to the pair, for as long as this end is open.
    pub(super) fn weak_pair(&self) -> Weak<Mutex<QueuePair>> {
        Arc::downgrade(&self.pair)
    }
}

impl fmt::Debug for Reliable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reliable")
            .field("id", &self.id)
            .field("connected", &self.connected)
            .finish_non_exhaustive()
    }
}

/// Never waits: every caller holds the endpoint exclusively.
pub(super) fn lock(pair: &Mutex<QueuePair>) -> MutexGuard<'_, QueuePair> {
    pair.lock().unwrap_or_else(PoisonError::into_inner)
}
