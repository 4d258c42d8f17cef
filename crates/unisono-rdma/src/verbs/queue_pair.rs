//! A queue pair with its buffers: posting work, and making sense of its completions.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::{io, ptr};

use super::buffers::{BUFFER_LEN, Buffers, ROUTE_HEADER_LEN};
use super::completion_queue::{CompletionQueue, Entry};
use super::library::{Owned, Zeroed, provided, status};
use super::sys::*;
use super::{Error, MAX_PAYLOAD, Peer};

/// The kind and size of a queue pair.
#[derive(Clone, Copy)]
pub struct Shape {
    pub kind: ibv_qp_type,
    pub sends: usize,
    pub receives: usize,
}

/// What a completion meant.
pub enum Outcome<'a> {
    Sent(&'a [u8]),
    Received(&'a [u8]),
    /// The queue pair is of no more use. Reported once.
    Broken,
}

/// A work request's id holds its buffer's index in this many low bits. The bits above are the tag,
/// which tells apart the queue pairs that share a completion queue.
const INDEX_BITS: u32 = 16;

pub fn tag_of(entry: &Entry) -> u64 {
    entry.id >> INDEX_BITS
}

struct InFlight {
    length: usize,
    /// Some drivers read the address handle only when the packet leaves.
    _peer: Option<Peer>,
}

pub struct QueuePair {
    // First, so that the adapter has let go of everything below before that is dropped.
    pair: Owned<ibv_qp>,
    /// The send buffers, then the receive buffers.
    buffers: Buffers,
    in_flight: Vec<Option<InFlight>>,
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
            in_flight: (0..shape.sends).map(|_| None).collect(),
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

    pub fn uses(&self, completions: &Arc<CompletionQueue>) -> bool {
        Arc::ptr_eq(&self.completions, completions)
    }

    /// Moves to `state`, setting the attributes that `mask` names.
    pub fn enter(
        &mut self,
        state: ibv_qp_state,
        attributes: ibv_qp_attr,
        mask: ibv_qp_attr_mask,
    ) -> io::Result<()> {
        let mut attributes = ibv_qp_attr {
            qp_state: state,
            ..attributes
        };
        let modify = self.completions.device.library.ibv_modify_qp;
        // SAFETY: the pair is alive, and the attributes hold no pointer.
        status(unsafe {
            modify(
                self.pair.as_ptr(),
                &mut attributes,
                (mask | IBV_QP_STATE) as i32,
            )
        })
    }

    /// Enters the first state and posts every receive buffer.
    pub fn initialize(
        &mut self,
        attributes: ibv_qp_attr,
        mask: ibv_qp_attr_mask,
    ) -> io::Result<()> {
        self.enter(
            IBV_QPS_INIT,
            attributes,
            mask | IBV_QP_PKEY_INDEX | IBV_QP_PORT,
        )?;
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
        self.in_flight[index] = Some(InFlight {
            length,
            _peer: peer.cloned(),
        });
        Ok(())
    }

    /// Reports a completion of this pair, and puts its buffer back to use.
    pub fn complete(&mut self, entry: &Entry, mut report: impl FnMut(Outcome<'_>)) {
        let index = (entry.id % (1 << INDEX_BITS)) as usize;
        let healthy = if index < self.shape.sends {
            self.complete_send(index, entry, &mut report)
        } else {
            self.complete_receive(index, entry, &mut report)
        };
        if !healthy && !std::mem::replace(&mut self.broken, true) {
            report(Outcome::Broken);
        }
    }

    fn complete_send(
        &mut self,
        index: usize,
        entry: &Entry,
        report: &mut impl FnMut(Outcome<'_>),
    ) -> bool {
        let Some(send) = self.in_flight[index].take() else {
            return false;
        };
        self.idle.push(index);
        if entry.status == IBV_WC_SUCCESS {
            // SAFETY: the completion gave the buffer back.
            report(Outcome::Sent(
                &unsafe { self.buffers.bytes(index) }[..send.length],
            ));
        }
        entry.status == IBV_WC_SUCCESS
    }

    fn complete_receive(
        &mut self,
        index: usize,
        entry: &Entry,
        report: &mut impl FnMut(Outcome<'_>),
    ) -> bool {
        let is_datagram = self.shape.kind == IBV_QPT_UD;
        match entry.status {
            IBV_WC_SUCCESS => {
                let start = if is_datagram { ROUTE_HEADER_LEN } else { 0 };
                // SAFETY: the completion gave the buffer back, and it is posted again only below.
                let payload =
                    unsafe { self.buffers.bytes(index) }.get(start..entry.length as usize);
                if let Some(payload) = payload.filter(|payload| payload.len() <= MAX_PAYLOAD) {
                    report(Outcome::Received(payload));
                }
            }
            // A stranger's oversized datagram. If it broke the pair, flushed receives follow.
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
