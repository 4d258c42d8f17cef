//! A second socket on the same address and port, which only sends.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use socket2::Socket;

/// Binds `second` beside `first`, which goes on to receive every packet.
///
/// `first` must have been bound without `SO_REUSEPORT`: that is what refuses a port in use.
pub fn bind_beside(first: &Socket, second: &Socket) -> io::Result<()> {
    first.set_reuse_port(true)?;
    second.set_reuse_port(true)?;
    second.bind(&first.local_addr()?)?;
    // The kernel numbers the two in the order of binding, and this filter always picks number 0.
    let mut pick_first = libc::sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: 0,
    };
    let program = libc::sock_fprog {
        len: 1,
        filter: &raw mut pick_first,
    };
    let (fd, name) = (first.as_raw_fd(), libc::SO_ATTACH_REUSEPORT_CBPF);
    let (value, size) = ((&raw const program).cast(), size_of_val(&program) as _);
    // SAFETY: `program` and its one instruction outlive the call, which copies them.
    match unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, name, value, size) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
