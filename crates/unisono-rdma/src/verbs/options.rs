//! Settings of an endpoint and of a path.

use std::net::IpAddr;
use std::path::PathBuf;

/// Which ports to open, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// The file name or path of libibverbs.
    pub library: PathBuf,
    /// The device's name, such as `mlx5_0`.
    pub device: Option<String>,
    /// The port's number, from 1.
    pub port: Option<u8>,
    /// A fixed index in the GID table. On RoCE prefer `ip`: indexes change when a link flaps.
    pub gid_index: Option<u8>,
    /// This host's address in the cluster. A RoCE port that has it sends from it.
    pub ip: Option<IpAddr>,
    /// Whether to use the adapter's clock where it has a sound one.
    pub hardware_timestamps: bool,
    /// The service level, 0 to 15, of paths whose hints give none.
    pub service_level: u8,
    /// The partition, with or without its membership bit. The default is the port's first.
    pub partition_key: Option<u16>,
    /// The traffic class of routed packets. On RoCE v2 it is the DSCP times four.
    pub traffic_class: u8,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            library: "libibverbs.so.1".into(),
            device: None,
            port: None,
            gid_index: None,
            ip: None,
            hardware_timestamps: true,
            service_level: 0,
            partition_key: None,
            traffic_class: 0,
        }
    }
}

/// What the subnet administrator knows of a path. Every field can be left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PathHints {
    /// The path's rate code (`enum ibv_rate`, not an inter-packet delay). Dropped if the driver refuses it.
    pub static_rate: Option<u8>,
    /// The service level, 0 to 15.
    pub service_level: Option<u8>,
    /// Reliable connections only: the MTU code, from 1 (256 bytes) to 5 (4,096). Capped by both ports.
    pub mtu: Option<u8>,
    /// Reliable connections only: resend after 4.096 µs × 2^n, for n from 1 to 31. The default is 14, or 67 ms.
    pub timeout_exponent: Option<u8>,
}
