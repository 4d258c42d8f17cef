//! Who is at the other end of a local socket.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

/// The kernel gives the peer's user as this process's namespace has it. rustix's call is of no use
/// here: it cannot hold the process id 0 of a peer in another container.
pub fn is_same_user(stream: &UnixStream) -> bool {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let (socket, mut length) = (stream.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: `peer` has room for `length` bytes, and any bytes are valid in it.
    let failed = unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut length,
        )
    };
    failed == 0 && peer.uid == rustix::process::geteuid().as_raw()
}
