//! The kinds of fabric, and what they have in common.

use std::fmt;

/// The longest payload, in bytes. It is the smallest MTU that a fabric can have.
pub const MAX_PAYLOAD: usize = 256;

/// The kind of fabric that a port is on. Different kinds cannot talk to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    /// InfiniBand, the only kind with a subnet administrator.
    InfiniBand = 1,
    /// RDMA directly over Ethernet. Used only when a GID index asks for it.
    RoceV1 = 2,
    /// RDMA over UDP.
    RoceV2 = 3,
}

impl fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}
