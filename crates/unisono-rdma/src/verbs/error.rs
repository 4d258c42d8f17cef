//! What can go wrong, and how to fix it.

use std::io;
use std::path::PathBuf;

use super::{LinkLayer, MAX_PAYLOAD};

/// A failure of the verbs transport. Each message is complete: it has no further source to print.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)] // The messages say what each variant and field means.
pub enum Error {
    #[error(
        "cannot load {path}: {cause}; install libibverbs from rdma-core 32 or later, or set the library's path"
    )]
    NoLibrary { path: PathBuf, cause: String },

    #[error(
        "this host has no InfiniBand or RoCE device; load the adapter's driver and ib_uverbs, install its \
         provider (ibverbs-providers), and in a container pass /dev/infiniband"
    )]
    NoDevice,

    #[error(
        "{0} is neither InfiniBand nor RoCE; EFA and iWARP adapters have no clock to read, so UDP is right for them"
    )]
    OtherKind(String),

    #[error("there is no InfiniBand or RoCE device named {name}; use one of: {}", present.join(", "))]
    UnknownDevice { name: String, present: Vec<String> },

    #[error(
        "cannot open {device}: {cause}; check that this user can read and write /dev/infiniband/uverbs*"
    )]
    OpenDevice { device: String, cause: io::Error },

    #[error("{device} has no port {port}; use a port from 1 to {count}")]
    UnknownPort { device: String, port: u8, count: u8 },

    #[error("port {port} of {device} is down; check the cable and bring the link up")]
    PortDown { device: String, port: u8 },

    #[error(
        "port {port} of {device} has a link but is not active; check that a subnet manager is running"
    )]
    PortInactive { device: String, port: u8 },

    #[error("port {port} of {device} has no {wanted}, only [{}]; {fix}", present.join(", "))]
    NoGid {
        device: String,
        port: u8,
        wanted: String,
        present: Vec<String>,
        fix: &'static str,
    },

    #[error(
        "port {port} of {device} is not in partition {key:#06x}; add it in the subnet manager, or use another key"
    )]
    NoPartition { device: String, port: u8, key: u16 },

    #[error(
        "cannot {action}: {cause}; raise the locked-memory limit to 8 MiB, or 2 MiB a port if that is more (ulimit -l, \
         or LimitMEMLOCK under systemd)"
    )]
    LockedMemory {
        action: &'static str,
        cause: io::Error,
    },

    #[error("cannot {action}: {cause}")]
    Verb {
        action: &'static str,
        cause: io::Error,
    },

    #[error("{name} is {value}; use a value from {least} to {most}")]
    OutOfRange {
        name: &'static str,
        value: u8,
        least: u8,
        most: u8,
    },

    #[error(
        "the peer's RDMA address has version {0}, which this release cannot read; run the same release on both hosts"
    )]
    AddressVersion(u8),

    #[error("the peer's RDMA address is malformed: {0}")]
    BadAddress(&'static str),

    #[error(
        "this host is on {ours} and the peer on {theirs}; choose ports of one fabric, or use UDP"
    )]
    LinkLayerMismatch { ours: LinkLayer, theirs: LinkLayer },

    #[error("the peer is in another {0}; choose ports and addresses of one fabric, or use UDP")]
    Unreachable(&'static str),

    #[error("a payload of {0} bytes is over the limit of {MAX_PAYLOAD}")]
    PayloadTooLong(usize),

    #[error("the send queue is full")]
    QueueFull,

    #[error("this peer or connection belongs to another endpoint; connect again after reopening")]
    StaleHandle,

    #[error("the reliable connection is not connected, or has failed")]
    NotConnected,

    #[error("the reliable connection has been connected before; open a new one")]
    AlreadyConnected,

    #[error(
        "the endpoint has no room for more reliable connections; use a layout with fewer children"
    )]
    TooManyConnections,
}

impl Error {
    /// Wraps the failure of a call that pins memory.
    pub(super) fn pinning(action: &'static str, cause: io::Error) -> Self {
        // The kernel answers EPERM when the limit is zero, and ENOMEM when it is too low.
        match cause.raw_os_error() {
            Some(libc::ENOMEM | libc::EPERM) => Self::LockedMemory { action, cause },
            _ => Self::Verb { action, cause },
        }
    }

    /// An adapter for `map_err`.
    pub(super) fn verb(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Verb { action, cause }
    }
}

pub(super) fn in_range(name: &'static str, value: u8, least: u8, most: u8) -> Result<u8, Error> {
    if (least..=most).contains(&value) {
        return Ok(value);
    }
    Err(Error::OutOfRange {
        name,
        value,
        least,
        most,
    })
}
