//! The system calls that discovery makes.
#![allow(unsafe_code)]

use std::fs;
use std::io;
use std::mem::zeroed;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::net::netdevice::{index_to_name, name_to_index};
use socket2::{Domain, Socket, Type};

use super::device::{Device, succeeded};
use super::discovery::{Below, Capabilities, Kernel, Stamping};

const ETHTOOL_GET_TS_INFO: u32 = 0x41;

/// `struct ethtool_ts_info`.
#[derive(Default)]
#[repr(C)]
struct TimestampInfo {
    command: u32,
    timestamping: u32,
    clock: i32,
    transmit_modes: u32,
    transmit_reserved: [u32; 3],
    receive_filters: u32,
    receive_reserved: [u32; 3],
}

/// The running kernel.
#[derive(Debug)]
pub struct Linux(Socket);

impl Linux {
    pub fn new() -> io::Result<Self> {
        Socket::new(Domain::IPV4, Type::DGRAM, None).map(Self)
    }

    /// # Safety
    /// `T` must be the structure that `request` expects behind `ifr_data`.
    unsafe fn ask<T>(&self, name: &str, request: libc::c_ulong, mut data: T) -> io::Result<T> {
        if name.len() >= libc::IFNAMSIZ {
            return Err(io::Error::from_raw_os_error(libc::ENODEV));
        }
        // SAFETY: a plain C structure, for which all zeroes is valid.
        let mut call: libc::ifreq = unsafe { zeroed() };
        for (to, from) in call.ifr_name.iter_mut().zip(name.bytes()) {
            *to = from as _;
        }
        call.ifr_ifru.ifru_data = (&raw mut data).cast();
        // SAFETY: `call` and `data` outlive the call, and the caller vouches for the type.
        succeeded(unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, &raw mut call) })?;
        Ok(data)
    }

    fn exchange(&self, name: &str, request: libc::c_ulong, ours: Stamping) -> io::Result<Stamping> {
        let config = libc::hwtstamp_config {
            flags: 0,
            tx_type: ours.transmit as _,
            rx_filter: ours.receive as _,
        };
        // SAFETY: both callers' requests take a `hwtstamp_config`.
        let theirs = unsafe { self.ask(name, request, config) }?;
        Ok(Stamping {
            transmit: theirs.tx_type as _,
            receive: theirs.rx_filter as _,
        })
    }

    /// The interface's directory in sysfs, unless sysfs shows another network namespace.
    fn directory(&self, name: &str) -> Option<PathBuf> {
        let directory = Path::new("/sys/class/net").join(name);
        (number_in(&directory.join("ifindex"))? == self.index(name).ok()?).then_some(directory)
    }
}

fn number_in(file: &Path) -> Option<u32> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// What sysfs says lies below the interface whose directory this is.
fn below(directory: &Path) -> Option<Below> {
    let active = fs::read_to_string(directory.join("bonding/active_slave")).unwrap_or_default();
    if !active.trim().is_empty() {
        return Some(Below::Member(active.trim().into()));
    }
    let mut lowers = fs::read_dir(directory).ok()?.filter_map(|entry| {
        let name = entry.ok()?.file_name();
        Some(name.to_str()?.strip_prefix("lower_")?.to_owned())
    });
    Some(match (lowers.next(), lowers.next()) {
        (None, _) => Below::Nothing,
        (Some(name), None) if directory.join(format!("lower_{name}/master")).exists() => {
            Below::Member(name)
        }
        (Some(name), None) => Below::Carrier(name),
        _ => Below::Several,
    })
}

impl Kernel for Linux {
    type Clock = Device;

    fn index(&self, name: &str) -> io::Result<u32> {
        Ok(name_to_index(&self.0, name)?)
    }

    fn holder(&self, ip: IpAddr) -> Option<String> {
        let interfaces = if_addrs::get_if_addrs().ok()?;
        let holder = interfaces.iter().find(|holder| holder.ip() == ip)?;
        // An address may carry a label, such as eth0:1.
        holder.name.split(':').next().map(Into::into)
    }

    fn source_toward(&self, mut peer: SocketAddr) -> Option<IpAddr> {
        peer.set_ip(peer.ip().to_canonical());
        // Connecting a datagram socket only looks up the route.
        let socket = Socket::new(Domain::for_address(peer), Type::DGRAM, None).ok()?;
        socket.connect(&peer.into()).ok()?;
        Some(socket.local_addr().ok()?.as_socket()?.ip())
    }

    fn below(&self, name: &str) -> Option<Below> {
        below(&self.directory(name)?)
    }

    fn parent(&self, name: &str) -> Option<String> {
        let index = number_in(&self.directory(name)?.join("iflink"))?;
        index_to_name(&self.0, index).ok()
    }

    fn capabilities(&self, name: &str) -> io::Result<Capabilities> {
        let question = TimestampInfo {
            command: ETHTOOL_GET_TS_INFO,
            ..TimestampInfo::default()
        };
        // SAFETY: this command takes an `ethtool_ts_info`.
        let info = unsafe { self.ask(name, libc::SIOCETHTOOL, question) }?;
        let needed = libc::SOF_TIMESTAMPING_TX_HARDWARE
            | libc::SOF_TIMESTAMPING_RX_HARDWARE
            | libc::SOF_TIMESTAMPING_RAW_HARDWARE;
        Ok(Capabilities {
            clock: u32::try_from(info.clock).ok(),
            stamps_both_ways: info.timestamping & needed == needed
                && info.transmit_modes & (1 << libc::HWTSTAMP_TX_ON) != 0,
            stamps_all: info.receive_filters & (1 << libc::HWTSTAMP_FILTER_ALL) != 0,
        })
    }

    fn stamping(&self, name: &str) -> io::Result<Stamping> {
        self.exchange(name, libc::SIOCGHWTSTAMP, Stamping::default())
    }

    fn set_stamping(&self, name: &str, wanted: Stamping) -> io::Result<Stamping> {
        self.exchange(name, libc::SIOCSHWTSTAMP, wanted)
    }

    fn open_clock(&self, number: u32) -> io::Result<Device> {
        Device::open(number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_answers_about_loopback() {
        let (linux, home) = (Linux::new().unwrap(), IpAddr::from([127, 0, 0, 1]));
        assert_eq!(linux.holder(home).as_deref(), Some("lo"));
        let mapped = "[::ffff:127.0.0.1]:9".parse().unwrap();
        assert_eq!(linux.source_toward(mapped), Some(home));
        assert_eq!(linux.capabilities("lo").unwrap().clock, None);
        let refusal = linux.stamping("lo").unwrap_err();
        assert_eq!(refusal.raw_os_error(), Some(libc::EOPNOTSUPP));
        assert!(linux.capabilities("a-name-that-is-too-long").is_err());
    }

    #[test]
    fn sysfs_tells_vlans_from_bonds() {
        let root = tempfile::tempdir().unwrap();
        let add = |path| fs::create_dir_all(root.path().join(path)).unwrap();
        let seen = || below(root.path()).unwrap();
        assert_eq!(seen(), Below::Nothing);
        add("lower_eth0");
        assert_eq!(seen(), Below::Carrier("eth0".into()));
        add("lower_eth0/master");
        assert_eq!(seen(), Below::Member("eth0".into()));
        add("lower_eth1");
        add("bonding");
        fs::write(root.path().join("bonding/active_slave"), "\n").unwrap();
        assert_eq!(seen(), Below::Several);
        fs::write(root.path().join("bonding/active_slave"), "eth1\n").unwrap();
        assert_eq!(seen(), Below::Member("eth1".into()));
    }
}
