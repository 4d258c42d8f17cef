//! `sendmmsg`, `recvmmsg` and their timestamps, over buffers that are allocated once.
#![allow(unsafe_code)]

use std::io;
use std::mem::zeroed;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

use socket2::{SockAddr, Socket};
use unisono_core::settings::MAX_BURST;
use unisono_core::time::SECOND;
use unisono_core::wire::{Batch, MAX_PACKET_LEN};

/// The most datagrams taken in one call.
const BATCH: usize = 32;
/// One byte more than any packet shows that a datagram is too long. The frame of a probe, which
/// comes back with its send stamp, fits with all its tunnel headers.
const DATAGRAM_ROOM: usize = MAX_PACKET_LEN + 1;
/// Room for timestamps, interfaces and an extended error, in words so that it is aligned.
const CONTROL_WORDS: usize = 32;
/// Room for a `sockaddr_in6`, or the shorter `sockaddr_in`.
const SOURCE_WORDS: usize = 7;

/// Sends up to a burst of packets back to back, and returns how many left.
pub fn send(socket: &Socket, to: &SockAddr, batch: &Batch) -> io::Result<usize> {
    const MOST: usize = MAX_BURST as usize;
    // SAFETY: both are plain C structures, for which all zeroes is valid.
    let (mut slices, mut headers) =
        unsafe { zeroed::<([libc::iovec; MOST], [libc::mmsghdr; MOST])>() };
    for ((slice, header), packet) in slices.iter_mut().zip(&mut headers).zip(batch.packets()) {
        *slice = libc::iovec {
            iov_base: packet.as_ptr().cast_mut().cast(),
            iov_len: packet.len(),
        };
        header.msg_hdr.msg_name = to.as_ptr().cast_mut().cast();
        header.msg_hdr.msg_namelen = to.len();
        header.msg_hdr.msg_iov = slice;
        header.msg_hdr.msg_iovlen = 1;
    }
    let count = batch.packets().len().min(MOST) as _;
    // SAFETY: the first `count` headers point to `to` and `batch`, which the kernel only reads.
    let sent = unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), count, 0) };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}

/// A received datagram, or a sent one that came back with its stamp.
#[derive(Clone, Debug)]
pub struct Datagram {
    room: [u8; DATAGRAM_ROOM],
    len: usize,
    source: [u32; SOURCE_WORDS],
    pub ancillary: Ancillary,
}

/// What the kernel says about a datagram.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ancillary {
    /// The kernel's stamp, on the system clock.
    pub kernel_stamp: Option<i64>,
    /// An adapter's stamp, on its own clock.
    pub hardware_stamp: Option<i64>,
    /// The interface that it came in at, or the port that it left through.
    pub interface: Option<u32>,
    /// The port that it came in through.
    pub receiving_port: Option<u32>,
}

impl Datagram {
    /// The bytes, cut off if there were too many.
    pub fn bytes(&self) -> &[u8] {
        &self.room[..self.len]
    }

    /// The address that a received datagram came from.
    pub fn source(&self) -> SocketAddr {
        let bytes = self.source.map(u32::to_ne_bytes);
        let [family @ .., high, low] = bytes[0];
        let ip = match u16::from_ne_bytes(family).into() {
            libc::AF_INET => bytes[1].into(),
            _ => IpAddr::from(std::array::from_fn::<u8, 16, _>(|at| {
                bytes[2 + at / 4][at % 4]
            }))
            .to_canonical(),
        };
        SocketAddr::new(ip, u16::from_be_bytes([high, low]))
    }
}

/// Room for one batch.
#[derive(Debug)]
pub struct Inbox {
    datagrams: Box<[Datagram]>,
    controls: Box<[[u64; CONTROL_WORDS]]>,
    len: usize,
}

impl Default for Inbox {
    fn default() -> Self {
        let empty = Datagram {
            room: [0; DATAGRAM_ROOM],
            len: 0,
            source: [0; SOURCE_WORDS],
            ancillary: Ancillary::default(),
        };
        Self {
            datagrams: vec![empty; BATCH].into(),
            controls: vec![[0; CONTROL_WORDS]; BATCH].into(),
            len: 0,
        }
    }
}

impl Inbox {
    pub fn datagrams(&self) -> &[Datagram] {
        &self.datagrams[..self.len]
    }

