//! A completion queue, with or without timestamps, and the channel that signals it.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::Arc;

use super::Error;
use super::device::{Device, nothing_waits, set_nonblocking};
use super::library::{Owned, Zeroed, provided, status};
use super::sys::*;

/// One completion. Only `id` and `status` mean anything when it failed.
pub struct Entry {
    pub id: u64,
    pub status: ibv_wc_status,
    pub length: u32,
    pub ticks: Option<u64>,
}

pub struct CompletionQueue {
    pub queue: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
    pub device: Arc<Device>,
    /// The most completions that can wait.
    pub capacity: usize,
    timestamped: bool,
}

impl CompletionQueue {
    /// Makes an armed queue.
    pub fn new(device: Arc<Device>, capacity: usize, timestamped: bool) -> Result<Self, Error> {
        let (library, context) = (device.library, device.context.as_ptr());
        // SAFETY: the context is open, and the fields' order drops queue, channel and device in turn.
        let channel = unsafe {
            let channel = (library.ibv_create_comp_channel)(context);
            Owned::new(channel, library.ibv_destroy_comp_channel)
        }
        .map_err(Error::verb("create a completion channel"))?;
        let queue = if timestamped {
            // Only raw stamps: wallclock stamps are steered by ptp4l, and not linear on every adapter.
            device.create_extended_queue(&mut ibv_cq_init_attr_ex {
                cqe: capacity as u32,
                channel: channel.as_ptr(),
                wc_flags: (IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP).into(),
                ..Zeroed::zeroed()
            })
        } else {
            let (entries, channel) = (capacity as i32, channel.as_ptr());
            // SAFETY: as for the channel, which is of this context.
            unsafe {
                let queue = (library.ibv_create_cq)(context, entries, ptr::null_mut(), channel, 0);
                Owned::new(queue, library.ibv_destroy_cq)
            }
        }
        .map_err(|cause| Error::pinning("create a completion queue", cause))?;
        let this = Self {
            queue,
            channel,
            device,
            capacity,
            timestamped,
        };
        set_nonblocking(this.fd())
            .and_then(|()| this.arm())
            .map_err(Error::verb("arm the completion queue"))?;
        Ok(this)
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel is.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }

    /// Asks for one event, at the next completion. Those already waiting may raise none.
    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: the context and its queue are alive.
        status(unsafe {
            provided((*self.device.context.as_ptr()).ops.req_notify_cq)?(self.queue.as_ptr(), 0)
        })
    }

    /// Takes the event that `arm` asked for, and tells whether it had come.
    pub fn take_event(&self) -> io::Result<bool> {
        let library = &self.device.library;
        let (mut queue, mut user_data) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive and both outputs are writable.
        match status(unsafe {
            (library.ibv_get_cq_event)(self.channel.as_ptr(), &mut queue, &mut user_data)
        }) {
            Ok(()) => {
                // SAFETY: this acknowledges the one event just taken from that queue.
                unsafe { (library.ibv_ack_cq_events)(queue, 1) };
                Ok(true)
            }
            Err(cause) if nothing_waits(&cause) => Ok(false),
            Err(cause) => Err(cause),
        }
    }

    pub fn next(&self) -> io::Result<Option<Entry>> {
        if self.timestamped {
            return self.next_timestamped();
        }
        let (context, queue) = (self.device.context.as_ptr(), self.queue.as_ptr());
        let mut entry = ibv_wc::zeroed();
        // SAFETY: the context and its queue are alive, and there is room for one entry.
        match unsafe { provided((*context).ops.poll_cq)?(queue, 1, &mut entry) } {
            0 => Ok(None),
            1 => Ok(Some(Entry {
                id: entry.wr_id,
                status: entry.status,
                length: entry.byte_len,
                ticks: None,
            })),
            _ => Err(io::Error::from_raw_os_error(libc::EIO)),
        }
    }

    /// Polls batches of one, because `next_poll` makes up completions on Soft-RoCE before rdma-core 55.
    fn next_timestamped(&self) -> io::Result<Option<Entry>> {
        let queue = self.queue.as_ptr().cast::<ibv_cq_ex>();
        // SAFETY: the queue was made as an extended one, with both fields that are read. They are
        // read between a successful start_poll and its end_poll.
        unsafe {
            let (start, end) = (provided((*queue).start_poll)?, provided((*queue).end_poll)?);
            let length = provided((*queue).read_byte_len)?;
            let ticks = provided((*queue).read_completion_ts)?;
            match start(queue, &mut ibv_poll_cq_attr { comp_mask: 0 }) {
                libc::ENOENT => return Ok(None),
                code => status(code)?,
            }
            let mut entry = Entry {
                id: (*queue).wr_id,
                status: (*queue).status,
                length: 0,
                ticks: None,
            };
            if entry.status == IBV_WC_SUCCESS {
                (entry.length, entry.ticks) = (length(queue), Some(ticks(queue)));
            }
            end(queue);
            Ok(Some(entry))
        }
    }
}
