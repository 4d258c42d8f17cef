//! A queue pair with its buffers: posting work, and making sense of its completions.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::{io, ptr};

use super::buffers::{BUFFER_LEN, Buffers, ROUTE_HEADER_LEN};
use super::completion_queue::{CompletionQueue, Entry};
use super::library::{Owned, Zeroed, provided, status};
use super::sys::*;
use super::{Completion, Error, MAX_PAYLOAD, Packet, Peer, ReliableId};

/// The kind and size of a queue pair.
#[derive(Clone, Copy)]
pub struct Shape {
    pub kind: ibv_qp_type,
    pub sends: usize,
    pub receives: usize,
}

/// Any key does whose top bit is clear; a set one needs privilege.
pub const QUEUE_KEY: u32 = u32::from_be_bytes(*b"unis");
/// A work request's id holds its buffer's index in this many low bits. The bits above are the tag,
/// which tells apart the queue pairs that share a completion queue.
const INDEX_BITS: u32 = 16;

pub fn tag_of(entry: &Entry) -> u64 {
    entry.id >> INDEX_BITS
}

pub struct QueuePair {
    // First, so that the adapter has let go of everything below before that is dropped.
    pair: Owned<ibv_qp>,
    /// The send buffers, then the receive buffers.
    buffers: Buffers,
    /// The length and the peer of each posted send. The peer is held because some drivers read its
    /// address handle only when the packet leaves.
    in_flight: Vec<Option<(usize, Option<Peer>)>>,
    idle: Vec<usize>,
    completions: Arc<CompletionQueue>,
    shape: Shape,
    tag: u64,
    inline_limit: usize,
    broken: bool,
}