    pub fn is_full(&self) -> bool {
        self.len == BATCH
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Adds what waits, without blocking, and returns how much that was. `MSG_ERRQUEUE` in `flags`
    /// takes transmit stamps.
    pub fn receive(&mut self, socket: &Socket, flags: libc::c_int) -> usize {
        // SAFETY: both are plain C structures, for which all zeroes is valid.
        let (mut slices, mut headers) =
            unsafe { zeroed::<([libc::iovec; BATCH], [libc::mmsghdr; BATCH])>() };
        let free = &mut self.datagrams[self.len..];
        let room = free.len() as _;
        let buffers = free.iter_mut().zip(&mut self.controls);
        for ((slice, header), (datagram, control)) in
            slices.iter_mut().zip(&mut headers).zip(buffers)
        {
            *slice = libc::iovec {
                iov_base: datagram.room.as_mut_ptr().cast(),
                iov_len: DATAGRAM_ROOM,
            };
            header.msg_hdr.msg_iov = slice;
            header.msg_hdr.msg_iovlen = 1;
            header.msg_hdr.msg_name = datagram.source.as_mut_ptr().cast();
            header.msg_hdr.msg_namelen = size_of_val(&datagram.source) as _;
            header.msg_hdr.msg_controllen = size_of_val(control) as _;
            header.msg_hdr.msg_control = control.as_mut_ptr().cast();
        }
        let (fd, flags) = (socket.as_raw_fd(), (flags | libc::MSG_DONTWAIT) as _);
        // SAFETY: the first `room` headers point to buffers of the stated sizes, which nothing else touches
        // until the call returns.
        let count = unsafe { libc::recvmmsg(fd, headers.as_mut_ptr(), room, flags, null_mut()) };
        // On an unconnected datagram socket, an error only ever means that nothing waits.
        let count = usize::try_from(count).unwrap_or(0);
        for (datagram, header) in free.iter_mut().zip(&headers[..count]) {
            datagram.len = (header.msg_len as usize).min(DATAGRAM_ROOM);
            // SAFETY: the kernel has just filled this header's control buffer.
            datagram.ancillary = unsafe { ancillary(&header.msg_hdr) };
        }
        self.len += count;
        count
    }
}

/// # Safety
/// `header` must describe a live control buffer that the kernel filled.
unsafe fn ancillary(header: &libc::msghdr) -> Ancillary {
    let nanos = |time: libc::timespec| {
        let nanos = time.tv_sec.checked_mul(SECOND)?.checked_add(time.tv_nsec);
        nanos.filter(|&nanos| nanos > 0)
    };
    let known = |index: &u32| *index != 0;
    let mut ancillary = Ancillary::default();
    // SAFETY: the macros stay inside the buffer, and each payload is read as its kind's C type.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(header);
        while let Some(message) = next.as_ref() {
            match (message.cmsg_level, message.cmsg_type) {
                (libc::SOL_SOCKET, libc::SCM_TIMESTAMPING) => {
                    if let Some([kernel, _, hardware]) = payload::<[libc::timespec; 3]>(next) {
                        (ancillary.kernel_stamp, ancillary.hardware_stamp) =
                            (nanos(kernel), nanos(hardware));
                    }
                }
                // `struct scm_ts_pktinfo` begins with the index.
                (libc::SOL_SOCKET, libc::SCM_TIMESTAMPING_PKTINFO) => {
                    ancillary.receiving_port = payload::<u32>(next).filter(known);
                }
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                    let info = payload::<libc::in_pktinfo>(next);
                    ancillary.interface = info.map(|info| info.ipi_ifindex as u32).filter(known);
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    let info = payload::<libc::in6_pktinfo>(next);
                    ancillary.interface = info.map(|info| info.ipi6_ifindex).filter(known);
                }
                _ => {}
            }
            next = libc::CMSG_NXTHDR(header, next);
        }
    }
    ancillary
}

/// # Safety
/// `message` must be a live control message, and any bytes must be a valid `T`.
unsafe fn payload<T>(message: *const libc::cmsghdr) -> Option<T> {
    // SAFETY: the length is checked before the read.
    unsafe {
        let whole = (*message).cmsg_len >= libc::CMSG_LEN(size_of::<T>() as _) as _;
        whole.then(|| libc::CMSG_DATA(message).cast::<T>().read_unaligned())
    }
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddr, UdpSocket};
    use std::time::Duration;

    use super::*;
    use crate::udp::socket_options::{HARDWARE_FLAGS, KERNEL_FLAGS, set_timestamping};

    /// Hardware stamps come back by the same path as these.
    #[test]
    fn the_kernel_names_the_interface_beside_stamps_of_both_directions() {
        for address in ["127.0.0.1:0", "[::1]:0", "[::ffff:127.0.0.1]:0"] {
            let address: SocketAddr = address.parse().unwrap();
            let socket = match UdpSocket::bind(address) {
                Err(_) if address.is_ipv6() => continue,
                bound => Socket::from(bound.unwrap()),
            };
            set_timestamping(&socket, address.is_ipv6(), KERNEL_FLAGS | HARDWARE_FLAGS).unwrap();
            socket
                .set_read_timeout(Some(Duration::from_secs(20)))
                .unwrap();
            socket.send_to(b"x", &socket.local_addr().unwrap()).unwrap();
            socket.peek_sender().unwrap();
            let loopback = rustix::net::netdevice::name_to_index(&socket, "lo").unwrap();
            let own = socket.local_addr().unwrap().as_socket().unwrap();
            let own = SocketAddr::new(own.ip().to_canonical(), own.port());
            for queue in [libc::MSG_ERRQUEUE, 0] {
                let mut inbox = Inbox::default();
                inbox.receive(&socket, queue);
                let ancillary = inbox.datagrams()[0].ancillary;
                assert_eq!(ancillary.interface, Some(loopback), "{address}");
                assert_eq!(ancillary.hardware_stamp, None);
                assert!(queue != 0 || inbox.datagrams()[0].source() == own);
                assert!(queue == 0 || ancillary.kernel_stamp.is_some());
            }
        }
    }
}
