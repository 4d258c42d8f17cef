//! `sendmmsg`, `recvmmsg` and their timestamps, over buffers that are allocated once.
#![allow(unsafe_code)]

use std::io;
use std::mem::zeroed;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

use socket2::{SockAddr, Socket};
use unisono_core::settings::MAX_BURST;
use unisono_core::time::SECOND;
use unisono_core::wire::Packet;

/// The most datagrams taken in one call.
pub const BATCH: usize = 32;
/// A transmit stamp comes back with its whole frame, tunnel headers included.
const DATAGRAM_ROOM: usize = 512;
/// Room for a timestamp and an extended error, in words so that it is aligned.
const CONTROL_WORDS: usize = 24;

/// Sets the socket's `SO_TIMESTAMPING` flags.
pub fn set_timestamping(socket: &Socket, flags: u32) -> io::Result<()> {
    let (level, name, size) = (
        libc::SOL_SOCKET,
        libc::SO_TIMESTAMPING,
        size_of_val(&flags) as _,
    );
    // SAFETY: the pointer and size describe `flags`, which outlives the call.
    let status = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            (&raw const flags).cast(),
            size,
        )
    };
    if status == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// Sends up to a burst of packets back to back, and returns how many left.
pub fn send(socket: &Socket, to: &SockAddr, packets: &[Packet]) -> io::Result<usize> {
    const MOST: usize = MAX_BURST as usize;
    // SAFETY: both are plain C structures, for which all zeroes is valid.
    let (mut slices, mut headers) =
        unsafe { zeroed::<([libc::iovec; MOST], [libc::mmsghdr; MOST])>() };
    for ((slice, header), packet) in slices.iter_mut().zip(&mut headers).zip(packets) {
        *slice = libc::iovec {
            iov_base: packet.as_ptr().cast_mut().cast(),
            iov_len: packet.len(),
        };
        header.msg_hdr.msg_name = to.as_ptr().cast_mut().cast();
        header.msg_hdr.msg_namelen = to.len();
        header.msg_hdr.msg_iov = slice;
        header.msg_hdr.msg_iovlen = 1;
    }
    let count = packets.len().min(MOST) as _;
    // SAFETY: the first `count` headers point to `to` and `packets`, which the kernel only reads.
    let sent = unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), count, 0) };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}

/// A received datagram, or a sent one that came back with its stamp.
#[derive(Clone, Debug)]
pub struct Datagram {
    room: [u8; DATAGRAM_ROOM],
    len: usize,
    /// The kernel's stamp, on the system clock.
    pub kernel_stamp: Option<i64>,
}

impl Datagram {
    /// The bytes, cut off if there were too many.
    pub fn bytes(&self) -> &[u8] {
        &self.room[..self.len]
    }
}

/// Room for one batch.
#[derive(Debug)]
pub struct Inbox {
    datagrams: Box<[Datagram]>,
    controls: Box<[[u64; CONTROL_WORDS]]>,
}

impl Default for Inbox {
    fn default() -> Self {
        let empty = Datagram {
            room: [0; DATAGRAM_ROOM],
            len: 0,
            kernel_stamp: None,
        };
        Self {
            datagrams: vec![empty; BATCH].into(),
            controls: vec![[0; CONTROL_WORDS]; BATCH].into(),
        }
    }
}

impl Inbox {
    /// Takes what waits, without blocking. `MSG_ERRQUEUE` in `flags` takes transmit stamps.
    pub fn receive(&mut self, socket: &Socket, flags: libc::c_int) -> &[Datagram] {
        // SAFETY: both are plain C structures, for which all zeroes is valid.
        let (mut slices, mut headers) =
            unsafe { zeroed::<([libc::iovec; BATCH], [libc::mmsghdr; BATCH])>() };
        let buffers = self.datagrams.iter_mut().zip(&mut self.controls);
        for ((slice, header), (datagram, control)) in
            slices.iter_mut().zip(&mut headers).zip(buffers)
        {
            *slice = libc::iovec {
                iov_base: datagram.room.as_mut_ptr().cast(),
                iov_len: DATAGRAM_ROOM,
            };
            header.msg_hdr.msg_iov = slice;
            header.msg_hdr.msg_iovlen = 1;
            header.msg_hdr.msg_controllen = size_of_val(control) as _;
            header.msg_hdr.msg_control = control.as_mut_ptr().cast();
        }
        let flags = (flags | libc::MSG_DONTWAIT) as _;
        // SAFETY: every header points to buffers of the stated sizes, which nothing else touches
        // until the call returns.
        let count = unsafe {
            libc::recvmmsg(
                socket.as_raw_fd(),
                headers.as_mut_ptr(),
                BATCH as _,
                flags,
                null_mut(),
            )
        };
        // On an unconnected datagram socket, an error only ever means that nothing waits.
        let count = usize::try_from(count).unwrap_or(0);
        for (datagram, header) in self.datagrams.iter_mut().zip(&headers[..count]) {
            datagram.len = (header.msg_len as usize).min(DATAGRAM_ROOM);
            // SAFETY: the kernel has just filled this header's control buffer.
            datagram.kernel_stamp = unsafe { kernel_stamp(&header.msg_hdr) };
        }
        &self.datagrams[..count]
    }
}

/// # Safety
/// `header` must describe a live control buffer that the kernel filled.
unsafe fn kernel_stamp(header: &libc::msghdr) -> Option<i64> {
    // SAFETY: the macros stay inside the buffer, and the length is checked before the read.
    unsafe {
        let wanted = libc::CMSG_LEN(size_of::<[libc::timespec; 3]>() as _) as usize;
        let mut next = libc::CMSG_FIRSTHDR(header);
        while let Some(message) = next.as_ref() {
            let kind = (message.cmsg_level, message.cmsg_type);
            if kind == (libc::SOL_SOCKET, libc::SCM_TIMESTAMPING)
                && message.cmsg_len as usize >= wanted
            {
                let time = libc::CMSG_DATA(next)
                    .cast::<libc::timespec>()
                    .read_unaligned();
                return Some(time.tv_sec * SECOND + time.tv_nsec).filter(|&stamp| stamp != 0);
            }
            next = libc::CMSG_NXTHDR(header, next);
        }
        None
    }
}