impl QueuePair {
    pub fn new(completions: Arc<CompletionQueue>, shape: Shape, tag: u64) -> Result<Self, Error> {
        let device = &completions.device;
        let buffers = Buffers::new(device.clone(), shape.sends + shape.receives)?;
        let create = |inline_limit: usize| {
            let mut attributes = ibv_qp_init_attr {
                send_cq: completions.queue.as_ptr(),
                recv_cq: completions.queue.as_ptr(),
                cap: ibv_qp_cap {
                    max_send_wr: shape.sends as u32,
                    max_recv_wr: shape.receives as u32,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data: inline_limit as u32,
                },
                qp_type: shape.kind,
                ..Zeroed::zeroed()
            };
            // SAFETY: the domain and the completion queue are alive, and are dropped after the pair.
            let pair = unsafe {
                let pair = (device.library.ibv_create_qp)(device.domain.as_ptr(), &mut attributes);
                Owned::new(pair, device.library.ibv_destroy_qp)
            };
            pair.map(|pair| (pair, inline_limit))
        };
        // An inline payload saves the adapter a read over PCIe. No query tells how long it may be.
        let (pair, inline_limit) = create(MAX_PAYLOAD)
            .or_else(|_| create(0))
            .map_err(|cause| Error::pinning("create a queue pair", cause))?;
        Ok(Self {
            pair,
            buffers,
            in_flight: vec![None; shape.sends],
            idle: (0..shape.sends).collect(),
            completions,
            shape,
            tag,
            inline_limit,
            broken: false,
        })
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the pair is alive.
        unsafe { (*self.pair.as_ptr()).qp_num }
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// Moves to `state`, setting the attributes that `mask` names.
    pub fn enter(
        &mut self,
        state: ibv_qp_state,
        mut attributes: ibv_qp_attr,
        mask: ibv_qp_attr_mask,
    ) -> io::Result<()> {
        attributes.qp_state = state;
        let mask = (mask | IBV_QP_STATE) as i32;
        let modify = self.completions.device.library.ibv_modify_qp;
        // SAFETY: the pair is alive, and the attributes hold no pointer.
        status(unsafe { modify(self.pair.as_ptr(), &mut attributes, mask) })
    }

    /// Enters the first state, on a port and in one of its partitions, and posts every receive buffer.
    pub fn initialize(&mut self, port: u8, partition_index: u16) -> io::Result<()> {
        let mut attributes = ibv_qp_attr::zeroed();
        (attributes.port_num, attributes.pkey_index) = (port, partition_index);
        let mut mask = IBV_QP_PORT | IBV_QP_PKEY_INDEX;
        if self.shape.kind == IBV_QPT_UD {
            attributes.qkey = QUEUE_KEY;
            mask |= IBV_QP_QKEY;
        } else {
            // With no access flags, the peer can send to this end but neither read nor write its memory.
            mask |= IBV_QP_ACCESS_FLAGS;
        }
        self.enter(IBV_QPS_INIT, attributes, mask)?;
        (0..self.shape.receives).try_for_each(|i| self.post_receive(self.shape.sends + i))
    }

    /// A datagram needs a peer; a reliable connection has its own.
    pub fn send(&mut self, peer: Option<&Peer>, payload: &[u8]) -> Result<(), Error> {
        let length = payload.len();
        if length > MAX_PAYLOAD {
            return Err(Error::PayloadTooLong(length));
        }
        let &index = self.idle.last().ok_or(Error::QueueFull)?;
        // SAFETY: an idle buffer is not posted.
        let buffer = unsafe { self.buffers.bytes(index) };
        buffer[..length].copy_from_slice(payload);
        let mut segment = self.buffers.segment(index, length);
        let inline = if (1..=self.inline_limit).contains(&length) {
            IBV_SEND_INLINE
        } else {
            0
        };
        let mut request = ibv_send_wr {
            wr_id: self.id(index),
            sg_list: &mut segment,
            // To an adapter, a segment of length zero is one of 2 GiB.
            num_sge: (length > 0).into(),
            opcode: IBV_WR_SEND,
            send_flags: IBV_SEND_SIGNALED | inline,
            ..Zeroed::zeroed()
        };
        if let Some(peer) = peer {
            peer.address_request(&mut request);
        }
        let pair = self.pair.as_ptr();
        // SAFETY: the buffer and the address handle are kept until the completion or the pair's end.
        unsafe {
            provided((*(*pair).context).ops.post_send)
                .and_then(|post| status(post(pair, &mut request, &mut ptr::null_mut())))
        }
        .map_err(Error::verb("post a send"))?;
        self.idle.pop();
        self.in_flight[index] = Some((length, peer.cloned()));
        Ok(())
    }

    /// Reports a completion of this pair, and puts its buffer back to use.
    pub fn complete(&mut self, entry: &Entry, on: &mut impl FnMut(Completion)) {
        let index = (entry.id % (1 << INDEX_BITS)) as usize;
        let healthy = if index < self.shape.sends {
            self.sent(index, entry, on)
        } else {
            self.received(index, entry, on)
        };
        if !healthy && !std::mem::replace(&mut self.broken, true) {
            on(match self.shape.kind {
                IBV_QPT_UD => Completion::Failed,
                _ => Completion::ReliableFailed(ReliableId(self.tag)),
            });
        }
    }

    /// Returns whether the pair still works.
    fn sent(&mut self, index: usize, entry: &Entry, on: &mut impl FnMut(Completion)) -> bool {
        let Some((length, _peer)) = self.in_flight[index].take() else {
            return false;
        };
        self.idle.push(index);
        if entry.status == IBV_WC_SUCCESS {
            // SAFETY: the completion gave the buffer back.
            let payload = &unsafe { self.buffers.bytes(index) }[..length];
            let ticks = entry.ticks;
            on(match self.shape.kind {
                IBV_QPT_UD => Completion::Sent(Packet { payload, ticks }),
                _ => Completion::Acknowledged(Packet { payload, ticks }),
            });
        }
        entry.status == IBV_WC_SUCCESS
    }

    /// Returns whether the pair still works.
    fn received(&mut self, index: usize, entry: &Entry, on: &mut impl FnMut(Completion)) -> bool {
        let (is_datagram, ticks) = (self.shape.kind == IBV_QPT_UD, entry.ticks);
        match entry.status {
            IBV_WC_SUCCESS => {
                let start = if is_datagram { ROUTE_HEADER_LEN } else { 0 };
                // SAFETY: the completion gave the buffer back, and it is posted again only below.
                let buffer = unsafe { self.buffers.bytes(index) };
                let payload = buffer.get(start..entry.length as usize);
                if let Some(payload) = payload.filter(|payload| payload.len() <= MAX_PAYLOAD) {
                    on(match self.shape.kind {
                        IBV_QPT_UD => Completion::Received(Packet { payload, ticks }),
                        _ => Completion::ReceivedReliable(Packet { payload, ticks }),
                    });
                }
            }
            // An oversized datagram from another program. If it broke the pair, flushed receives follow.
            IBV_WC_LOC_LEN_ERR if is_datagram => {}
            _ => return false,
        }
        self.post_receive(index).is_ok()
    }

    fn post_receive(&mut self, index: usize) -> io::Result<()> {
        let mut segment = self.buffers.segment(index, BUFFER_LEN);
        let mut request = ibv_recv_wr {
            wr_id: self.id(index),
            next: ptr::null_mut(),
            sg_list: &mut segment,
            num_sge: 1,
        };
        let pair = self.pair.as_ptr();
        // SAFETY: the buffer is not read until its completion, and outlives the pair.
        status(unsafe {
            provided((*(*pair).context).ops.post_recv)?(pair, &mut request, &mut ptr::null_mut())
        })
    }

    fn id(&self, index: usize) -> u64 {
        self.tag << INDEX_BITS | index as u64
    }
}
