//! The socket options that `socket2` lacks.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use socket2::Socket;

// Stamps come back with their packets, and are matched by content. The kernel's own counter can
// slip when a send fails, and a mispaired stamp could narrow the bound.
pub const KERNEL_FLAGS: u32 = libc::SOF_TIMESTAMPING_SOFTWARE
    | libc::SOF_TIMESTAMPING_RX_SOFTWARE
    | libc::SOF_TIMESTAMPING_TX_SOFTWARE;
/// `OPT_CMSG` and `OPT_PKTINFO` name the port behind each stamp. Without `OPT_TX_SWHW`, a packet
/// that waits for a hardware stamp gets none from the kernel.
pub const HARDWARE_FLAGS: u32 = libc::SOF_TIMESTAMPING_RAW_HARDWARE
    | libc::SOF_TIMESTAMPING_RX_HARDWARE
    | libc::SOF_TIMESTAMPING_TX_HARDWARE
    | libc::SOF_TIMESTAMPING_OPT_CMSG
    | libc::SOF_TIMESTAMPING_OPT_PKTINFO
    | libc::SOF_TIMESTAMPING_OPT_TX_SWHW;

/// Sets the socket's `SO_TIMESTAMPING` flags. With `OPT_CMSG`, packets also name their interfaces.
pub fn set_timestamping(socket: &Socket, ipv6: bool, flags: u32) -> io::Result<()> {
    let named = u32::from(flags & libc::SOF_TIMESTAMPING_OPT_CMSG != 0);
    match ipv6 {
        true => set(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, named)?,
        false => set(socket, libc::IPPROTO_IP, libc::IP_PKTINFO, named)?,
    }
    set(socket, libc::SOL_SOCKET, libc::SO_TIMESTAMPING, flags)
}

/// Binds `second` beside `first`, which goes on to receive every packet.
///
/// `first` must have been bound without `SO_REUSEPORT`: that is what refuses a port in use.
pub fn bind_beside(first: &Socket, second: &Socket) -> io::Result<()> {
    first.set_reuse_port(true)?;
    second.set_reuse_port(true)?;
    second.bind(&first.local_addr()?)?;
    // The kernel numbers the two in the order of binding, and the program picks one by its number.
    attach_zero_program(first, libc::SO_ATTACH_REUSEPORT_CBPF)
}

/// Has the kernel drop every packet that comes to the socket. Transmit stamps still come.
pub fn drop_all_input(socket: &Socket) -> io::Result<()> {
    // The program says how many bytes of a packet to keep.
    attach_zero_program(socket, libc::SO_ATTACH_FILTER)
}

/// Attaches a BPF program that always returns 0.
fn attach_zero_program(socket: &Socket, option: libc::c_int) -> io::Result<()> {
    let mut return_zero = libc::sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: 0,
    };
    let program = libc::sock_fprog {
        len: 1,
        filter: &raw mut return_zero,
    };
    set(socket, libc::SOL_SOCKET, option, program)
}

fn set<T>(socket: &Socket, level: libc::c_int, name: libc::c_int, value: T) -> io::Result<()> {
    let (fd, size) = (socket.as_raw_fd(), size_of::<T>() as _);
    // SAFETY: the pointer and size describe `value`. The kernel only copies it, and any filter
    // that it points to.
    match unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), size) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
